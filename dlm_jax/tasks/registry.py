"""The tasks, by name."""

from typing import Any

from dlm_jax.errors import UserError, require_choice
from dlm_jax.tasks.sudoku.task import SUDOKU
from dlm_jax.tasks.task import Grade, Task

_TASKS = {"sudoku": SUDOKU}


def get_task(name: str) -> Task:
    require_choice("task", name, _TASKS)
    return _TASKS[name]


def grade(task: str, example: Any, output: str) -> Grade:
    """Grade a model's text against an example, given as a row as its publisher lays it out."""
    if not isinstance(output, str):
        raise UserError(f"The output to grade must be text, not {type(output).__name__}.")
    return get_task(task).grade(example, output)
