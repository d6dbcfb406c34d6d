"""The entropy-bounded sampler (Ben-Hamu et al. 2025, arXiv 2505.24857)."""

from typing import NamedTuple

import jax.numpy as jnp
from pydantic import NonNegativeFloat

from dlm_jax.decoding.canvas import Positions
from dlm_jax.decoding.needs import Needs
from dlm_jax.decoding.observation import Observation
from dlm_jax.methods.ordering import scores
from dlm_jax.methods.ordering.scores import Score


@Needs()
class EntropyBound(NamedTuple):
    """Commit the best positions while their entropies, less the largest, sum to `bound` or less.

    That sum bounds the error of sampling them independently.
    """

    bound: NonNegativeFloat = 0.1
    score: Score = scores.negative_entropy

    def __call__(self, seen: Observation) -> Positions:
        score = self.score(seen)
        ranked = jnp.take_along_axis(seen.entropy, seen.order(score), axis=-1)
        spent = jnp.cumsum(ranked, axis=-1) - jnp.maximum.accumulate(ranked, axis=-1)
        return seen.best(score, (jnp.cumsum(spent > self.bound, -1) == 0).sum(-1, keepdims=True))
