"""A user's rule in a config's row: a function, a class, a partial of one, or an instance."""

import dataclasses
import functools
import inspect
import typing
from typing import Any

from dlm_jax.errors import UserError
from dlm_jax.storage import Json
from dlm_jax.tasks.user_functions import name_of


def is_class(rule: Any) -> bool:
    return isinstance(rule.func if isinstance(rule, functools.partial) else rule, type)


def fields_of(rule: Any) -> dict[str, inspect.Parameter]:
    """The arguments of a class, or the fields of a NamedTuple or a dataclass."""
    has_fields = hasattr(rule, "_replace") or dataclasses.is_dataclass(rule)
    if not (is_class(rule) or has_fields):
        return {}
    return dict(inspect.signature(rule if is_class(rule) else type(rule)).parameters)


def built(rule: Any, fields: Json) -> Any:
    if not is_class(rule):
        replace = getattr(type(rule), "_replace", dataclasses.replace)
        return replace(rule, **fields) if fields else rule
    try:
        inspect.signature(rule).bind(**fields)
    except TypeError as error:
        raise UserError(f"The rule {name_of(rule)} is {error}. Add it to the row.") from None
    return rule(**fields)


def sweep_of(value: Any, field: inspect.Parameter | None) -> tuple[Any, ...]:
    """A tuple is swept. So is an array, unless it is given for a rule's field that is no number."""
    if getattr(value, "ndim", 0):
        kinds = (
            {type(field.default), field.annotation, *typing.get_args(field.annotation)[:1]}
            if field
            else {float}
        )
        return tuple(value.tolist()) if kinds & {int, float, "int", "float"} else (value,)
    return value if type(value) is tuple else (value,)


def is_plain(value: Any) -> bool:
    """Whether JSON can hold it."""
    return (
        all(map(is_plain, value)) if type(value) is tuple else isinstance(value, str | int | float)
    )
