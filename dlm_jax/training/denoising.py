"""The masked-diffusion objective (Kim et al. 2025, arXiv 2502.06768, section 2)."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from dlm_jax.models.layers import slots_of
from dlm_jax.models.network import Network
from dlm_jax.models.weights import Weights
from dlm_jax.training.trainer import Objective


class Sequences(NamedTuple):
    tokens: Int[np.ndarray | Array, "batch length"]
    masked: Bool[np.ndarray | Array, "batch length"]
    """Before `corrupt`, every position to learn; after it, those hidden this time."""


def corrupt(clean: Sequences, rng: np.random.Generator, reveal_skew: float = 1.0) -> Sequences:
    """Keep n of a row's L masks, chosen at random, with n = L - floor(L u^skew) and u uniform.

    At skew 1, n is uniform on 1..L, and the mean loss over the n masks estimates the diffusion
    bound per token without the 1/t spikes. A larger skew favours nearly empty answers.
    """
    open_count = clean.masked.sum(-1, keepdims=True)
    kept = open_count - np.floor(open_count * rng.random(open_count.shape) ** reveal_skew)
    lottery = np.where(clean.masked, rng.random(clean.masked.shape), np.inf)
    return clean._replace(masked=lottery.argsort(-1).argsort(-1) < kept)


def loss(network: Network, batch: Sequences) -> Float[Array, ""]:
    """The mean over rows of the mean cross-entropy at the masked positions."""
    assert network.config.mask_id is not None
    inputs = jnp.where(batch.masked, network.config.mask_id, batch.tokens)
    slots = slots_of(jnp.ones(inputs.shape, bool))
    # On a CPU, unrolled layers train faster than scanned ones.
    hidden, _ = network.forward(network.embed(inputs), slots, unroll=network.on_cpu)
    if network.config.shifted:
        hidden = jnp.concatenate([hidden[:, :1], hidden[:, :-1]], axis=1)
    errors = optax.softmax_cross_entropy_with_integer_labels(network.head(hidden), batch.tokens)
    return jnp.mean(jnp.sum(errors * batch.masked, -1) / jnp.maximum(batch.masked.sum(-1), 1))


def objective(
    network: Network,
    draw: Callable[[np.random.Generator], Sequences],
    validation: Sequences,
    seed: int,
    reveal_skew: float,
) -> Objective:
    def loss_of(weights: Weights, batch: Sequences) -> Float[Array, ""]:
        return loss(dataclasses.replace(network, weights=weights), batch)

    def batch(step: int) -> Sequences:
        rng = np.random.default_rng([seed, step])
        return corrupt(draw(rng), rng, reveal_skew)

    return Objective(loss_of, batch, corrupt(validation, np.random.default_rng(0), reveal_skew))
