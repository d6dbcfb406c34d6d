"""A report's files."""

from pathlib import Path

from dlm_jax import storage
from dlm_jax.reports import frontier, tables
from dlm_jax.reports.results import Results

FILES = ("table.md", "table.csv", "table.tex", "frontier.png")


def write_report(results: Results, folder: Path) -> None:
    storage.make_folder(folder)
    storage.write_text(folder / "table.md", tables.markdown(results))
    storage.write_text(folder / "table.csv", tables.comma_separated(results))
    storage.write_text(folder / "table.tex", tables.latex(results))
    frontier.plot(results, folder / "frontier.png")
