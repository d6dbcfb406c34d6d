"""The keys and values that one pass leaves for later ones."""

from typing import NamedTuple

import jax
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from dlm_jax import sharding
from dlm_jax.models.layers import KeyValues


class Cache(NamedTuple):
    """Stacked if the weights are; otherwise a tuple of layers. Rows come first in every array."""

    keys: Float[Array, "batch layers kv_heads length size"] | tuple[Array, ...]
    """Already rotated."""
    values: Float[Array, "batch layers kv_heads _ _"] | tuple[Array, ...]
    """Like the keys, or transposed: see `Network._as_cached`."""

    def layer(self, index: Int[Array, ""] | int) -> KeyValues:
        keys, values = (of[index] if isinstance(of, tuple) else of[:, index] for of in self)
        return keys, values

    def placed_on(self, mesh: Mesh) -> "Cache":
        """These shapes, with their rows and heads split over the mesh."""

        def place(like: Array) -> jax.ShapeDtypeStruct:
            axes = ("batch", *(None,) * (like.ndim - 4), "kv_heads", None, None)
            placement = sharding.partition(mesh, axes, like.shape)
            return jax.ShapeDtypeStruct(like.shape, like.dtype, sharding=placement)

        placed: Cache = jax.tree.map(place, self)
        return placed
