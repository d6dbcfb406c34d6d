"""What attention must know about each token of a forward pass, and which tokens see each other."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from dlm_jax.models.config import ModelConfig

Columns = Int[Array, "batch _"]
SHARED = -(2**30)
"""The `text` of a token that every text sees."""


class Metadata(NamedTuple):
    positions: Int[Array, "batch length"]
    live: Bool[Array, "batch length"]
    """False at padding."""
    places: Int[Array, "batch length"] | None = None
    """For a model with `token_places`, the cell that each token belongs to."""
    blocks: Int[Array, "batch length"] | None = None
    """If this is given, a token sees only its own block and the earlier ones."""
    text: Int[Array, "batch length"] | None = None
    """If a row holds several texts, a token sees only its own text and what is `SHARED`."""

    def at(self, columns: Columns) -> "Metadata":
        """Take each row's own columns. Those beyond an edge are not live."""
        taken: Metadata = jax.tree.map(lambda field: take(field, columns), self)
        return taken._replace(live=take_flags(self.live, columns))


def positions_of(live: Bool[Array, "batch length"]) -> Int[Array, "batch length"]:
    return jnp.maximum(jnp.cumsum(live, axis=-1) - 1, 0)


def visibility(
    config: ModelConfig, layer: Int[Array, ""] | int, queries: Metadata, keys: Metadata
) -> Bool[Array, "batch _queries keys"]:
    """The attention mask. It has a single row if all the queries see the same keys."""
    visible = keys.live[:, None]
    if any(config.local_layers):
        distance = jnp.abs(queries.positions[:, :, None] - keys.positions[:, None])
        visible &= ~jnp.array(config.local_layers)[layer] | (distance <= config.local_radius)
    if queries.blocks is not None and keys.blocks is not None:
        visible &= queries.blocks[:, :, None] >= keys.blocks[:, None]
    if queries.text is not None and keys.text is not None:
        visible &= (queries.text[:, :, None] == keys.text[:, None]) | (keys.text[:, None] == SHARED)
    return visible


@jax.jit  # The loop gathers so often that tracing each gather anew would be slow.
def take(rows: Array, columns: Columns) -> Array:
    """Gather each row's own columns. A column out of range gives the nearest one's value."""
    inside = jnp.clip(columns, 0, rows.shape[1] - 1)
    taken: Array = jax.vmap(lambda row, at: row.at[at].get(mode="promise_in_bounds"))(rows, inside)
    return taken


@jax.jit
def take_flags(rows: Bool[Array, "batch length"], columns: Columns) -> Bool[Array, "batch _"]:
    """Gather each row's own columns. A column out of range gives False."""
    is_inside = (columns >= 0) & (columns < rows.shape[1])
    return jnp.logical_and(take(rows, columns), is_inside)
