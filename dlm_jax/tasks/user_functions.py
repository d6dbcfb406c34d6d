"""A user's own examples and grader, given as functions in a config."""

import copy
import dataclasses
import functools
import inspect
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from numbers import Real
from typing import Annotated, Any

import numpy as np
import pydantic

from dlm_jax.errors import UserError, in_users_code
from dlm_jax.storage import Json, digest
from dlm_jax.tasks import custom, registry
from dlm_jax.tasks.data.source import Source
from dlm_jax.tasks.grading import CheckedFields
from dlm_jax.tasks.protocol import Protocol
from dlm_jax.tasks.task import Example, Grade, Task, to_examples
from dlm_jax.validation import Section

_PARAMETERS = {"examples": ("split",), "grader": ("example", "text")}
OWN_KEYS = tuple(_PARAMETERS)
_RESERVED = (
    *("seconds", "seconds_per_example", "no_answer", "nfe", "tokens_processed", "final_length"),
    *("weights", "training_flops", "overhead", "log_perplexity"),
)
_MOST_EXAMPLES = 1_000_000


def name_of(value: Any) -> str:
    """How a function, an array or another object is shown where only JSON can be stored."""
    if hasattr(value, "__array__"):
        return f"array@{digest(np.asarray(value).tobytes())[:6]}"
    named = getattr(value, "func", value)
    return f"{getattr(named, '__name__', type(named).__name__)}()"


def _check(function: Any, info: pydantic.ValidationInfo) -> Any:
    """A stored config holds a function's name, which cannot be run."""
    is_name = isinstance(function, str) and re.fullmatch(r".+(\(\)|@\w{12})", function)
    if function is None or is_name:
        return function
    names = _PARAMETERS[str(info.field_name)]
    try:
        inspect.signature(function).bind(*names)
    except (TypeError, ValueError):
        raise UserError(
            f"{info.field_name} must be a function of ({', '.join(names)}), not {function!r:.60}."
        ) from None
    return function


_Function = Annotated[
    Any,
    pydantic.AfterValidator(_check),
    pydantic.PlainSerializer(lambda of: name_of(of) if callable(of) else of),
]


class OwnTask(Section):
    """The keys that a run and a policy's training share."""

    examples: _Function = None
    """A function from a split's name to its examples, as dicts. The task is then `custom`."""
    grader: _Function = None
    """A function of an example's dict and the model's text. It returns a bool, a score from 0 to
    1, or a dict of `correct` and further numbers. It replaces the task's grader, and is a
    policy's reward."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _examples_imply_the_task(cls, values: Any) -> Any:
        if not isinstance(values, dict) or not values.get("examples"):
            return values
        if values.get("data") or (values.get("task") or "custom") != "custom":
            raise UserError("A function for examples replaces task and data. Leave both empty.")
        return values | {"task": "custom"}

    def get_task(self, name: str) -> Task:
        """Return the named task, with this config's functions in place of its own."""
        task = registry.get_task(name)
        for key in OWN_KEYS:
            if isinstance(stored := getattr(self, key), str):
                raise UserError(
                    f"{key} was your function {stored}, and a folder holds no "
                    "code. Give the config file."
                )
        if name == "custom":
            read = functools.partial(_examples, self.examples) if self.examples else custom.examples
            read = functools.partial(read, needs_answers=not self.grader)
            task = dataclasses.replace(task, examples=read)
        if self.grader and task.has_accuracy:
            graders = dict.fromkeys(task.graders, functools.partial(_grade, self.grader, name))
            return dataclasses.replace(task, graders=graders, code_graders=(), sound_graders=())
        if self.grader:
            raise UserError(f"No output of {name} is graded. Use a grader with the task custom.")
        return task


def _examples(
    function: Callable[[str], Iterable[Any]],
    source: Source,
    protocol: Protocol,
    needs_answers: bool,
) -> Iterator[Example]:
    check = custom.row_check(protocol, needs_answers)

    def given() -> Iterator[Any]:
        try:
            yield from function(source.split)
        except Exception as error:  # A user's code may raise anything.
            raise UserError(in_users_code(error, "examples must return dicts")) from error

    def rows() -> Iterator[tuple[str, Json]]:
        number = -1
        for number, row in enumerate(given()):
            place = f"Example {number} of examples({source.split!r})"
            if number == _MOST_EXAMPLES:
                raise UserError(f"examples gave over {number:,} examples. Make it stop sooner.")
            if not isinstance(row, Mapping):
                raise UserError(f"{place} must be a dict, not {row!r:.60}.")
            try:
                yield place, check({str(key): _as_json(value, key) for key, value in row.items()})
            except UserError as error:
                raise UserError(f"{place}: {error}") from None
        if number < 0:
            raise UserError(f"examples({source.split!r}) gave no examples, and some are needed.")

    if source.data:  # The config names a file of validation examples.
        return custom.examples(source, protocol, needs_answers)
    return to_examples(rows())


def _as_json(value: Any, name: object) -> Any:
    """Records store each example, so a field must survive being written as JSON."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_as_json(item, name) for item in value]
    if isinstance(value, Mapping):
        return {str(key): _as_json(item, name) for key, item in value.items()}
    if not isinstance(value, str | int | float | None):
        raise UserError(f"{name} is a {type(value).__name__}. Use text, numbers, lists and dicts.")
    return value


def _grade(grader: Callable[[Json, str], Any], task: str, fields: Json, text: str) -> Grade:
    try:
        found = grader(CheckedFields(copy.deepcopy(fields), task), text)
    except Exception as error:  # A user's code may raise anything.
        cause = in_users_code(error, "The grader")
        raise UserError(f"{cause}. It was grading the text {text!r:.60}.") from error
    if isinstance(found, Grade):  # It comes from `dlm_jax.grade`.
        return found
    given = dict(found) if isinstance(found, Mapping) else {"correct": found}
    given = {
        str(key): of.item() if getattr(of, "shape", None) == () else of for key, of in given.items()
    }
    if not isinstance(score := given.pop("correct", None), Real) or not 0 <= float(score) <= 1:
        raise UserError(
            "A grader returns a bool, a number from 0 to 1, or a dict with one of those as "
            f"correct; not {found!r:.60}."
        )
    for name, value in given.items():
        if not isinstance(value, Real) or not math.isfinite(value):
            raise UserError(f"A grader's measures are finite numbers, and {name} is {value!r:.60}.")
        if name in _RESERVED or name.endswith("_interval"):
            raise UserError(
                f"A grader's measure cannot be named {name}, as a table's own is. Rename it."
            )
    # A whole number stays one, which tells a count from a share.
    counts = {name for name, of in given.items() if np.issubdtype(type(of), np.integer)}
    measures = {name: (int if name in counts else float)(of) for name, of in given.items()} or None
    return Grade(
        score == 1, text, None if isinstance(score, bool) else float(score), measures=measures
    )
