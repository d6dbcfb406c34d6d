"""The canvas holds a batch of texts while they are decoded. A layout is its fixed shape."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree, UInt32

from dlm_jax.models.config import BlockCausal

EMPTY = -1
"""The `number` of a row that only fills an unused slot of the batch."""

Rows = Bool[Array, " batch"]

T = TypeVar("T")


class Canvas(NamedTuple):
    """Each row is padding, a prompt, a response and room to grow. Rows share only their shape."""

    tokens: Int[Array | np.ndarray, "*batch length"]
    live: Bool[Array | np.ndarray, "*batch length"]
    """False for padding, which the network does not see."""
    masked: Bool[Array | np.ndarray, "*batch length"]
    commit_step: Int[Array | np.ndarray, "*batch length"]
    """The call that wrote each token, or -1 for a given token or a mask."""
    confidence: Float[Array | np.ndarray, "*batch length"]
    """The probability that each token had when it was written."""
    key: UInt32[Array | np.ndarray, "*batch 2"]
    number: Int[Array | np.ndarray, "*batch"]
    """The caller's index for the row."""
    response_start: Int[Array | np.ndarray, "*batch"]
    overhang: Int[Array | np.ndarray, "*batch"]
    """How many masks follow the response only to complete its last block."""
    nfe: Int[Array | np.ndarray, "*batch"]
    steps: Int[Array | np.ndarray, "*batch"]
    """How many decisions were carried out. Only with drafts can a call make several."""
    blocks_done: Int[Array | np.ndarray, "*batch"]
    processed: Int[Array | np.ndarray, "*batch"]
    """How many tokens the network has run on, over all calls and without padding."""
    block_start: Int[Array | np.ndarray, "*batch"]
    block_step: Int[Array | np.ndarray, "*batch"]
    """How many calls were made on the current block. It is 0 between blocks."""
    block_masks: Int[Array | np.ndarray, "*batch"]
    """How many masks the current block began with."""
    has_moved: Bool[Array | np.ndarray, "*batch"]
    """Whether the last call inserted masks, and so moved the text after them."""
    has_diverged: Bool[Array | np.ndarray, "*batch"]
    """Whether any logit was NaN or infinite."""
    no_end: Bool[Array | np.ndarray, "*batch length"] | None = None
    """The positions that must not hold an end token."""
    room: Int[Array | np.ndarray, "*batch"] | None = None
    """How many more masks may be inserted."""
    added_step: Int[Array | np.ndarray, "*batch length"] | None = None
    """The call that inserted each position, or -1 if it was there from the start."""
    script: PyTree = None
    """Arrays shaped like `tokens`, which the caller provides for the method to read."""
    trace: PyTree = None
    """The method's notes on each call, if the caller asked to keep them."""
    numbers: tuple[Any, ...] = ()
    """The sampler's numbers that differ between the rows of a sweep."""

    @property
    def unfinished(self) -> Bool[Array | np.ndarray, "*batch"]:
        """A row without masks is still unfinished while its method keeps the block open."""
        return self.masked.any(-1) | (self.block_step > 0)

    @property
    def shown(self) -> Bool[Array | np.ndarray, "*batch length"]:
        """The prompt and the response, without padding or overhang."""
        return self.live & (self.live[..., ::-1].cumsum(-1)[..., ::-1] > self.overhang[..., None])

    @property
    def starts_afresh(self) -> Bool[Array | np.ndarray, "*batch"]:
        """Whether what earlier calls stored by position, in a cache or a state, no longer holds."""
        return (self.block_step == 0) | self.has_moved


class Layout(NamedTuple):
    """The static shape of a canvas. Blocks tile it in both directions from `block_origin`."""

    response_start: int
    length: int
    block_origin: int
    block_length: int
    first_mask: int
    """No row has a mask to the left of this column."""
    block_causal: BlockCausal | None = None

    @classmethod
    def of(
        cls,
        response_start: int,
        response_length: int,
        block_length: int | None,
        has_blanks: bool,
        block_causal: BlockCausal | None = None,
    ) -> "Layout":
        """Without a `block_length`, all columns that may hold a mask form one block."""
        has_blanks |= not response_length
        if block_causal == "from_prompt" and block_length:  # See `new_row`.
            response_start += -response_start % block_length
            response_length += block_length - 1 + (1 - response_length) % block_length
        length, first_mask = response_start + response_length, 0 if has_blanks else response_start
        if block_length is None:
            return cls(response_start, length, first_mask, length - first_mask, first_mask)
        block_length = min(block_length, length)
        return cls(response_start, length, response_start, block_length, first_mask, block_causal)

    @property
    def span(self) -> int:
        """How many columns may hold a mask."""
        return self.length - self.first_mask

    def block_start(self, column: Any) -> Any:
        return column - (column - self.block_origin) % self.block_length


def bucket(length: int, least_step: int = 32) -> int:
    """Round a length up to one of four sizes per doubling, so that few shapes are compiled."""
    step = max(least_step, 1 << max(length.bit_length() - 3, 0))
    return max(1, -(-length // step)) * step


def new_row(
    number: int,
    prompt: Sequence[int],
    length: int,
    mask_id: int | None,
    key: UInt32[np.ndarray, " 2"],
    layout: Layout,
) -> Canvas:
    """A prompt and `length` masks. A causal model has no mask token, and gets 0 in its place.

    Where blocks are counted from the prompt's first token, its whole blocks end at the layout's
    `response_start`, and the rest of it follows. Every row then has its blocks in the same columns.
    """
    start, overhang, columns = layout.response_start, 0, np.arange(layout.length)
    if layout.block_causal == "from_prompt":
        start += len(prompt) % layout.block_length
        overhang = -(len(prompt) + length) % layout.block_length if length else 0
    live = (columns >= start - len(prompt)) & (columns < start + length + overhang)
    tokens = np.full(layout.length, mask_id or 0, np.int32)
    tokens[start - len(prompt) : start] = prompt
    masked = live & ((tokens == mask_id) | (columns >= start))
    own = {"number": number, "response_start": start, "overhang": overhang}
    fields: dict[str, Any] = {name: np.array(value, np.int32) for name, value in own.items()}
    return new_canvas(tokens, live, masked, key)._replace(**fields)


def new_canvas(tokens: Any, live: Any, masked: Any, key: Any) -> Canvas:
    """One row or a batch, on which no call has been made."""
    zero, false = (np.zeros(tokens.shape[:-1], dtype) for dtype in (np.int32, bool))
    unwritten = np.full(tokens.shape, -1, np.int32), np.zeros(tokens.shape, np.float32)
    fields: list[Any] = [tokens, live, masked, *unwritten, key, *[zero] * 10, false, false]
    return Canvas(*fields)


def enter_block(canvas: Canvas, layout: Layout) -> Canvas:
    """Move each row that is between blocks to the first block that holds a mask."""
    start = layout.block_start(canvas.masked.argmax(-1))
    before_end = jnp.arange(layout.length) < start[:, None] + layout.block_length
    between = canvas.block_step == 0
    return canvas._replace(
        block_start=jnp.where(between, start, canvas.block_start),
        block_masks=jnp.where(between, (canvas.masked & before_end).sum(-1), canvas.block_masks),
    )


def where_rows(which: Rows | np.ndarray, new: T, old: T) -> T:
    """Take the rows of `new` where `which` is true, and those of `old` elsewhere."""

    def chosen(new: Array, old: Array) -> Array:
        return jnp.where(which.reshape(-1, *[1] * (old.ndim - 1)), new, old).astype(old.dtype)

    mixed: T = jax.tree.map(chosen, new, old)
    return mixed
