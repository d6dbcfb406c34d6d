"""What a task provides: examples, their prompts, and a grader."""

from collections.abc import Callable
from typing import Any, NamedTuple

from dlm_jax.checkpoints.model import Description


class Example(NamedTuple):
    id: int | str
    fields: dict[str, Any]
    level: str | None = None
    """Tables break accuracy down by this."""


class Grade(NamedTuple):
    correct: bool
    answer: str | None
    """What the grader took the answer to be; None if it found none."""


class Prompts(NamedTuple):
    tokens: list[list[int]]
    response_length: int


class Task(NamedTuple):
    load: Callable[[str, int], list[Example]]
    """From a user's file ("" for the default data) and a limit (0 for all)."""
    prompts: Callable[[list[Example], Description], Prompts]
    grade: Callable[[Any, str], Grade]
    """From an example's fields and the model's text."""
    levels: tuple[str, ...] = ()
    """The task's own levels, easiest first."""
