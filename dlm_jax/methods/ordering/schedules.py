"""Rules that commit a planned number of positions at each call, in the order of a score."""

from typing import Annotated, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import Field, PositiveInt

from dlm_jax.decoding import noise
from dlm_jax.decoding.canvas import Counts, Positions
from dlm_jax.decoding.decision import Decision
from dlm_jax.decoding.needs import Needs
from dlm_jax.decoding.observation import Observation
from dlm_jax.methods.ordering import scores
from dlm_jax.methods.ordering.scores import Score

FinalTime = Annotated[float, Field(ge=0, le=0.999)]


@Needs()
class Vanilla(NamedTuple):
    """The reverse process: reveal each mask independently, with probability 1 - s/t."""

    steps: PositiveInt
    eps: FinalTime = 0.0

    def __call__(self, seen: Observation) -> Positions:
        chosen = seen.uniform(noise.VANILLA) < _reveal_share(seen, self.steps, self.eps)
        return chosen & seen.masked & ~seen.deferred


@Needs()
class FixedSteps(NamedTuple):
    """Spread a block evenly over `steps` calls, the larger shares first, as LLaDA does."""

    steps: PositiveInt
    score: Score = scores.confidence

    def __call__(self, seen: Observation) -> Positions:
        return seen.best(self.score(seen), -(-seen.mask_count // (self.steps - seen.step)))


@Needs()
class FixedCount(NamedTuple):
    """Commit `tokens` positions at each call."""

    tokens: Annotated[PositiveInt, "tokens_per_step"] = 1
    score: Score = scores.confidence

    def __call__(self, seen: Observation) -> Positions:
        return seen.best(self.score(seen), self.tokens)


@Needs()
class DreamSchedule(NamedTuple):
    """Commit the share 1 - s/t of the masks left, rounded down, as time falls from 1 to `eps`."""

    steps: PositiveInt
    score: Score = scores.confidence
    eps: FinalTime = 1e-3

    def __call__(self, seen: Observation) -> Positions:
        count = seen.mask_count * _reveal_share(seen, self.steps, self.eps)
        return seen.best(self.score(seen), count.astype(jnp.int32))


@Needs(revealed=True)
class Remasking(NamedTuple):
    """Predict the whole block anew at each call, and show a growing share of it (Ye et al. 2024).

    A written token may therefore change, or be masked again.
    """

    steps: PositiveInt
    score: Score = scores.confidence

    def __call__(self, seen: Observation) -> Decision:
        whole = seen._replace(masked=seen.masked | seen.written)
        still_masked = whole.mask_count * (self.steps - 1 - seen.step) // self.steps
        shown = whole.best(self.score(whole), whole.mask_count - still_masked)
        return Decision(shown, remask=~shown)


def _reveal_share(seen: Observation, steps: int, eps: float) -> Float[Array, "batch 1"]:
    stride = (1 - jnp.float32(eps)) / steps

    def time(index: Counts) -> Float[Array, "batch 1"]:
        # Count from the nearer end, as torch.linspace does. Rounding shows, since a floor follows.
        early = index < (steps + 1) // 2
        return jnp.where(early, 1 - stride * index, eps + stride * (steps - index))

    return 1 - time(seen.step + 1) / time(seen.step)
