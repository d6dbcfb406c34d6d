"""One network call: a full pass or a cached window, guided or not, read out at the block."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from dlm_jax.decoding.canvas import Canvas
from dlm_jax.decoding.predict import Logits
from dlm_jax.decoding.scores import Number
from dlm_jax.models.layers import Slots, slots_of
from dlm_jax.models.network import Cache, Network

Columns = Int[Array, "batch _"]


class Denoised(NamedTuple):
    logits: Logits
    hidden: Float[Array, "batch block width"]
    cache: Cache
    """This pass's keys and values."""


def denoise(
    network: Network,
    canvas: Canvas,
    block: Columns,
    guidance: Number | None,
    cache: Cache | None,
    window: int | None,
) -> Denoised:
    """Predict the `block` columns. With a cache, only `window` columns from its start are run."""
    tokens, live = jnp.asarray(canvas.tokens), jnp.asarray(canvas.live)
    if guidance is not None:
        # Each row is followed by its twin without the given tokens, so both are on one device.
        assert network.config.mask_id is not None
        twins = jnp.where(canvas.commit_step < 0, network.config.mask_id, tokens)
        tokens = jnp.stack([tokens, twins], axis=1).reshape(-1, tokens.shape[-1])
        live, block = (jnp.repeat(rows, 2, axis=0) for rows in (live, block))

    slots = slots_of(live)
    shift = int(network.config.shifted)
    read = jnp.maximum(block - shift, live.argmax(-1, keepdims=True))
    if cache is not None:
        assert window is not None
        start = block[:, :1] - shift
        columns = start + jnp.arange(window + shift)
        offset = jnp.arange(live.shape[-1]) - start
        stale = (offset >= 0) & (offset < window + shift)
        cache = cache._replace(slots=slots._replace(live=live & ~stale))
        slots = Slots(take(slots.positions, columns), take_flags(live, columns))
        tokens, read = take(tokens, columns), read - start

    hidden, own = network.forward(network.embed(tokens), slots, cache)
    hidden = take(hidden, read)
    logits = network.head(hidden)
    if guidance is not None:
        conditional, unconditional = logits.reshape(-1, 2, *logits.shape[1:]).swapaxes(0, 1)
        logits = unconditional + (1 + guidance) * (conditional - unconditional)
        hidden = hidden.reshape(-1, 2, *hidden.shape[1:])[:, 0]
    return Denoised(logits, hidden, own)


def take(rows: Array, columns: Columns) -> Array:
    """Each row's own columns; one beyond an edge gives the edge's value."""
    inside = jnp.clip(columns, 0, rows.shape[1] - 1)
    taken: Array = jax.vmap(lambda row, at: row.at[at].get(mode="promise_in_bounds"))(rows, inside)
    return taken


def take_flags(rows: Bool[Array, "batch length"], columns: Columns) -> Bool[Array, "batch _"]:
    """Each row's own columns; false beyond the edges."""
    return take(rows, columns) & (columns >= 0) & (columns < rows.shape[1])
