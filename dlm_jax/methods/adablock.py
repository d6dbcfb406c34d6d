"""AdaBlock-dLLM: blocks that end where the text does (Lu et al. 2025, arXiv 2509.26432)."""

from typing import Annotated, NamedTuple

import jax.numpy as jnp
from pydantic import Field, NonNegativeInt, PositiveInt

from dlm_jax import Decision, Needs, Observation, Static, Threshold

Probability = Annotated[float, Field(ge=0, le=1)]


class AdaBlock(NamedTuple):
    """End each block at the surest line break ahead, and fill it by a threshold.

    Without such a line break, a block has the sampler's `block_length`.

    Attributes:
        threshold: Commit the positions that are this sure, or else the surest one.
        delimiter_threshold: A line break counts only if it is this sure.
        window: How many positions ahead to look for one.
        delimiters: The token ids to look for, in place of the line break.
    """

    threshold: Probability = 0.9
    delimiter_threshold: Probability = 0.3
    window: Static[PositiveInt] = 64
    delimiters: Static[tuple[NonNegativeInt, ...]] = ()

    @property
    def needs(self) -> Needs:
        return Needs(longest_block=self.window)

    def __call__(self, seen: Observation) -> Decision:
        delimiters = jnp.array(self.delimiters or seen.vocabulary.newline_ids, int)
        is_delimiter = seen.open & (seen.token[..., None] == delimiters).any(-1)
        score = jnp.where(is_delimiter, seen.confidence, -1)[:, : self.window]
        is_found = (seen.step == 0) & (score.max(-1, keepdims=True) >= self.delimiter_threshold)
        length = jnp.where(is_found, score.argmax(-1, keepdims=True) + 1, seen.block_length)
        block = seen.with_block_length(length)
        return Decision(Threshold(self.threshold)(block), origin=block)
