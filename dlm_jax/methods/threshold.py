"""Confidence-aware parallel decoding, from Fast-dLLM (Wu et al. 2025, arXiv 2505.22618)."""

from typing import Annotated, Any, NamedTuple

import jax.numpy as jnp
from pydantic import AfterValidator, NonNegativeFloat, ValidationInfo

from dlm_jax.decoding.canvas import Positions
from dlm_jax.decoding.needs import Needs
from dlm_jax.decoding.observation import Observation
from dlm_jax.errors import require_number
from dlm_jax.methods.ordering import scores
from dlm_jax.methods.ordering.scores import Score


def _in_range_of_score(level: float, info: ValidationInfo[Any]) -> float:
    probabilities = scores.confidence, scores.top_probability, scores.margin
    is_probability = info.context.score in probabilities
    return require_number("threshold", level, most=1.0) if is_probability else level


@Needs()
class Threshold(NamedTuple):
    """Commit every position that scores at least `level`, and always the best one."""

    level: Annotated[float, AfterValidator(_in_range_of_score), "threshold"] = 0.9
    score: Score = scores.confidence

    def __call__(self, seen: Observation) -> Positions:
        score = self.score(seen)
        return seen.best(score, 1) | (seen.masked & ~seen.deferred & (score >= self.level))


@Needs()
class Factor(NamedTuple):
    """Commit the best r positions, as long as (r + 1)(1 - score of the r-th) <= `factor`."""

    factor: NonNegativeFloat = 1.0
    score: Score = scores.confidence

    def __call__(self, seen: Observation) -> Positions:
        score = self.score(seen)
        ranked = jnp.take_along_axis(score, seen.order(score), axis=-1)
        r = jnp.arange(1, score.shape[-1] + 1)
        fails = (r > 1) & (ranked < 1 - self.factor / (r + 1))
        return seen.best(score, (jnp.cumsum(fails, -1) == 0).sum(-1, keepdims=True))
