"""A TPU kernel for the few queries of a cached step.

Splash would pad those to 128, copy the layer out of the stacked cache, and read all of it. This
reads the cache where it lies, and only as far as each row has filled it.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas
from jax.experimental.pallas import tpu
from jaxtyping import Array, Float, Int

from dlm_jax.models.attention import HIDDEN

_KEYS_AT_ONCE = 512
_SCORES_AT_ONCE = 2**17  # With their keys and values, this many fit any TPU's vector memory.


def cache_attention(
    queries: Float[Array, "batch kv_heads queries size"],
    keys: Float[Array, "batch layers kv_heads length size"],
    values: Float[Array, "batch layers kv_heads length size"],
    layer: Int[Array, ""],
    counts: Int[Array, " batch"],
    interpret: bool = False,
) -> Float[Array, "batch kv_heads queries size"]:
    """Attend to each row's first `counts` keys."""
    batch, kv_heads, rows, size = queries.shape
    width, height = min(_KEYS_AT_ONCE, keys.shape[3]), min(rows, _SCORES_AT_ONCE // _KEYS_AT_ONCE)
    most = min(4, _SCORES_AT_ONCE // (height * width))
    heads = max(count for count in range(1, most + 1) if kv_heads % count == 0)

    def of_cache(row: Array, head: Array, _: Array, step: Array, layer: Any, counts: Any) -> Any:
        # Beyond a row's last key the index stands still, and so nothing more is fetched.
        return row, layer[0], head, jnp.minimum(step, jax.lax.div(counts[row] - 1, width)), 0

    def by_query(features: int) -> pallas.BlockSpec:
        return pallas.BlockSpec((None, heads, height, features), lambda *at: (*at[:3], 0))

    stored = pallas.BlockSpec((None, None, heads, width, size), of_cache)
    grid = tpu.PrefetchScalarGridSpec(
        num_scalar_prefetch=2,
        grid=(batch, kv_heads // heads, -(-rows // height), -(-keys.shape[3] // width)),
        in_specs=[by_query(size), stored, stored],
        out_specs=[by_query(size), by_query(1), by_query(1)],
    )
    shapes = [jax.ShapeDtypeStruct((*queries.shape[:3], of), jnp.float32) for of in (size, 1, 1)]
    order = tpu.CompilerParams(dimension_semantics=("parallel",) * 3 + ("arbitrary",))
    call = pallas.pallas_call(
        _accumulate, shapes, grid_spec=grid, compiler_params=order, interpret=interpret
    )
    mixed, _, total = call(jnp.reshape(layer, 1), counts, queries, keys, values)
    return jnp.asarray(mixed / total, queries.dtype)


def _accumulate(_: Any, counts: Any, queries: Any, keys: Any, values: Any, *sums: Any) -> None:
    """Add one block of keys to an online softmax."""
    (mixed, peak, total), step, width = sums, pallas.program_id(3), keys.shape[1]
    left = counts[pallas.program_id(0)] - step * width

    @pallas.when(step == 0)
    def start() -> None:
        for running, value in ((mixed, 0.0), (peak, HIDDEN), (total, 0.0)):
            running[...] = jnp.full(running.shape, value, jnp.float32)

    @pallas.when(left > 0)
    def add() -> None:
        scores = jnp.einsum("hqe,hke->hqk", queries[...], keys[...], preferred_element_type="f4")
        is_stored = jax.lax.broadcasted_iota(jnp.int32, scores.shape, 2) < left
        scores = jnp.where(is_stored, scores * queries.shape[-1] ** -0.5, HIDDEN)
        highest = jnp.maximum(peak[...], scores.max(-1, keepdims=True))
        weights, decay = jnp.exp(scores - highest), jnp.exp(peak[...] - highest)
        # The last block may reach past the array, where even a weight of zero could give NaN.
        is_stored = jax.lax.broadcasted_iota(jnp.int32, values.shape, 1) < left
        own = jnp.where(is_stored, values[...].astype(jnp.float32), 0).astype(values.dtype)
        new = jnp.einsum(
            "hqk,hke->hqe", weights.astype(own.dtype), own, preferred_element_type="f4"
        )
        mixed[...] = decay * mixed[...] + new
        total[...] = decay * total[...] + weights.sum(-1, keepdims=True)
        peak[...] = highest
