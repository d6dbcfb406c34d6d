"""The fixed ladder of shapes that are compiled, and where a request lies in one of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh

from dlm_jax import sharding
from dlm_jax.decoding.canvas import Canvas, Layout, new_canvas
from dlm_jax.models.config import BlockCausal

ROWS_PER_DEVICE = 16


class Size(NamedTuple):
    """The columns that a prompt and its response are given."""

    prompt: int
    response: int

    def fits_in(self, other: "Size") -> bool:
        return self.prompt <= other.prompt and self.response <= other.response


def round_up(length: int, step: int) -> int:
    return -(-length // step) * step


def bucket(length: int, least_step: int = 32) -> int:
    """Round a length up to one of four sizes per doubling."""
    return round_up(max(length, 1), max(least_step, 1 << max(length.bit_length() - 3, 0)))


def power_of_two(count: int) -> int:
    """The least that is no smaller than `count`."""
    return 1 << (count - 1).bit_length()


def slots_for(mesh: Mesh, batch_size: int | None, rows: int) -> int:
    most = batch_size or ROWS_PER_DEVICE * mesh.shape["data"]
    return sharding.padded_rows(mesh, min(most, rows))


def layout_of(
    size: Size,
    block_length: int | None,
    has_blanks: bool,
    block_causal: BlockCausal | None,
    max_length: int,
) -> Layout:
    """Without a `block_length`, all columns that may hold a mask form one block."""
    start, response = size
    if block_causal == "from_prompt" and block_length:  # See `new_row`.
        start = round_up(start, block_length)
        response = round_up(response + block_length - 1, block_length)
    length = start + response
    first_mask = 0 if has_blanks or not size.response else start
    if block_length is None:
        return Layout(start, length, first_mask, length - first_mask, first_mask, None, max_length)
    block_length = min(block_length, length)
    return Layout(start, length, start, block_length, first_mask, block_causal, max_length)


def new_row(
    prompt: Sequence[int], length: int, mask_id: int | None, key: np.ndarray, layout: Layout
) -> Canvas:
    """A prompt and `length` masks. A causal model has no mask token, and gets 0 in its place.

    Where blocks are counted from the prompt's first token, its whole blocks end at the layout's
    `response_start`, and the rest of it follows. Every row then has its blocks in the same columns.
    Further masks complete the last block.
    """
    start, columns = layout.response_start, np.arange(layout.length)
    if layout.block_causal == "from_prompt":
        start += len(prompt) % layout.block_length
        length += -(len(prompt) + length) % layout.block_length if length else 0
    live = (columns >= start - len(prompt)) & (columns < start + length)
    tokens = np.full(layout.length, mask_id or 0, np.int32)
    tokens[start - len(prompt) : start] = prompt
    masked = live & ((tokens == mask_id) | (columns >= start))
    return new_canvas(tokens, live, masked, key, start, layout.block_origin)
