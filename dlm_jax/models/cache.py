"""The KV cache: the keys and values that one forward pass leaves for later ones."""

from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Float, Int

from dlm_jax.models.attention import Heads
from dlm_jax.models.metadata import Columns, Metadata

Index = Int[Array, ""] | int


class Cache(NamedTuple):
    """Each field is stacked by layer if the weights are, and is otherwise a tuple of layers.

    The batch is the first axis of every array.
    """

    keys: Float[Array, "batch layers kv_heads length size"] | tuple[Array, ...]
    """RoPE has already been applied to these."""
    values: Float[Array, "batch layers kv_heads _ _"] | tuple[Array, ...]
    """These are shaped like the keys, unless the device keeps them transposed."""

    def layer(self, index: Index) -> tuple[Heads, Heads]:
        keys, values = (of[index] if isinstance(of, tuple) else of[:, index] for of in self)
        return keys, values

    def with_window(
        self, layer: Index, columns: Columns, keys: Heads, values: Heads, transposed: bool
    ) -> "Cache":
        """Store a layer's new keys and values in place. A column beyond the end is left out."""

        def stored(old: Any, new: Heads, between: tuple[slice, ...]) -> Any:
            """`between` skips the axes that lie between the layer's and the columns'."""

            def into_row(row: Array, at: Index, new: Array, columns: Array) -> Array:
                return row.at[at, *between, columns].set(new, mode="drop", unique_indices=True)

            into_rows = jax.vmap(into_row, (0, None, 0, 0))
            if not isinstance(old, tuple):
                return into_rows(old, layer, new.swapaxes(1, 2), columns)
            own = into_rows(old[layer][:, None], 0, new.swapaxes(1, 2), columns)[:, 0]
            return tuple(own if at == layer else other for at, other in enumerate(old))

        heads = size = (slice(None),)
        before_values = heads + size if transposed else heads
        return Cache(stored(self.keys, keys, heads), stored(self.values, values, before_values))


class Window(NamedTuple):
    """How a forward pass over some of a text's tokens uses the cache."""

    columns: Columns
    """Where in the cache each token's key and value are stored, before attention reads it."""
    keys: Metadata
    """Describes each column of the cache. With a single text, the live ones come first."""
