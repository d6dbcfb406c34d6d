"""The files of a report."""

import re
from pathlib import Path

from dlm_jax import storage
from dlm_jax.checkpoints.locate import is_output_folder
from dlm_jax.errors import UserError
from dlm_jax.reports import formats, frontier, histories, latex
from dlm_jax.reports.results import Results
from dlm_jax.runs import store

FORMATS = {
    "markdown": ("table.md", formats.markdown),
    "csv": ("table.csv", formats.comma_separated),
    "latex": ("table.tex", formats.latex),
}
_FURTHER_TABLE = re.compile(r"table_(levels\w*|pass|against|targets|budgets|seeds|break_even)\.tex")


def default_folder(runs: list[Path]) -> Path:
    return runs[0] if len(runs) == 1 else Path("runs/report")


def write(results: Results, runs: list[Path], out: Path, order: bool = False) -> list[str]:
    """Write the tables and the plots, and return the names of their files."""
    is_own = [storage.absolute(run) for run in runs] == [storage.absolute(out)]
    if not is_own and is_output_folder(out):
        raise UserError(
            f"{out} holds a run or a training, whose files are kept. Choose another --out."
        )
    texts = {name: render(results) for name, render in FORMATS.values()} | latex.documents(results)
    for name in set(filter(_FURTHER_TABLE.fullmatch, storage.names_in(out))) - texts.keys():
        if storage.read_text(out / name).startswith(texts["table.tex"].partition("\n")[0]):
            (out / name).unlink()  # It is of an earlier table, and would be taken for this one's.
    for name, text in texts.items():
        storage.write_text(out / name, text)
    frontier.plot(results, out / "frontier.png")
    files = list(texts)
    files += ["frontier.png", *histories.write_for_runs(runs, out, order)]
    if any(row["task"] == "replies" for row in results.rows):
        scored = [of for run in runs for of in store.read_records(run, *store.read_summary(run))]
        replies = formats.replies([of for of in scored if of.row["task"] == "replies"])
        storage.write_text(out / "replies.md", replies)
        files.append("replies.md")
    if any(row["accuracy"] is not None for row in results.rows):
        frontier.plot(results, out / "frontier_time.png", "time")
        files.append("frontier_time.png")
        if all("tokens_processed" in row.get("metrics", {}) for row in results.rows):
            frontier.plot(results, out / "frontier_tokens.png", "tokens")
            files.append("frontier_tokens.png")
    return files
