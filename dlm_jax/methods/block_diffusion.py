"""The rules of block-causal models' own samplers: LLaDA2, SDAR, Fast-dLLM v2 and dllm's."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from dlm_jax.decoding.canvas import Counts, Positions, Scores
from dlm_jax.decoding.decision import Decision
from dlm_jax.decoding.decoder import Static
from dlm_jax.decoding.needs import Needs
from dlm_jax.decoding.observation import Observation
from dlm_jax.methods.ordering import scores
from dlm_jax.methods.ordering.scores import Score


@Needs(exact_width=True)
class QuotaThreshold(NamedTuple):
    """Commit all that score above `threshold` or, if they are too few, a quota of the best.

    Attributes:
        calls: The quotas spread a whole block over this many calls, the larger ones first, even
            where the prompt fills part of the block. By default each quota is 1.
    """

    threshold: NonNegativeFloat = 0.95
    calls: PositiveInt | None = None
    score: Score = scores.confidence

    def __call__(self, seen: Observation) -> Positions:
        width = seen.masked.shape[-1]
        share, rest = divmod(width, width if self.calls is None else self.calls)
        return _sure_or_best(seen, self.score(seen), self.threshold, share + (seen.step < rest))


@Needs(revealed=True)
class TokenEditing(NamedTuple):
    """LLaDA2.1: fill masks by a threshold, and correct written tokens in the same call.

    Attributes:
        editing_threshold: A written token gives way to a candidate that is surer than this.
        max_post_steps: A full block gets up to this many more calls, until one changes nothing.
        num_to_transfer: The fewest masks that a call fills.
    """

    threshold: NonNegativeFloat = 0.95
    editing_threshold: NonNegativeFloat = 0.9
    max_post_steps: NonNegativeInt = 16
    num_to_transfer: PositiveInt = 1

    def init(self, seen: Observation) -> Counts:
        """The state counts the calls that were made on the full block."""
        return jnp.zeros_like(seen.step)

    def step(self, post_steps: Counts, seen: Observation) -> tuple[Decision, Counts]:
        fills = _sure_or_best(seen, seen.confidence, self.threshold, self.num_to_transfer)
        edits = seen.written & (seen.token != seen.current)
        edits &= seen.confidence > self.editing_threshold
        post_steps += seen.mask_count == 0
        has_changed = (fills | edits).any(-1)
        hold = has_changed & (post_steps[:, 0] < self.max_post_steps)
        most = seen.block_size + self.max_post_steps
        return Decision(fills | edits, hold=hold, max_calls=most), post_steps


class SubBlockThreshold(NamedTuple):
    """Fast-dLLM v2: a threshold in sub-blocks, from left to right.

    A block's first token is predicted by the block before it, and is written alone.

    Attributes:
        greedy_first: That token is the likeliest one at any temperature.
    """

    threshold: NonNegativeFloat = 0.9
    small_block_size: Static[PositiveInt] = 8
    greedy_first: bool = False

    @property
    def needs(self) -> Needs:
        return Needs(logits=self.greedy_first)

    def __call__(self, seen: Observation) -> Decision:
        place = jnp.arange(seen.masked.shape[-1])
        first_mask = seen.masked.argmax(-1, keepdims=True)
        is_due = place // self.small_block_size == first_mask // self.small_block_size
        is_due = jnp.where(first_mask == 0, place == 0, is_due)
        within = seen._replace(masked=seen.masked & is_due)
        commit = _sure_or_best(within, seen.confidence, self.threshold, 1)
        if not self.greedy_first:
            return Decision(commit)
        return Decision(commit, jnp.where(place == 0, seen.logits[:, :1].argmax(-1), seen.token))


@Needs()
class PlannedCounts(NamedTuple):
    """Commit `counts[masks, call]` positions, where `masks` is how many the block began with."""

    counts: Int[Array | np.ndarray, "masks calls"]
    score: Score = scores.confidence

    @classmethod
    def rounded(
        cls, block_length: int, calls: int, score: Score = scores.confidence
    ) -> "PlannedCounts":
        """dllm's plan: the masks left over the calls left, rounded. Calls with none are dropped.

        Its float32 errors decide how halves are rounded, so they are repeated here.
        """
        left, one, columns = np.arange(block_length + 1), np.float32(1), []
        for time in range(calls, 0, -1):
            later, now = (one - (one - np.float32(of / calls)) for of in (time - 1, time))
            columns.append(np.minimum(left, np.rint(left * (1 - float(later / now))).astype(int)))
            left = left - columns[-1]
        counts = np.stack(columns, 1).astype(np.int32)
        return cls(np.take_along_axis(counts, np.argsort(counts == 0, kind="stable"), 1), score)

    def __call__(self, seen: Observation) -> Positions:
        return seen.best(self.score(seen), jnp.asarray(self.counts)[seen.block_size, seen.step])


def _sure_or_best(seen: Observation, score: Scores, level: float, quota: Counts | int) -> Positions:
    """The sure positions are the best, so adding the quota changes nothing if they fill it."""
    return (seen.masked & ~seen.deferred & (score > level)) | seen.best(score, quota)
