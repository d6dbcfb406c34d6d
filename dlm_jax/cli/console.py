"""Progress and remarks, on standard error, so that standard output holds only results."""

import contextlib
import re
import sys
import time
from collections.abc import Callable, Iterator

from rich import progress as bars
from rich.console import Console

_SECONDS_BETWEEN_LOG_LINES = 15


def is_heard() -> bool:
    """In a job of several hosts, only the leader speaks. Asking must not import JAX."""
    hosts = sys.modules.get("dlm_jax.hosts")
    return hosts is None or bool(hosts.is_leader())


def say(message: str) -> None:
    if is_heard():
        print(printable(message), file=sys.stderr)


def printable(text: str) -> str:
    """Without control characters, which a terminal would obey."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\N{REPLACEMENT CHARACTER}", text)


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str, int, int, str], None]]:
    """A bar for each stage in a terminal; an occasional line in a log."""
    console = Console(stderr=True)
    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=20),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("{task.fields[remark]}", markup=False),
        console=console,
        transient=True,
        refresh_per_second=4,
    )
    stages: dict[str, bars.TaskID] = {}
    last_line = -float("inf")

    def draw(stage: str, done: int, total: int, remark: str) -> None:
        if stage not in stages:
            display.start()
            stages[stage] = display.add_task(stage, total=total, completed=done, remark=remark)
        display.update(stages[stage], completed=done, remark=printable(remark))

    def log(stage: str, done: int, total: int, remark: str) -> None:
        nonlocal last_line
        if done == total or time.monotonic() - last_line > _SECONDS_BETWEEN_LOG_LINES:
            last_line = time.monotonic()
            say(f"{stage} {done}/{total} {remark}".rstrip())

    try:
        yield draw if console.is_terminal and is_heard() else log
    finally:
        if stages:
            display.stop()
