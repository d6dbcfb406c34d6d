"""Attention over the tokens of a pass and, optionally, a read-only cache of other tokens."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

Heads = Float[Array, "batch _heads _length size"]

_HIDDEN = -1e30  # Finite, so a padded query that sees nothing gives no NaN.


class Keys(NamedTuple):
    """Something to attend to, and who may see what of it."""

    keys: Float[Array, "batch kv_heads keys size"]
    values: Float[Array, "batch kv_heads keys size"]
    visible: Bool[Array, "#batch #queries keys"]
    bias: Float[Array, "#batch heads queries keys"] | None = None


def rotate(
    heads: Float[Array, "batch heads length size"],
    positions: Int[Array, "batch length"],
    frequencies: Float[Array, " half"],
) -> Float[Array, "batch heads length size"]:
    """RoPE in float32, pairing feature i with feature i + size / 2."""
    angles = positions[:, None, :, None] * frequencies
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    first, second = jnp.split(heads.astype(jnp.float32), 2, axis=-1)
    rotated = jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
    return rotated.astype(heads.dtype)


def rope_frequencies(theta: float | Float[Array, ""], size: int) -> Float[Array, " half"]:
    return 1.0 / theta ** (jnp.arange(0, size, 2, dtype=jnp.float32) / size)


def attend(queries: Heads, sources: list[Keys]) -> Heads:
    """One softmax over several sources, which are never joined: that would copy the cache."""
    batch, heads, length, size = queries.shape
    kv_heads = sources[0].keys.shape[1]
    # Query heads that share a key/value head become more rows of one product.
    grouped = queries.reshape(batch, kv_heads, -1, size)

    def scores_of(source: Keys) -> Float[Array, "batch heads queries keys"]:
        scores = jnp.einsum(
            "bhqe,bhke->bhqk", grouped, source.keys, preferred_element_type=jnp.float32
        )
        scores = scores.reshape(batch, heads, length, -1) * size**-0.5
        if source.bias is not None:
            scores += source.bias
        return jnp.where(source.visible[:, None], scores, _HIDDEN)

    scores = [scores_of(source) for source in sources]
    peak = jax.lax.stop_gradient(jnp.stack([part.max(-1, keepdims=True) for part in scores]).max(0))
    mixed, total = jnp.zeros(()), jnp.zeros(())
    for part, source in zip(scores, sources, strict=True):
        weights = jnp.exp(part - peak)
        total += weights.sum(-1, keepdims=True)
        weights = weights.astype(queries.dtype).reshape(*grouped.shape[:3], -1)
        mixed += jnp.einsum(
            "bhqk,bhke->bhqe", weights, source.values, preferred_element_type=jnp.float32
        ).reshape(queries.shape)
    return (mixed / total).astype(queries.dtype)
