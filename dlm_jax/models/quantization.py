"""Weights in 8 bits. Each output of a matrix has one scale, which is kept as "NAME/scale"."""

from typing import Literal, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int8

from dlm_jax.models.weights import WeightSpec

Quantize = Literal["", "int8"]
"""The empty string leaves the weights as they are."""
SCALE = "/scale"
_LARGEST = 127
# A bfloat16 weight often lies halfway between two steps. This makes every device round it alike.
_PAST_A_TIE = 1 + 2**-18
# The embedding is only looked up. The others are small, and decide between close scores.
_KEPT_EXACT = ("embedding", "positions", "router", "group_bias", "head_dense")


class Matrix(NamedTuple):
    """A matrix, or a stack of them, with its scales if it is quantised."""

    values: Array
    scale: Float[Array, "*outputs 1"] | None = None

    @classmethod
    def of(cls, weights: dict[str, Array], name: str) -> "Matrix":
        return cls(weights[name], weights.get(name + SCALE))


def is_quantized(name: str, spec: WeightSpec) -> bool:
    return len(spec.shape) > 1 and name not in _KEPT_EXACT


def scale_spec(spec: WeightSpec) -> WeightSpec:
    return spec._replace(shape=(*spec.shape[:-1], 1), axes=(*spec.axes[:-1], None))


def quantized(
    weight: Float[Array, "*outputs inputs"],
) -> tuple[Int8[Array, "*outputs inputs"], Float[Array, "*outputs 1"]]:
    """Round each output's weights to the nearest of 255 even steps that span their range."""
    exact = weight.astype(jnp.float32)
    largest = jnp.abs(exact).max(-1, keepdims=True)
    scale = jnp.where(largest == 0, 1, largest / _LARGEST)
    return jnp.round(exact / scale * _PAST_A_TIE).astype(jnp.int8), scale
