"""Pieces that both architectures are made of."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from dlm_jax.models.attention import Heads

Hidden = Float[Array, "batch length width"]
Layer = dict[str, Float[Array, "..."]]
KeyValues = tuple[Heads, Heads]


class Slots(NamedTuple):
    """Where each column of a pass sits in its text, and whether it holds a token at all."""

    positions: Int[Array, "batch length"]
    live: Bool[Array, "batch length"]


def slots_of(live: Bool[Array, "batch length"]) -> Slots:
    return Slots(jnp.maximum(jnp.cumsum(live, axis=-1) - 1, 0), live)


def linear(
    inputs: Float[Array, "*rows inputs"], weight: Float[Array, "outputs inputs"]
) -> Float[Array, "*rows outputs"]:
    flat = inputs.reshape(-1, inputs.shape[-1])
    return jnp.einsum("ri,oi->ro", flat, weight).reshape(*inputs.shape[:-1], -1)


def split_heads(features: Float[Array, "batch length features"], size: int) -> Heads:
    return features.reshape(*features.shape[:2], -1, size).swapaxes(1, 2)


def merge_heads(heads: Heads) -> Float[Array, "batch length features"]:
    return heads.swapaxes(1, 2).reshape(heads.shape[0], heads.shape[2], -1)
