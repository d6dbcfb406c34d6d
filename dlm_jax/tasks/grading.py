"""Grading outputs, one or many. No model is needed."""

from collections.abc import Iterable, Mapping
from typing import Any

from dlm_jax.errors import UserError, require_flag
from dlm_jax.storage import Json
from dlm_jax.tasks.code import sandbox
from dlm_jax.tasks.code.sandbox import Program
from dlm_jax.tasks.data.rows import named
from dlm_jax.tasks.registry import get_task
from dlm_jax.tasks.task import Grade, Grader


class CheckedFields(dict[str, Any]):
    """An example as its task has read it. Its fields may no longer be named as the publisher's."""

    def __init__(self, fields: Json, task: str = "") -> None:
        super().__init__(fields)
        self.task = task


def grade(
    task: str, example: Any, output: str, protocol: str | None = None, allow_code: bool = False
) -> Grade:
    """Grade a model's text against a row in its publisher's layout, or an `Example`'s `fields`.

    Args:
        protocol: Whose stop strings and extractor to use. By default, the sound grader.
        allow_code: Let a generated program run, which the code tasks need.
    """
    if not isinstance(output, str):
        raise UserError(f"The output to grade must be text, not {type(output).__name__}.")
    chosen = get_task(task)
    if not chosen.has_accuracy:
        raise UserError(f"No output of {task} is right or wrong, so none can be graded.")
    rules = chosen.protocol(protocol)
    is_checked = isinstance(example, CheckedFields) and example.task == task
    if isinstance(example, Mapping) and not is_checked:
        example = named(example)
    elif not chosen.takes_text and not is_checked:
        raise UserError(f"An example of {task} is a dict of its fields, not {example!r:.60}.")
    try:
        fields = example if is_checked else chosen.check(example)
    except UserError as error:
        raise UserError(f"In this example, {error}") from None
    if not require_flag("allow_code", allow_code) and chosen.runs_code(rules):
        raise UserError(f"Grading {task} runs the model's code. Pass allow_code=True to let it.")
    return grade_all(chosen.grader(rules.extractor), [(fields, rules.cut(output, output))])[0]


def grade_all(
    grader: Grader, outputs: Iterable[tuple[Json, str]], code_seconds: int = sandbox.SECONDS
) -> list[Grade]:
    """Grade each pair of an example's fields and a text. Programs are run in parallel."""
    found = [grader(fields, text) for fields, text in outputs]
    programs = [item for item in found if isinstance(item, Program)]
    failures = iter(sandbox.run_all(programs, code_seconds) if programs else ())

    def with_verdict(item: Grade | Program) -> Grade:
        if not isinstance(item, Program):
            return item
        failure = next(failures)
        return Grade(failure is None, item.code, reason=failure)

    return list(map(with_verdict, found))
