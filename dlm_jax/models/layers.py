"""Pieces that both architectures are made of."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from dlm_jax.models.attention import Heads

Hidden = Float[Array, "batch length width"]
Layer = dict[str, Float[Array, "..."]]
KeyValues = tuple[Heads, Heads]
Columns = Int[Array, "batch _"]

FEW_ROWS = 128


class Slots(NamedTuple):
    """The position ids and the padding mask of a forward pass. `live` is false at padding."""

    positions: Int[Array, "batch length"]
    live: Bool[Array, "batch length"]
    places: Int[Array, "batch length"] | None = None
    """For a model with `token_places`, this is the cell that each column belongs to."""
    blocks: Int[Array, "batch length"] | None = None
    """If this is given, a token sees only its own block and the earlier ones."""
    is_private: Bool[Array, "batch length"] | None = None
    """This marks the tokens that later blocks do not see."""

    def at(self, columns: Columns) -> "Slots":
        """Take each row's own columns. Those beyond an edge are not live."""
        taken: Slots = jax.tree.map(lambda field: take(field, columns), self)
        return taken._replace(live=take_flags(self.live, columns))


def slots_of(live: Bool[Array, "batch length"]) -> Slots:
    return Slots(jnp.maximum(jnp.cumsum(live, axis=-1) - 1, 0), live)


class Pass(NamedTuple):
    """What a layer needs to know about the forward pass that it is part of."""

    attend: Callable[[Heads, Heads, Heads], Heads]
    """This takes queries, keys and values, and applies RoPE itself."""
    wanted: Columns | None
    """Only these columns need an output. None means that all do."""
    live: Bool[Array, "batch _"]
    """This says which of those columns hold a token."""
    mesh: Mesh

    def narrow(self, rows: Array) -> Array:
        return rows if self.wanted is None else take(rows, self.wanted)


def take(rows: Array, columns: Columns) -> Array:
    """Gather each row's own columns. A column out of range gives the nearest one's value."""
    inside = jnp.clip(columns, 0, rows.shape[1] - 1)
    taken: Array = jax.vmap(lambda row, at: row.at[at].get(mode="promise_in_bounds"))(rows, inside)
    return taken


def take_flags(rows: Bool[Array, "batch length"], columns: Columns) -> Bool[Array, "batch _"]:
    """Gather each row's own columns. A column out of range gives False."""
    return take(rows, columns) & (columns >= 0) & (columns < rows.shape[1])


def linear(
    inputs: Float[Array, "*rows inputs"],
    weight: Float[Array, "*outputs inputs"],
    dtype: DTypeLike | None = None,
) -> Float[Array, "..."]:
    if weight.dtype.itemsize > inputs.dtype.itemsize:  # An adapter's change must not be rounded.
        with jax.default_matmul_precision("highest"):
            return linear(inputs.astype(weight.dtype), weight).astype(dtype or inputs.dtype)

    def usual(flat: Array, weight: Array) -> Array:
        return jnp.tensordot(flat, weight, (1, weight.ndim - 1), preferred_element_type=dtype)

    def weight_first(flat: Array, weight: Array) -> Array:
        # The barriers keep the compiler from folding these transposes back into the usual form.
        columns = jax.lax.optimization_barrier(flat.T)
        product = jnp.matmul(weight, columns, preferred_element_type=dtype)
        return jnp.moveaxis(jax.lax.optimization_barrier(product), -1, 0)

    flat = inputs.reshape(-1, inputs.shape[-1])
    # A CPU repacks the right operand of every product, so the smaller one belongs there.
    if len(flat) <= FEW_ROWS < min(weight.shape[-2:]):
        outputs: Array = jax.lax.platform_dependent(flat, weight, cpu=weight_first, default=usual)
    else:
        outputs = usual(flat, weight)
    return outputs.reshape(*inputs.shape[:-1], *weight.shape[:-1])


def project(weights: Layer, name: str, inputs: Float[Array, "*rows inputs"]) -> Float[Array, "..."]:
    """Multiply by a layer's matrix, and by the low-rank factors that an adapter keeps beside it."""
    if f"{name}/up" not in weights:
        return linear(inputs, weights[name])
    change = linear(linear(inputs, weights[f"{name}/down"]), weights[f"{name}/up"], jnp.float32)
    return (linear(inputs, weights[name], jnp.float32) + change).astype(inputs.dtype)


def split_heads(features: Float[Array, "batch length features"], size: int) -> Heads:
    return features.reshape(*features.shape[:2], -1, size).swapaxes(1, 2)


def merge_heads(heads: Heads) -> Float[Array, "batch length features"]:
    return heads.swapaxes(1, 2).reshape(heads.shape[0], heads.shape[2], -1)
