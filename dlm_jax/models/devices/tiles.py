"""Sorts tokens by expert into tiles of equal size, so that each tile is one plain product."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dlm_jax.models.devices.base import Chosen, Rows

HOPPER_TILE = 64, 128, 64
"""The rows, outputs and inputs of one step of the kernel in hopper.py, which is slow to import."""


class Tiles(NamedTuple):
    owners: Int[Array, " tiles"]
    """Each tile's expert. An unused tile has the number of experts here, and `of` puts it last."""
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
        before_each = jnp.cumsum(padding) - padding
        padding_before = before_each.at[experts].get(mode="fill", fill_value=most * size)
        places = jnp.argsort(jnp.argsort(experts)) + padding_before
        tokens = jnp.arange(len(experts)) // chosen.shape[1]
        sources = jnp.full(most * size, len(chosen)).at[places].set(tokens, mode="drop")
        owners = (jnp.arange(most)[:, None] >= jnp.cumsum(tiles)).sum(-1)
        return cls(owners, sources.reshape(most, size), places.reshape(chosen.shape))

    @classmethod
    def shared(cls, chosen: Chosen, count: int, size: int) -> "Tiles":
        """Tokens that fit one tile need no sorting: each chosen expert gets all of them."""
        experts = jnp.arange(count)
        owners = jnp.where((chosen.reshape(-1, 1) == experts).any(0), experts, count)
        places = chosen * size + jnp.arange(len(chosen))[:, None]
        return cls(owners, jnp.arange(size)[None], places)

    def unsorted(self, outputs: Float[Array, "... width"]) -> Float[Array, "rows chosen width"]:
        return rows_at(outputs.reshape(-1, outputs.shape[-1]), self.places)


def rows_at(rows: Rows, indices: Int[Array, "..."]) -> Float[Array, "... width"]:
    """An index beyond the last row gives zeros, and passes no gradient."""
    return rows.at[indices].get(mode="fill", fill_value=0)
