"""The attention bias by which a puzzle's model knows which cells share a row, a column or a box."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dlm_jax.models.config import ModelConfig
from dlm_jax.models.metadata import Metadata, take


def initial_table(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "..."]:
    """Start head h looking within grouping h, so the structure is in use from the first step."""
    heads, combinations = shape[-2:]
    grouping = jnp.arange(heads)[:, None] % (combinations.bit_length() - 1)
    return jnp.broadcast_to(5.0 * (jnp.arange(combinations) >> grouping & 1), shape)


def places(config: ModelConfig, tokens: Int[Array, "batch length"]) -> Int[Array, "batch length"]:
    """Each token belongs to the cell that was last named."""
    named = jnp.array(config.token_places)[tokens]
    latest = jax.lax.cummax(jnp.where(named >= 0, jnp.arange(named.shape[1]), 0), axis=1)
    return jnp.maximum(take(named, latest), 0)


def bias(
    config: ModelConfig,
    table: Float[Array, "heads combinations"],
    queries: Metadata,
    keys: Metadata,
) -> Float[Array, "#batch heads queries keys"]:
    combinations = jnp.asarray(_shared_groups(config))
    if queries.places is not None and keys.places is not None:
        # A product picks the keys: the gradient of a gather of single values is far slower.
        rows = table[:, combinations][:, queries.places]
        picks = jax.nn.one_hot(keys.places, len(combinations), dtype=rows.dtype)
        return jnp.einsum("hbqp,bkp->bhqk", rows, picks)
    if queries is keys and not config.causal:
        # This is a full pass over the unpadded grid, so one bias serves every row.
        return table[None, :, combinations]
    between = combinations[queries.positions[:, :, None], keys.positions[:, None, :]]
    return table[:, between].swapaxes(0, 1)


def _shared_groups(config: ModelConfig) -> Int[np.ndarray, "length length"]:
    """For each pair of positions, set a bit for every grouping that puts them in one group."""
    groups = np.array(config.position_groups)
    together = groups[:, :, None] == groups[:, None, :]
    return np.tensordot(1 << np.arange(len(groups)), together, axes=1).astype(np.int32)
