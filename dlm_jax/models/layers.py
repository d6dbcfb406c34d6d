"""Pieces that both architectures are made of."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax.lax import optimization_barrier
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from dlm_jax.models.attention import Heads
from dlm_jax.models.cache import Cache
from dlm_jax.models.devices import Device
from dlm_jax.models.metadata import Columns, take
from dlm_jax.models.quantization import Matrix

Hidden = Float[Array, "batch length width"]
Layer = dict[str, Float[Array, "..."]]


class Pass(NamedTuple):
    """What a layer needs to know about the forward pass that it is part of."""

    attend: Callable[[Heads, Heads, Heads], tuple[Heads, Cache | None]]
    """Takes queries, keys and values, and applies RoPE itself. Also returns the updated cache."""
    wanted: Columns | None
    """Only these columns need an output. None means that all do."""
    live: Bool[Array, "batch _"]
    """Says which of those columns hold a token."""

    def narrow(self, rows: Array) -> Array:
        return rows if self.wanted is None else take(rows, self.wanted)


def project(
    device: Device,
    weights: Layer,
    name: str,
    inputs: Float[Array, "*rows inputs"],
    dtype: DTypeLike | None = None,
) -> Float[Array, "..."]:
    """Multiply by a matrix, and by the low-rank factors that an adapter keeps beside it."""
    if f"{name}/up" not in weights:
        return device.linear(inputs, Matrix.of(weights, name), dtype)
    # Without the barriers, a GPU joins each factor to the matrix, and so copies that at every call.
    lowered = device.linear(optimization_barrier(inputs), Matrix(weights[f"{name}/down"]))
    change = device.linear(lowered, Matrix(weights[f"{name}/up"]), jnp.float32)
    change = jnp.asarray(optimization_barrier(change))
    outputs = device.linear(inputs, Matrix.of(weights, name), jnp.float32) + change
    return outputs.astype(dtype or inputs.dtype)


def split_heads(features: Float[Array, "batch length features"], size: int) -> Heads:
    return features.reshape(*features.shape[:2], -1, size).swapaxes(1, 2)


def merge_heads(heads: Heads) -> Float[Array, "batch length features"]:
    return heads.swapaxes(1, 2).reshape(heads.shape[0], heads.shape[2], -1)
