"""Forward passes through a network, with and without a cache."""

import jax
import jax.numpy as jnp

from dlm_jax.models.cache import Window
from dlm_jax.models.metadata import Metadata, positions_of


def unmasked(live):
    """Every token sees all the others."""
    return Metadata(positions_of(live), live)


def cached(network, first, second, window, live=None):
    """Store all of `first`, and give the hidden states of `second` in a slice of its columns."""
    whole = unmasked(jnp.ones(first.shape, bool) if live is None else live)
    cache = jax.tree.map(jnp.zeros_like, network.cache_shapes(*first.shape))
    keys = unmasked(jnp.arange(first.shape[1]) < whole.live.sum(-1, keepdims=True))
    columns = jnp.where(whole.live, whole.positions, first.shape[1] + jnp.arange(first.shape[1]))
    _, cache = network.forward(network.embed(first), whole, None, cache, Window(columns, keys))
    own = jax.tree.map(lambda field: field[:, window], whole)
    stored = Window(columns[:, window], keys)
    return network.forward(network.embed(second[:, window]), own, None, cache, stored)[0]
