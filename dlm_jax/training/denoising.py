"""The masked-diffusion objective (Kim et al. 2025, arXiv 2502.06768, section 2)."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int

from dlm_jax import sharding
from dlm_jax.models.arrangement import arrange_layer
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.fused_attention import choose_kernel
from dlm_jax.models.layers import Columns, Hidden, Layer, slots_of
from dlm_jax.models.network import Index, LayerStep, Network, weight_specs
from dlm_jax.models.weights import Weights, placement, trainable_shapes
from dlm_jax.training import update
from dlm_jax.training.trainer import Objective
from dlm_jax.training.update import Plan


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


class Compute(NamedTuple):
    """How a pass is run. The weights and the optimiser stay in float32."""

    dtype: str = "float32"
    rematerialize: bool = False
    """Keep only each layer's input, and run the layer again for its gradient."""


def losses(
    network: Network, compute: Compute, weights: Weights, batch: Sequences
) -> Float[Array, " batch"]:
    """Each row's mean cross-entropy at its masked positions. `network` gives config and mesh."""
    config, mesh = network.config, network.mesh
    assert config.mask_id is not None

    def cast(group: Layer) -> Layer:
        return {name: weight.astype(compute.dtype) for name, weight in group.items()}

    def by_rows(hidden: Hidden) -> Hidden:
        placement = sharding.partition(mesh, ("batch",), hidden.shape)
        placed: Hidden = jax.lax.with_sharding_constraint(hidden, placement)
        return placed

    def around_layer(step: LayerStep) -> LayerStep:
        def gathering(hidden: Hidden, own: Layer, index: Index, wanted: Columns | None) -> Any:
            # Weights rest split over the whole mesh, and are gathered a layer at a time.
            return step(
                by_rows(hidden), arrange_layer(config, mesh, False, cast(own)), index, wanted
            )

        return jax.checkpoint(gathering) if compute.rematerialize else gathering

    specs = weight_specs(config)["shared"]
    shared = {
        name: jax.lax.with_sharding_constraint(weight, placement(mesh, specs[name], stacked=False))
        for name, weight in cast(weights["shared"]).items()
    }
    network = dataclasses.replace(network, weights=weights | {"shared": shared})
    inputs = jnp.where(batch.masked, config.mask_id, batch.tokens)
    slots = slots_of(jnp.ones(inputs.shape, bool))
    # On a CPU, unrolled layers train faster than scanned ones.
    hidden, _ = network.forward(
        network.embed(inputs), slots, around_layer=around_layer, unroll=network.on_cpu
    )
    if config.shifted:
        hidden = jnp.concatenate([hidden[:, :1], hidden[:, :-1]], axis=1)
    logits = network.head(by_rows(hidden))
    # A masked sum, where a gather would need the whole of a split vocabulary.
    right = jnp.where(jnp.arange(config.vocab_size) == batch.tokens[..., None], logits, 0).sum(-1)
    errors = jax.nn.logsumexp(logits, axis=-1) - right
    return jnp.sum(errors * batch.masked, -1) / jnp.maximum(batch.masked.sum(-1), 1)


def objective(
    network: Network,
    compute: Compute,
    draw: Callable[[np.random.Generator], Sequences],
    validation: Sequences,
    seed: int,
    reveal_skew: float,
) -> Objective:
    def batch(step: int) -> Sequences:
        rng = np.random.default_rng([seed, step])
        return corrupt(draw(rng), rng, reveal_skew)

    held_out = corrupt(validation, np.random.default_rng(0), reveal_skew)
    return Objective(functools.partial(losses, network, compute), batch, held_out)


def trace_update(
    config: ModelConfig,
    mesh: Mesh,
    compute: Compute,
    optimizer: optax.GradientTransformation,
    plan: Plan,
    length: int,
) -> jax.stages.Traced:
    """One training step, with shapes in place of weights and data."""
    shapes = trainable_shapes(config, weight_specs(config), mesh)
    network = Network(shapes, config, mesh, choose_kernel(config, mesh, compute.dtype))
    row = Sequences(np.zeros((1, length), np.int32), np.zeros((1, length), bool))
    return update.trace(
        functools.partial(losses, network, compute), optimizer, shapes, row, plan, mesh
    )
