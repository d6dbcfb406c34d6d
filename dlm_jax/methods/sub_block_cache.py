"""Fast-dLLM v2's block cache: most calls run one sub-block, and reuse the rest of its block."""

import dataclasses

import jax
import jax.numpy as jnp

from dlm_jax.decoding.caches import AppendOnlyCache, PerRow, Widths
from dlm_jax.decoding.canvas import Canvas
from dlm_jax.models.metadata import take


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class SubBlockCache(AppendOnlyCache):
    size: int

    def narrowed(self, canvas: Canvas, start: PerRow, end: PerRow) -> tuple[PerRow, PerRow, Widths]:
        """The first mask's sub-block runs alone, unless its own first token is still to come."""
        first_mask = canvas.masked.argmax(-1)
        own = first_mask - (first_mask - canvas.block_start) % self.size
        # The block's keys count as stored only from a call that saw the block's first token.
        is_stored = (start >= canvas.block_start) & (canvas.block_step > 0)
        is_stored &= take(canvas.commit_step, canvas.block_start[:, None])[:, 0] != canvas.nfe - 1
        narrows = is_stored & (own < first_mask)
        own_start, own_end = jnp.maximum(own, start), jnp.minimum(own + self.size, end)
        return jnp.where(narrows, own_start, start), jnp.where(narrows, own_end, end), (self.size,)
