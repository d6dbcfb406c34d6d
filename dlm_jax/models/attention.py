"""RoPE, and attention in plain JAX."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

Heads = Float[Array, "batch _heads _length size"]

HIDDEN = -1e30  # This is finite, so that a padded query that sees nothing gives no NaN.


class Mask(NamedTuple):
    visible: Bool[Array, "#batch #queries keys"]
    bias: Float[Array, "#batch heads queries keys"] | None = None


def rotation(
    positions: Int[Array, "batch length"],
    theta: float,
    size: int,
    slowdown: tuple[float, ...] = (),
    gain: float = 1.0,
) -> Float[Array, "batch length 2 half"]:
    """Return RoPE's cosines and sines for these positions."""
    frequencies = 1.0 / theta ** (jnp.arange(0, size, 2, dtype=jnp.float32) / size)
    frequencies /= jnp.array(slowdown or 1.0)
    angles = positions[:, :, None] * frequencies
    table = gain * jnp.stack([jnp.cos(angles), jnp.sin(angles)], 2)
    # Without the barrier, the compiler computes the table again for every head of every layer.
    return jnp.asarray(jax.lax.optimization_barrier(table))


def rotate(
    heads: Float[Array, "batch heads length size"], by: Float[Array, "batch length 2 half"]
) -> Float[Array, "batch heads length size"]:
    """Apply RoPE in float32, pairing feature i with feature i + half. Further features stay."""
    cos, sin = jnp.unstack(by[:, None], axis=3)
    first, second, rest = jnp.split(heads.astype(jnp.float32), [by.shape[-1], 2 * by.shape[-1]], -1)
    rotated = jnp.concatenate([first * cos - second * sin, second * cos + first * sin, rest], -1)
    return rotated.astype(heads.dtype)


def attend(queries: Heads, keys: Heads, values: Heads, mask: Mask) -> Heads:
    batch, heads, length, size = queries.shape
    # Query heads that share a key/value head become more rows of one product.
    grouped = queries.reshape(batch, keys.shape[1], -1, size)
    scores = product("bhqe,bhke->bhqk", grouped, keys)
    scores = scores.reshape(batch, heads, length, -1) * size**-0.5
    if mask.bias is not None:
        scores += mask.bias
    scores = jnp.where(mask.visible[:, None], scores, HIDDEN)
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    mixing = weights.astype(queries.dtype).reshape(*grouped.shape[:3], -1)
    mixed = product("bhqk,bhke->bhqe", mixing, values).reshape(queries.shape)
    return (mixed / weights.sum(-1, keepdims=True)).astype(queries.dtype)


def product(axes: str, left: Array, right: Array) -> Array:
    return jnp.einsum(axes, left, right, preferred_element_type=jnp.float32)
