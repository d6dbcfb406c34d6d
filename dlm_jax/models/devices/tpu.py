"""A TPU: stacked layers, and attention by Pallas kernels."""

import dataclasses
import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from dlm_jax.models.attention import Heads, Mask
from dlm_jax.models.cache import Cache, Index
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.devices.base import Device

_LANES = 128
_SPLASH_BLOCK = 512  # This is MaxText's setting. Splash's own default, 128, is only a placeholder.


@dataclasses.dataclass(frozen=True)
class Tpu(Device):
    interprets: bool = False
    """Whether the kernels run in Pallas's interpreter, which needs no TPU."""

    def with_kernels(self, config: ModelConfig, attention: bool) -> Self:
        fits = config.head_size % _LANES == 0
        return dataclasses.replace(self, fuses_attention=attention and fits)

    def stacks_layers(self, config: ModelConfig) -> bool:
        """A TPU multiplies by a layer inside its stack, except in the experts' grouped product."""
        return not config.experts

    def attend(self, queries: Heads, keys: Heads, values: Heads, mask: Mask) -> Heads:
        if not self._can_fuse(keys.shape[1], mask) or queries.shape[2] != keys.shape[2]:
            return super().attend(queries, keys, values, mask)
        axes = "bh", "bh", "bh", "b"
        return self._by_head(self._splash, queries, keys, values, mask.visible[:, 0], axes=axes)

    def attend_to_cache(self, queries: Heads, cache: Cache, layer: Index, mask: Mask) -> Heads:
        from dlm_jax.models.devices.tpu_cache_attention import cache_attention  # Slow to import.

        keys, values = cache
        if isinstance(keys, tuple):
            keys, values = (of[:, None] for of in cache.layer(layer))
        assert not isinstance(values, tuple)
        if not self._can_fuse(keys.shape[2], mask):
            return super().attend_to_cache(queries, cache, layer, mask)
        # Query heads that share a key/value head become more rows, so the cache is read once.
        grouped = queries.reshape(len(keys), keys.shape[2], -1, queries.shape[-1])
        index = jnp.asarray(0 if isinstance(cache.keys, tuple) else layer)
        counts = jnp.maximum(mask.visible[:, 0].sum(-1), 1)
        kernel = functools.partial(cache_attention, interpret=self.interprets)
        axes = "bh", "boh", "boh", "", "b"
        attended = self._by_head(kernel, grouped, keys, values, index, counts, axes=axes)
        return attended.reshape(queries.shape)

    def _splash(
        self, queries: Heads, keys: Heads, values: Heads, live: Bool[Array, "batch length"]
    ) -> Heads:
        from jax.experimental.pallas.ops.tpu import splash_attention as splash  # Slow to import.

        _, heads, length, size = queries.shape
        count = -(-length // _SPLASH_BLOCK)
        block = _LANES * -(-length // (count * _LANES))  # The blocks are as even as they can be.
        padding = ((0, 0), (0, 0), (0, count * block - length), (0, 0))
        inputs = [jnp.pad(part, padding) for part in (queries * size**-0.5, keys, values)]
        segments = jnp.pad(live, padding[1:3]).astype(jnp.int32)  # Padding attends to padding.
        mask = splash.MultiHeadMask([splash.FullMask((count * block,) * 2)] * heads)
        sizes: list[Any] = [block] * 8
        kernel = splash.make_splash_mha_single_device(
            mask, block_sizes=splash.BlockSizes(*sizes), interpret=self.interprets
        )
        attended: Heads = jax.vmap(kernel)(*inputs, splash.SegmentIds(segments, segments))
        return attended[:, :, :length]
