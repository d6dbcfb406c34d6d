"""`dlm report`."""

import argparse
import sys
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from dlm_jax import storage
from dlm_jax.cli import console
from dlm_jax.reports import tables
from dlm_jax.reports.results import Results, read_runs
from dlm_jax.reports.write import FILES, write_report

_FORMATS = {"markdown": tables.markdown, "csv": tables.comma_separated, "latex": tables.latex}


def report(arguments: argparse.Namespace) -> None:
    runs = [storage.local_path(run) for run in arguments.runs]
    default = runs[0] if len(runs) == 1 else Path("runs/report")
    write_and_print(runs, storage.local_path(arguments.out or default), arguments.format)


def write_and_print(runs: list[Path], out: Path, form: str | None = None) -> None:
    results = read_runs(runs)
    write_report(results, out)
    if form is None and sys.stdout.isatty():
        _draw(results)
    else:
        print(_FORMATS[form or "markdown"](results), end="")
    console.say(f"Saved in {out}: {', '.join(FILES)}")


def _draw(results: Results) -> None:
    def text(content: str) -> Text:
        return Text(console.printable(content))

    terminal = Console()
    for table in tables.build_tables(results):
        columns = (
            Column(text(name), justify="left" if index < table.labels else "right", overflow="fold")
            for index, name in enumerate(table.header)
        )
        drawn = Table(*columns, title=text(table.title), box=box.SIMPLE_HEAD, pad_edge=False)
        drawn.columns[table.labels - 2].no_wrap = True
        for row in table.rows:
            drawn.add_row(*map(text, row))
        terminal.print(drawn)
    for note in results.notes:
        terminal.print(text(note), style="dim")
