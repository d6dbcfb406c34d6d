"""An NVIDIA GPU: cuDNN's attention, and experts that read their weights where they lie."""

import dataclasses
import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dlm_jax.models.attention import Heads, Mask
from dlm_jax.models.cache import Cache, Index
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.devices import kernel_checks
from dlm_jax.models.devices.base import Chosen, Device, Matrices, Rows, count_of, gated
from dlm_jax.models.devices.tiles import HOPPER_TILE, Tiles, rows_at

_CAPACITY = 128  # With about this many rows, a product takes as long as reading its weights.


@dataclasses.dataclass(frozen=True)
class Gpu(Device):
    fuses_experts: bool = False
    """Whether the experts use the kernel for Hopper, which reads only those that were chosen."""

    # A product with fewer rows than this leaves part of the card idle in its last wave of tiles.
    refresh_tokens = 4096

    @property
    def capability(self) -> float:
        """CUDA's compute capability, or 0 for a card of another maker."""
        name = str(self.mesh.devices.flat[0].compute_capability)
        return float(name.rstrip("af")) if name[:1].isdigit() else 0.0

    def with_kernels(self, config: ModelConfig, attention: bool) -> Self:
        device = self
        fits = config.head_size % 8 == 0 and config.head_size <= 128 and self.capability >= 8
        if attention and fits:
            fused = dataclasses.replace(device, fuses_attention=True)
            device = fused if kernel_checks.attention_agrees(fused, device, config) else device
        if config.experts and int(self.capability) == 9:
            fused = dataclasses.replace(device, fuses_experts=True)
            device = fused if kernel_checks.experts_agree(fused, device, config) else device
        return device

    def attend(self, queries: Heads, keys: Heads, values: Heads, mask: Mask) -> Heads:
        if not self._can_fuse(keys.shape[1], mask):
            return super().attend(queries, keys, values, mask)
        # A length can describe only padding on the right, so the live keys are moved first.
        order = jnp.argsort(~mask.visible[:, 0], axis=-1)[:, None, :, None]
        keys, values = (jnp.take_along_axis(of, order, 2) for of in (keys, values))
        return self._attend_to_first(queries, keys, values, mask)

    def attend_to_cache(self, queries: Heads, cache: Cache, layer: Index, mask: Mask) -> Heads:
        keys, values = cache.layer(layer)
        if not self._can_fuse(keys.shape[1], mask):
            return super().attend_to_cache(queries, cache, layer, mask)
        # Query heads that share a key/value head become more rows, so the cache is read once.
        grouped = queries.reshape(*keys.shape[:2], -1, queries.shape[-1])
        return self._attend_to_first(grouped, keys, values, mask).reshape(queries.shape)

    def _attend_to_first(self, queries: Heads, keys: Heads, values: Heads, mask: Mask) -> Heads:
        counts = jnp.maximum(mask.visible[:, 0].sum(-1), 1)
        axes = "bh", "bh", "bh", "b"
        return self._by_head(self.cudnn, queries, keys, values, counts, axes=axes)

    def cudnn(
        self, queries: Heads, keys: Heads, values: Heads, counts: Int[Array, " batch"]
    ) -> Heads:
        """Attend to each row's first `counts` keys. jax.nn's wrapper would transpose the cache."""
        from jax._src.cudnn import fused_attention_stablehlo as cudnn

        attended: Heads = cudnn.dot_product_attention(
            queries,
            keys,
            values,
            q_seqlen=jnp.full_like(counts, queries.shape[2]),
            kv_seqlen=counts,
            scale=queries.shape[-1] ** -0.5,
            mask_type=cudnn.MaskType.PADDING,
            qkv_layout="BNTH",
        )
        return attended

    def experts(
        self, tokens: Rows, chosen: Chosen, matrices: Matrices, usual_load: int
    ) -> Float[Array, "rows chosen width"]:
        fits = all(
            of.values.dtype == tokens.dtype and of.values.shape[1] % HOPPER_TILE[1] == 0
            for of in matrices
        )
        if self.fuses_experts and fits:
            outputs: Array = _by_kernel(self, tokens, chosen, matrices)
            return outputs
        return self.in_rounds(tokens, chosen, matrices)

    def in_rounds(
        self, tokens: Rows, chosen: Chosen, matrices: Matrices
    ) -> Float[Array, "rows chosen width"]:
        """Every expert takes up to `_CAPACITY` of its tokens in each round of batched products.

        Gathering the chosen experts' matrices would copy them, which costs more than this padding.
        """
        count, capacity = count_of(matrices), min(len(tokens), _CAPACITY)
        earlier = jnp.cumsum(jax.nn.one_hot(chosen, count, dtype=int).sum(1), axis=0) - 1
        turns = jnp.take_along_axis(earlier, chosen, axis=1, mode="fill", fill_value=-1)

        def one_round(outputs: Array, first: Array | int) -> Array:
            is_due = (turns >= first) & (turns < first + capacity)
            places = chosen, jnp.where(is_due, turns - first, capacity)
            rows = jnp.zeros((count, capacity, tokens.shape[1]), tokens.dtype)
            rows = rows.at[places].set(tokens[:, None], mode="drop", unique_indices=True)
            found = gated(jax.vmap(self.linear), rows, matrices)
            return jnp.where(is_due[..., None], found.at[places].get(mode="clip"), outputs)

        @functools.partial(jax.checkpoint, prevent_cse=False)
        def round_if_needed(outputs: Array, first: Array) -> tuple[Array, None]:
            is_needed = turns.max() >= first
            return jax.lax.cond(is_needed, one_round, lambda done, _: done, outputs, first), None

        blank = jnp.zeros((*chosen.shape, tokens.shape[1]), tokens.dtype)
        if len(tokens) <= capacity:
            return one_round(blank, 0)
        return jax.lax.scan(round_if_needed, blank, jnp.arange(0, len(tokens), capacity))[0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _by_kernel(device: Gpu, tokens: Rows, chosen: Chosen, matrices: Matrices) -> Array:
    from dlm_jax.models.devices.hopper import grouped_product  # Slow to import.

    gate, up, down = (matrix.values for matrix in matrices)
    arranged = Tiles.shared if len(tokens) <= HOPPER_TILE[0] else Tiles.of
    tiles = arranged(chosen, count_of(matrices), HOPPER_TILE[0])
    rows = rows_at(tokens, tiles.sources.reshape(-1))
    inner = grouped_product(rows, tiles.owners, [gate, up], lambda a, b: jax.nn.silu(a) * b)
    return tiles.unsorted(grouped_product(inner, tiles.owners, [down]))


@_by_kernel.defjvp
def _gradient_in_rounds(device: Gpu, primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> Any:
    """A training batch reaches every expert, so plain products read no more than the kernel."""
    return jax.jvp(device.in_rounds, primals, tangents)
