"""`dlm report` and `dlm grade`, which work on finished runs and need no model."""

import argparse
import itertools
import sys
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from dlm_jax import storage
from dlm_jax.errors import UserError, notify, printable
from dlm_jax.reports import files, tables
from dlm_jax.reports.results import Results, read_runs
from dlm_jax.runs import config_files, regrade, store

_LABEL_WIDTH = 20


def report(arguments: argparse.Namespace) -> None:
    runs = [storage.as_path(run) for run in arguments.runs]
    out = storage.as_path(arguments.out or files.default_folder(runs))
    write_and_print(runs, out, arguments.format, arguments.against, arguments.order)


def write_and_print(
    runs: list[Path], out: Path, form: str | None = None, against: str = "", order: bool = False
) -> None:
    results = read_runs(runs, against)
    written = files.write(results, runs, out, order)
    if form is None and sys.stdout.isatty():
        _draw(results)
    else:
        print(files.FORMATS[form or "markdown"][1](results), end="")
    notify(f"Saved in {out}: {', '.join(written)}, and each plot as a PDF")


def _draw(results: Results) -> None:
    """To fit a terminal, a row's labels share one column, and a crowded table drops intervals."""
    terminal = Console()

    def text(content: str, style: str = "") -> Text:
        return Text(printable(content), style)

    for table in tables.build_tables(results):
        names, figures = table.header[table.labels :], [row[table.labels :] for row in table.rows]
        if _LABEL_WIDTH + sum(width + 2 for width in _widths(names, figures)) > terminal.width:
            figures = [[cell.split(" (")[0] for cell in row] for row in figures]
        title = text(table.title)
        drawn = Table(title=title, box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 0, 0, 1))
        drawn.add_column("Method", overflow="fold")
        for name, width in zip(names, _widths(names, figures), strict=True):
            drawn.add_column(text(name), justify="right", width=width)
        for row, cells in zip(table.rows, figures, strict=True):
            *method, settings = row[: table.labels]
            drawn.add_row(text(" ".join(method)) + text(f" {settings}", "dim"), *map(text, cells))
        terminal.print(drawn)
    for note in results.notes:
        terminal.print(text(note, "dim"))


def _widths(names: list[str], figures: list[list[str]]) -> list[int]:
    """A heading may wrap between words; a figure never does."""
    columns = zip(names, zip(*figures, strict=True), strict=True)
    return [max(map(len, [*name.split(), *cells])) for name, cells in columns]


def grade(arguments: argparse.Namespace) -> None:
    run = storage.as_path(arguments.run)
    protocol, extractor = arguments.protocol or "", arguments.extractor or ""
    _, rows = store.read_summary(run)
    grader = config_files.function_in(arguments.grader) if arguments.grader else None
    if protocol or extractor or grader or arguments.out:
        beside = storage.absolute(run)
        name = "-".join(filter(None, [beside.name, protocol, extractor, "regraded" * bool(grader)]))
        names = (name + f"-{number}" * (number > 1) for number in itertools.count(1))
        free = next(filter(storage.is_vacant, map(beside.with_name, names)))
        out = storage.as_path(arguments.out) if arguments.out else free
        regrade.regrade(run, out, protocol, extractor, arguments.allow_code, grader)
    elif all(row["accuracy"] is not None for row in rows):
        raise UserError(
            f"{run} is graded. To regrade it, give --grader, --protocol or --extractor."
        )
    elif not arguments.allow_code:
        raise UserError("What is left to grade is the model's code. Add --allow-code to run it.")
    else:
        with storage.exclusive((out := run) / ".lock", run):
            regrade.grade_the_rest(run)
    write_and_print([out], out)
