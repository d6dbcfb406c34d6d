"""KLASS: KL-guided fast inference (Kim et al. 2025, arXiv 2511.05664)."""

from typing import Annotated, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int
from pydantic import Field, NonNegativeFloat, PositiveInt

from dlm_jax import Decision, Needs, Observation


class History(NamedTuple):
    probabilities: Float[Array, "batch block vocab"]
    """What the last call predicted."""
    stable_calls: Int[Array, "batch block"]
    """For how many calls in a row each prediction has hardly moved."""


@Needs(probabilities=True)
class KLASS(NamedTuple):
    """Commit the confident positions whose predictions have stopped moving.

    Attributes:
        confidence: A position must be surer than this.
        divergence: Its KL divergence from the call before must be below this,
        history: at this many calls in a row.
        tokens_per_step: If no position qualifies, commit this many of the most confident.
    """

    confidence: Annotated[float, Field(ge=0, le=1)] = 0.6
    divergence: NonNegativeFloat = 0.015
    history: PositiveInt = 2
    tokens_per_step: PositiveInt = 1

    def init(self, seen: Observation) -> History:
        return History(jnp.zeros_like(seen.probabilities), jnp.zeros_like(seen.token))

    def step(self, before: History, seen: Observation) -> tuple[Decision, History]:
        now = seen.probabilities
        kl = (now * (jnp.log(now + 1e-12) - jnp.log(before.probabilities + 1e-12))).sum(-1)
        stable_calls = jnp.where(kl < self.divergence, before.stable_calls + 1, 0)
        ready = seen.masked & (stable_calls >= self.history) & (seen.confidence > self.confidence)
        fallback = seen.best(seen.confidence, self.tokens_per_step)
        commit = jnp.where(ready.any(-1, keepdims=True), ready, fallback)
        return Decision(commit), History(now, stable_calls)
