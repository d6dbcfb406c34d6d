"""Makes one network call of the kind that a cache policy describes."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from dlm_jax.decoding.caches import Call
from dlm_jax.decoding.canvas import GIVEN, Canvas, Layout, Rows, moved
from dlm_jax.models.cache import Cache, Window
from dlm_jax.models.layers import Hidden
from dlm_jax.models.metadata import SHARED, Columns, Metadata, take
from dlm_jax.models.network import Network

T = TypeVar("T")
States = Float[Array, "batch views texts columns width"]


class Inputs(NamedTuple):
    """What the network reads. Under guidance a row has two views, and each has the row's texts."""

    texts: Canvas
    """After the batch, its arrays have an axis for the row's own text and then its branches."""
    views: int
    offset: tuple[Columns, Hidden] | None
    """Some columns, and what to add to the embeddings of their masks."""
    predicted: Columns


def forward(
    network: Network, layout: Layout, call: Call, inputs: Inputs, active: Rows, cache: Cache | None
) -> tuple[States, Cache | None]:
    """Return the hidden states that predict the columns, and the cache after the call."""
    texts, config = inputs.texts, network.config
    batch, count = texts.tokens.shape[:2]
    without_given = jnp.where(texts.commit_step == GIVEN, config.mask_id or 0, texts.tokens)
    tokens = jnp.stack([texts.tokens, without_given][: inputs.views], 1).reshape(-1, layout.length)
    masked = jnp.stack([texts.masked] * inputs.views, axis=1).reshape(tokens.shape)
    live = repeated(texts.live[:, 0], len(tokens))
    predicted, offset = repeated((inputs.predicted, inputs.offset), len(tokens))
    metadata = network.metadata(tokens, live)
    if layout.block_causal:
        blocks = layout.block_start(jnp.arange(layout.length))
        metadata = metadata._replace(blocks=jnp.broadcast_to(blocks, live.shape))
    wanted = jnp.maximum(predicted - int(config.shifted), live.argmax(-1, keepdims=True))

    def embed(columns: Columns) -> Hidden:
        embeddings = network.embed(take(tokens, columns))
        if offset is None:
            return embeddings
        added = moved(offset[1], columns - offset[0][:, :1]) * take(masked, columns)[..., None]
        return jnp.asarray(embeddings + added, embeddings.dtype)

    def run_window(width: int, before: tuple[Hidden, Cache]) -> tuple[Hidden, Cache]:
        start, end, is_active = repeated((call.start, call.end, active), len(tokens))
        columns = start[:, None] + jnp.arange(width)
        own = metadata.at(columns)
        own = own._replace(live=own.live & (columns < end[:, None]) & is_active[:, None])
        if width <= layout.block_length:  # All its tokens then see the same keys.
            own = own._replace(blocks=None)
        own, window = _in_cache(call, metadata, own, count, before[1].keys[0].shape[-2])
        # A row's texts lie side by side, so that they read the row's cache together.
        within = jnp.clip(wanted - start[:, None], 0, width - 1).reshape(len(own.live), count, -1)
        within = (within + width * jnp.arange(count)[:, None]).reshape(len(own.live), -1)
        embeddings = embed(columns).reshape(len(own.live), count * width, -1)
        hidden, cache = network.forward(embeddings, own, within, before[1], window)
        assert cache is not None
        return hidden.reshape(before[0].shape), cache

    if cache is None:
        columns = jnp.broadcast_to(jnp.arange(layout.length), tokens.shape)
        hidden, _ = network.forward(embed(columns), metadata, wanted)
    else:
        state = jnp.zeros((*wanted.shape, config.width), network.dtype), cache
        too_narrow = jnp.array(call.widths) < jnp.where(active, call.end - call.start, 0).max()
        for index, width in enumerate(call.widths):
            run = functools.partial(run_window, width)
            state = (
                once_if(too_narrow.sum() == index, run, state) if call.widths[1:] else run(state)
            )
        hidden, cache = state
    return hidden.reshape(batch, inputs.views, count, *hidden.shape[1:]), cache


def _in_cache(
    call: Call, whole: Metadata, own: Metadata, texts: int, capacity: int
) -> tuple[Metadata, Window]:
    """Join each row's texts, and place them in its cache.

    The row's own text is stored at its positions. Its branches go to the spare columns at the end.
    """
    rows, width, length = len(own.live) // texts, own.live.shape[1], whole.live.shape[1]
    whole = jax.tree.map(lambda field: field[::texts], whole)
    own = jax.tree.map(lambda field: field.reshape(rows, texts * width), own)
    assert call.visible is not None
    start, end, visible = repeated((call.start, call.end, call.visible), rows)
    columns = whole.live.argmax(-1, keepdims=True) + jnp.arange(capacity)
    keys = whole.at(columns)
    keys = keys._replace(live=keys.live & (columns < visible[:, None]))
    places = own.positions
    if texts > 1:
        own = own._replace(text=jnp.tile(jnp.arange(texts).repeat(width), (rows, 1)))
        is_in_window = (columns >= start[:, None]) & (columns < end[:, None])
        keys = keys._replace(text=jnp.where(is_in_window, 0, SHARED))
        spare = length + jnp.arange((texts - 1) * width)
        places = places.at[:, width:].set(spare)
        keys = keys if own.blocks is not None else keys._replace(blocks=None)
        keys = jax.tree.map(lambda old, new: old.at[:, spare].set(new[:, width:]), keys, own)
    return own, Window(jnp.where(own.live, places, capacity + jnp.arange(texts * width)), keys)


def repeated(rows: T, count: int) -> T:
    """Repeat each row in place, so that there are `count` and each stays on its device."""
    copies: T = jax.tree.map(lambda of: jnp.repeat(of, count // len(of), axis=0), rows)
    return copies


def once_if(is_wanted: Bool[Array, ""], function: Callable[..., T], value: T, *given: Any) -> T:
    """A loop that runs at most once writes the cache in place, whereas `lax.cond` might copy it."""

    def body(state: tuple[Array, T]) -> tuple[Array, T]:
        # Without the barrier, the compiler could move work on `given` out, and always do it.
        _, own = jax.lax.optimization_barrier((state[0], given))
        return jnp.array(False), function(state[1], *own)

    return jax.lax.while_loop(lambda state: state[0], body, (is_wanted, value))[1]
