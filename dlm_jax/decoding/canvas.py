"""The canvas holds a batch of texts while they are decoded. A layout is its fixed shape."""

import dataclasses
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree, UInt32

from dlm_jax.models.config import BlockCausal
from dlm_jax.models.metadata import Columns, take, take_flags

GIVEN, MASKED = -1, -2
"""The `commit_step` of a token that the decode did not write, and that of a mask."""

Rows = Bool[Array, " batch"]
Positions = Bool[Array, "batch block"]
Scores = Float[Array, "batch block"]
Tokens = Int[Array, "batch block"]
Counts = Int[Array, "batch 1"]
T = TypeVar("T")


class Canvas(NamedTuple):
    """Whole rows, as `seen.canvas`. Each is padding, a prompt, a response and room to grow."""

    tokens: Int[Array, "*batch length"]
    """A masked position holds the mask token."""
    live: Bool[Array, "*batch length"]
    """False for padding, which the network does not see."""
    commit_step: Int[Array, "*batch length"]
    """The call that wrote each token. It is negative for a given token and for a mask."""
    confidence: Float[Array, "*batch length"]
    """The probability that each token had when it was written."""
    added_step: Int[Array, "*batch length"]
    """The call that inserted each position, or -1 if it was there from the start."""
    no_end: Bool[Array, "*batch length"] | None
    """The positions that must not hold an end token, if there are any."""
    key: UInt32[Array, "*batch 2"]
    response_start: Int[Array, "*batch"]
    """The column of the response's first token."""
    nfe: Int[Array, "*batch"]
    steps: Int[Array, "*batch"]
    """How many decisions were carried out. With branches, one call can lead to several."""
    block_start: Int[Array, "*batch"]
    block_end: Int[Array, "*batch"]
    block_step: Int[Array, "*batch"]
    """How many decisions were carried out in the current block. It is 0 between blocks."""
    block_masks: Int[Array, "*batch"]
    """How many masks the current block began with."""
    block_limit: Int[Array, "*batch"]
    """The lowest `max_calls` that the current block was given."""
    has_moved: Bool[Array, "*batch"]
    """Whether the last decision inserted positions, and so moved the text after them."""

    @property
    def masked(self) -> Bool[Array, "*batch length"]:
        """The positions that are still to be filled."""
        return self.commit_step == MASKED

    @property
    def unfinished(self) -> Bool[Array, "*batch"]:
        """A row without masks is still unfinished while its rule keeps the block open."""
        return self.masked.any(-1) | (self.block_step > 0)

    @property
    def starts_afresh(self) -> Bool[Array, "*batch"]:
        """Whether what earlier calls stored by position, in a cache or a state, no longer holds."""
        return (self.block_step == 0) | self.has_moved

    def with_block(self, start: Int[Array, " batch"], end: Int[Array, " batch"]) -> "Canvas":
        """Give the rows these blocks. Those that are between blocks count their masks again."""
        masks = (self.masked & (jnp.arange(self.tokens.shape[-1]) < end[:, None])).sum(-1)
        masks = jnp.where(self.block_step == 0, masks, self.block_masks)
        return self._replace(block_start=start, block_end=end, block_masks=masks)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Layout:
    """The static shape of a canvas. Blocks tile it in both directions from `block_origin`."""

    response_start: int
    length: int
    block_origin: int
    block_length: int
    first_mask: int
    """No row has a mask to the left of this column."""
    block_causal: BlockCausal | None = None
    max_length: int = 2**30
    """No row may grow beyond this many tokens."""
    longest_block: int = 0

    @property
    def block_width(self) -> int:
        """The length of the longest block that a rule may choose."""
        return max(self.block_length, self.longest_block)

    @property
    def span(self) -> int:
        """How many columns may hold a mask."""
        return self.length - self.first_mask

    def block_start(self, column: Any) -> Any:
        return column - (column - self.block_origin) % self.block_length


def new_canvas(tokens: Any, live: Any, masked: Any, key: Any, start: int, origin: int) -> Canvas:
    """One row or a batch, on which no call has been made. The arrays may be NumPy's."""
    zero: Any = np.zeros(tokens.shape[:-1], np.int32)
    zeros: Any = np.zeros(tokens.shape, np.int32)
    return Canvas(
        tokens=tokens,
        live=live,
        commit_step=masked.astype(np.int32) * (MASKED - GIVEN) + GIVEN,
        confidence=zeros.astype(np.float32),
        added_step=zeros - 1,
        no_end=None,
        key=key,
        response_start=zero + start,
        nfe=zero,
        steps=zero,
        block_start=zero + origin,
        block_end=zero + origin,
        block_step=zero,
        block_masks=zero,
        block_limit=zero,
        has_moved=zero.astype(bool),
    )


def enter_block(canvas: Canvas, layout: Layout) -> Canvas:
    """Move each row that is between blocks to its first mask, in whole blocks from the last one."""
    first = canvas.masked.argmax(-1)
    start = first - (first - canvas.block_end) % layout.block_length
    entered = canvas.with_block(start, start + layout.block_length)
    return where_rows(canvas.block_step == 0, entered, canvas)


def where_rows(which: Rows, new: T, old: T) -> T:
    """Take the rows of `new` where `which` is true, and those of `old` elsewhere.

    Both are pytrees of one structure, whose arrays have the batch as their first axis.
    """

    def chosen(new: Array, old: Array) -> Array:
        if new is old:
            return old
        return jnp.where(which.reshape(-1, *[1] * (old.ndim - 1)), new, old).astype(old.dtype)

    mixed: T = jax.tree.map(chosen, new, old)
    return mixed


def moved(arrays: PyTree, offsets: Columns, outside: PyTree = None) -> PyTree:
    """Each row's values at its own `offsets`. Beyond the edges, those of `outside`, or else 0."""

    def at_offsets(array: Array, other: Array | int = 0) -> Array:
        inside = take_flags(jnp.ones(array.shape[:2], bool), offsets)
        inside = inside.reshape(*inside.shape, *[1] * (array.ndim - 2))
        return jnp.where(inside, take(array, offsets), other).astype(array.dtype)

    return jax.tree.map(at_offsets, arrays, *[] if outside is None else [outside])
