"""Prophet: early commit decoding (Li et al. 2025, arXiv 2508.19982)."""

from typing import NamedTuple

import jax.numpy as jnp
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from dlm_jax import Decision, Needs, Observation, scores


@Needs(response=True)
class Prophet(NamedTuple):
    """Decode as LLaDA does, and fill in all that is left as soon as the answer is clear.

    Attributes:
        gap: The answer is clear when the two largest logits at its positions are this far apart on
            average. That holds for the first third of the calls; two thirds of the gap are enough
            in the second, and one third in the last.
        steps: The calls for each block. By default there is one for each of its masks.
        answer_start: The answer's first position, counted from the start of the response.
        answer_length: How many positions it has. With 0, the answer is every mask that is left.
    """

    gap: NonNegativeFloat = 7.5
    steps: PositiveInt | None = None
    answer_start: NonNegativeInt = 0
    answer_length: NonNegativeInt = 0

    def __call__(self, seen: Observation) -> Decision:
        steps = seen.block_size if self.steps is None else self.steps
        progress = (seen.call + 1) / (seen.call - seen.step + steps * seen.blocks_left)
        needed = self.gap * jnp.select([progress < 0.33, progress < 0.67], [1, 2 / 3], 1 / 3)

        offset = seen.response_position - self.answer_start
        answer = seen.open & (self.answer_length == 0)
        answer |= (offset >= 0) & (offset < self.answer_length)
        gap = scores.log_margin(seen).mean(-1, where=answer, keepdims=True)

        count = jnp.ceil(seen.mask_count / jnp.maximum(steps - seen.step, 1))
        commit = seen.best(seen.confidence, count)
        return Decision(commit, finish=(gap >= needed)[:, 0])
