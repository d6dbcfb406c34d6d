"""A sampler as the compiled loop takes it: numbers go with each row; the rest is compiled in."""

import contextlib
import dataclasses
import typing
from collections.abc import Hashable, Sequence
from numbers import Integral, Real
from typing import Annotated, Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Array

from dlm_jax.decoding.caches import CachePolicy
from dlm_jax.decoding.needs import Needs
from dlm_jax.decoding.predict import TokenSampling
from dlm_jax.decoding.rule import Rule
from dlm_jax.errors import UserError
from dlm_jax.models.vocabulary import Vocabulary

T = TypeVar("T")
_STATIC, _PER_REQUEST = object(), object()

Static = Annotated[T, _STATIC]
"""Marks a rule's number that fixes a shape or a `Needs`, as in `Static[int]`."""
PerRequest = Annotated[T, _PER_REQUEST]
"""Marks a rule's array that differs between the requests of one batch, as its numbers may."""


class Decoder(NamedTuple):
    rule: Rule
    needs: Needs
    vocabulary: Vocabulary
    sampling: TokenSampling = TokenSampling()
    cache: CachePolicy = CachePolicy()

    def split(self) -> tuple["Decoder", tuple[Any, ...]]:
        """Give what the rows of a batch share, as an argument for `jit`, and one row's numbers."""
        numbers: list[Any] = []
        return _without_numbers(self, None, numbers), tuple(numbers)

    def with_numbers(self, numbers: Sequence[Array]) -> "Decoder":
        """Undo `split` inside `jit`. The numbers stay arrays."""

        def filled(node: Any) -> Any:
            if isinstance(node, _Number):
                return numbers[node.index]
            return node.value if isinstance(node, _Constant) else node

        whole: Decoder = jax.tree.map(
            filled, self, is_leaf=lambda node: isinstance(node, _Number | _Constant)
        )
        return whole


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Constant:
    value: Any


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Number:
    index: int
    shape: tuple[int, ...]
    dtype: Any


def _without_numbers(node: Any, annotation: Any, numbers: list[Any]) -> Any:
    marks = getattr(annotation, "__metadata__", ())
    if _STATIC in marks:
        return _Constant(node)
    if not jax.tree_util.all_leaves([node]):
        children, structure = jax.tree.flatten_with_path(node, lambda child: child is not node)
        fields = _annotations(type(node))
        inherited = annotation if _PER_REQUEST in marks else None
        parts = [
            _without_numbers(child, inherited or fields.get(getattr(key, "name", "")), numbers)
            for (key,), child in children
        ]
        return jax.tree.unflatten(structure, parts)
    if isinstance(node, Real) and not isinstance(node, bool):
        # A whole number in a float field becomes a float, so that 1 and 0.9 share one program.
        is_float = float in (annotation, *typing.get_args(annotation)[:1])
        node = np.asarray(
            node, np.float32 if is_float or not isinstance(node, Integral) else np.int32
        )
    if isinstance(node, jax.Array | np.ndarray):
        if node.ndim and _PER_REQUEST not in marks:
            return node
        numbers.append(node)
        return _Number(len(numbers) - 1, node.shape, node.dtype)
    if not isinstance(node, Hashable):
        raise UserError(f"{node!r} cannot be compiled. Make it a NamedTuple or a function.")
    return _Constant(node)


def _annotations(kind: type) -> dict[str, Any]:
    with contextlib.suppress(NameError):  # An annotation in quotes may name a function's local.
        return typing.get_type_hints(kind, include_extras=True)
    return dict(kind.__annotations__)
