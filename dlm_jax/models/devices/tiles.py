"""Sorts tokens by expert into tiles of equal size, so that each tile is one plain product."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dlm_jax.models.devices.base import Chosen, Rows


class Tiles(NamedTuple):
    owners: Int[Array, " tiles"]
    """Each tile's expert. The unused tiles come last, and have the number of experts here."""
    sources: Int[Array, "tiles size"]
    """The token in each row, or one beyond the last in a row of padding."""
    places: Chosen
    """The row that each choice went to, counted over all the tiles."""

    @classmethod
    def of(cls, chosen: Chosen, count: int, size: int) -> "Tiles":
        experts = chosen.reshape(-1)
        loads = jnp.bincount(experts, length=count)
        tiles = -(-loads // size)
        most = len(experts) // size + min(count, len(experts))
        padding = tiles * size - loads
        padding_before = (jnp.cumsum(padding) - padding).at[experts].get(fill_value=most * size)
        places = jnp.argsort(jnp.argsort(experts)) + padding_before
        tokens = jnp.arange(len(experts)) // chosen.shape[1]
        sources = jnp.full(most * size, len(chosen)).at[places].set(tokens, mode="drop")
        owners = (jnp.arange(most)[:, None] >= jnp.cumsum(tiles)).sum(-1)
        return cls(owners, sources.reshape(most, size), places.reshape(chosen.shape))

    def unsorted(self, outputs: Float[Array, "... width"]) -> Float[Array, "rows chosen width"]:
        return rows_at(outputs.reshape(-1, outputs.shape[-1]), self.places)


def rows_at(rows: Rows, indices: Int[Array, "..."]) -> Float[Array, "... width"]:
    """An index beyond the last row gives zeros, and passes no gradient."""
    return rows.at[indices].get(mode="fill", fill_value=0)
