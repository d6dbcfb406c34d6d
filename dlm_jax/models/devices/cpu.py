"""A CPU repacks the right operand of every product, so the smaller operand belongs there."""

import contextlib
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from dlm_jax import sharding
from dlm_jax.models import attention
from dlm_jax.models.attention import Heads, Mask
from dlm_jax.models.cache import Cache, Index
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.devices.base import Chosen, Device, Matrices, Rows, count_of, gated
from dlm_jax.models.devices.tiles import Tiles, rows_at

_FEW_ROWS = 128


class Cpu(Device):
    fuses_projections = False
    transposes_values = True  # An operand whose summed axis is not its last would be copied.
    prefill_tokens = 128
    free_tokens = 0
    most_unrolled_layers = 12

    def compiler_options(self, config: ModelConfig, cached_tokens: int) -> dict[str, str]:
        """In jaxlib 0.10, Eigen's products are a third faster than the default for narrow calls.

        The option is experimental, so later versions are left to their defaults.
        """
        if 8 < cached_tokens <= _FEW_ROWS < config.width and jax.__version__.startswith("0.10."):
            return {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE"}
        return {}

    def exact_products(self, dtype: DTypeLike) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def full(self, like: Any, value: int) -> Array:
        """NumPy spares a compilation for each shape."""
        filled: Any = sharding.from_host(np.full(like.shape, value, like.dtype), like.sharding)
        return jnp.asarray(filled)

    def product(self, rows: Rows, weight: Array, dtype: DTypeLike | None) -> Float[Array, "..."]:
        if not len(rows) <= _FEW_ROWS < min(weight.shape[-2:]):
            return super().product(rows, weight, dtype)
        # The barriers keep the compiler from folding these transposes back into the usual form.
        columns = jax.lax.optimization_barrier(rows.T)
        product = jnp.matmul(weight, columns, preferred_element_type=dtype)
        return jnp.moveaxis(jax.lax.optimization_barrier(product), -1, 0)

    def attend_to_cache(self, queries: Heads, cache: Cache, layer: Index, mask: Mask) -> Heads:
        keys, values = cache.layer(layer)
        batch, heads, length, size = queries.shape
        if 2 * length > keys.shape[2]:
            return attention.attend(queries, keys, values.swapaxes(2, 3), mask)
        grouped = queries.reshape(batch, keys.shape[1], -1, size)

        def by_key(pairs: Array) -> Array:
            """Lay out an array that broadcasts to [batch, heads, queries, keys] like the scores."""
            if pairs.shape[1:3] != (1, 1):
                pairs = jnp.broadcast_to(pairs, (batch, heads, length, pairs.shape[-1]))
                pairs = pairs.reshape(*grouped.shape[:3], -1)
            return pairs.swapaxes(2, 3)

        scores = attention.product("bhke,bhqe->bhkq", keys, grouped) * size**-0.5
        if mask.bias is not None:
            scores += by_key(mask.bias)
        scores = jnp.where(by_key(mask.visible[:, None]), scores, attention.HIDDEN)
        weights = jnp.exp(scores - scores.max(2, keepdims=True))
        mixed = attention.product("bhek,bhkq->bheq", values, weights.astype(queries.dtype))
        mixed /= weights.sum(2, keepdims=True)
        return mixed.swapaxes(2, 3).reshape(queries.shape).astype(queries.dtype)

    def experts(
        self, tokens: Rows, chosen: Chosen, matrices: Matrices, usual_load: int
    ) -> Float[Array, "rows chosen width"]:
        """On a CPU, `ragged_dot` would compute every expert for every row."""
        size = min(max(8, 1 << (usual_load // 2).bit_length()), _FEW_ROWS)
        tiles = Tiles.of(chosen, count_of(matrices), size)
        return tiles.unsorted(_used_tiles(self, tokens, tiles, matrices))


def _tile(device: Device, tokens: Rows, tiles: Tiles, matrices: Matrices, at: Array) -> Rows:
    own = jax.tree.map(lambda stack: stack[tiles.owners[at]], matrices)
    return gated(device.linear, rows_at(tokens, tiles.sources[at]), own)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _used_tiles(device: Device, tokens: Rows, tiles: Tiles, matrices: Matrices) -> Array:
    def run(at: Array, outputs: Array) -> Array:
        return outputs.at[at].set(_tile(device, tokens, tiles, matrices, at))

    blank = jnp.zeros((*tiles.sources.shape, tokens.shape[1]), tokens.dtype)
    outputs: Array = jax.lax.fori_loop(0, (tiles.owners < count_of(matrices)).sum(), run, blank)
    return outputs


@_used_tiles.defjvp
def _every_tile(device: Device, primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> Any:
    """A loop of unknown length has no gradient, so training runs all the tiles together."""

    def run(tokens: Rows, tiles: Tiles, matrices: Matrices) -> Array:
        tile = functools.partial(_tile, device, tokens, tiles, matrices)
        return jax.vmap(tile)(jnp.arange(len(tiles.owners)))

    return jax.jvp(run, primals, tangents)
