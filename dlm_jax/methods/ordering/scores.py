"""A score gives each position a number. The positions with higher numbers are committed sooner."""

from typing import Annotated, Literal, NamedTuple, Protocol, runtime_checkable

import jax.numpy as jnp
from jax.scipy.special import ndtri
from pydantic import NonNegativeFloat, StrictBool

from dlm_jax.decoding import noise
from dlm_jax.decoding.canvas import Scores
from dlm_jax.decoding.needs import Needs
from dlm_jax.decoding.observation import Observation
from dlm_jax.validation import Part


@runtime_checkable
class _Score(Protocol):
    def __call__(self, seen: Observation, /) -> Scores: ...


Score = Annotated[_Score, Part]


@Needs()
def random_order(seen: Observation) -> Scores:
    return seen.uniform(noise.RANDOM_ORDER)


@Needs()
def left_to_right(seen: Observation) -> Scores:
    return -seen.position.astype(jnp.float32)


@Needs()
def confidence(seen: Observation) -> Scores:
    """The candidate's probability, as LLaDA and Dream use."""
    return seen.confidence


@Needs()
def top_probability(seen: Observation) -> Scores:
    return seen.top_probability


@Needs()
def margin(seen: Observation) -> Scores:
    return seen.top_probability - seen.second_probability


@Needs()
def negative_entropy(seen: Observation) -> Scores:
    return -seen.entropy


@Needs()
def log_confidence(seen: Observation) -> Scores:
    return _log(seen.confidence)


@Needs()
def log_top_probability(seen: Observation) -> Scores:
    return _log(seen.top_probability)


@Needs()
def log_margin(seen: Observation) -> Scores:
    """The gap between log-probabilities. It is unbounded, so noise barely moves a sure position."""
    return _log(seen.top_probability) - _log(seen.second_probability)


@Needs()
class Noisy(NamedTuple):
    """A score plus noise. With Gumbel noise, its top K is a draw from softmax(score / scale)."""

    score: Score
    scale: Annotated[NonNegativeFloat, "noise"]
    anneal: StrictBool = False
    """Whether the scale falls linearly to zero over each block."""
    distribution: Annotated[Literal["gumbel", "gaussian"], "noise_distribution"] = "gumbel"

    def __call__(self, seen: Observation) -> Scores:
        uniform = seen.uniform(noise.ORDERING)
        draw = -jnp.log(-jnp.log(uniform)) if self.distribution == "gumbel" else ndtri(uniform)
        return self.score(seen) + self.scale * (seen.remaining if self.anneal else 1.0) * draw


def _log(probability: Scores) -> Scores:
    return jnp.log(jnp.maximum(probability, 1e-37))
