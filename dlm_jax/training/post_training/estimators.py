"""A masked diffusion model has no exact likelihood, so GRPO needs an estimator of it."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Positions = Bool[Array, "batch length"]


class Responses(NamedTuple):
    """What an estimator reads: some prompts with their responses, and the model's view of them.

    Attributes:
        log_probabilities: Runs the model with the given positions masked. It returns each
            position's log-probability of its true token, which means something only at a mask.
        prompt: The positions that were given.
        response: The positions that were generated, with the end tokens that pad them.
        until_end: The response's positions up to and including its first end token.
        uniform: Takes a draw's number, and gives independent values in [0, 1) for each position.
            The weights that are compared in one update get the same values.
        evenly: Likewise, but one value for each row, spaced evenly over the round's rows.
    """

    log_probabilities: Callable[[Positions], Float[Array, "batch length"]]
    prompt: Positions
    response: Positions
    until_end: Positions
    uniform: Callable[[int], Float[Array, "batch length"]]
    evenly: Callable[[int], Float[Array, "batch 1"]]


def _non_negative_kl(gap: Array) -> Array:
    """Schulman's estimator, which is unbiased and never negative."""
    return jnp.expm1(gap) - gap


class Likelihood(NamedTuple):
    """What an estimator returns. Each part of a response gets a clipped ratio of its own.

    Attributes:
        log_probability: `[batch, parts]`. A part may be a token, or the whole response.
        counted: Which parts count. The loss is the mean over all of them in the round.
        divergence: From the base model's log-probability minus the present one, to the penalty.
    """

    log_probability: Float[Array, "batch parts"]
    counted: Bool[Array, "batch parts"] | bool = True
    divergence: Callable[[Array], Array] = _non_negative_kl


Estimator = Callable[[Responses], Likelihood]


def diffu_grpo(given: Responses) -> Likelihood:
    """One pass with the whole response masked (d1: Zhao et al. 2025, arXiv 2504.12216)."""
    masked = given.response | (given.prompt & (given.uniform(0) < 0.15))
    return Likelihood(given.log_probabilities(masked), given.until_end)


def espo(given: Responses) -> Likelihood:
    """The response is one action, scored by its ELBO per token (Ou et al. 2025, 2512.03759).

    Each of two draws masks some number of the positions, and then all the others.
    """
    length = given.response.sum(-1, keepdims=True)
    terms = []
    for draw in range(2):
        count = jnp.floor(given.evenly(draw) * (length + 1))
        lottery = jnp.where(given.response, given.uniform(draw), jnp.inf)
        first = lottery.argsort(-1).argsort(-1) < count
        for masked in (first & given.response, ~first & given.response):
            total = jnp.where(masked, given.log_probabilities(masked), 0).sum(-1, keepdims=True)
            terms.append((length + 1) * total / jnp.maximum(masked.sum(-1, keepdims=True), 1))
    elbo = jnp.stack(terms).mean(0)
    return Likelihood(elbo / jnp.maximum(length, 1), divergence=lambda gap: length * gap**2 / 2)


ESTIMATORS: dict[str, Estimator] = {"diffu_grpo": diffu_grpo, "espo": espo}
