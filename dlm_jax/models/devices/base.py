"""A device that computes everything in plain JAX. Each real one overrides what it does better."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from dlm_jax import sharding
from dlm_jax.models import attention
from dlm_jax.models.attention import Heads, Mask
from dlm_jax.models.cache import Cache, Index
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.quantization import Matrix

Rows = Float[Array, "rows width"]
Chosen = Int[Array, "rows chosen"]
"""Each token's experts. The number of experts stands for none."""
Matrices = tuple[Matrix, ...]
"""The gate, up and down matrices of the experts, which lie along the first axis."""


@dataclasses.dataclass(frozen=True)
class Device:
    mesh: Mesh
    fuses_attention: bool = False
    """Whether attention uses a kernel that never builds the score matrix."""

    fuses_projections = True
    """Fused projections make four products a layer instead of seven, and so fewer kernels."""
    transposes_values = False
    """Whether the cache holds its values as [size, length]."""
    prefill_tokens = 512
    """A long prompt enters an exact cache in chunks of this size, which keep the device busy."""
    free_tokens = 256
    """Up to this many tokens a call only waits for the weights, so its width costs no time."""
    refresh_tokens = 0
    """Rows that need a refresh share one call, up to this many tokens on each device."""
    most_unrolled_layers = 0
    """Up to this many layers train faster unrolled than scanned."""

    def with_kernels(self, config: ModelConfig, attention: bool) -> Self:
        """Turn on the kernels that can run this model in bfloat16."""
        return self

    def stacks_layers(self, config: ModelConfig) -> bool:
        """Stacked layers compile once, but most devices copy a layer out of its stack to use it."""
        return False

    def compiler_options(self, config: ModelConfig, cached_tokens: int) -> dict[str, str]:
        """Options for a decoding program whose cached calls run so many tokens on each device."""
        return {}

    def exact_products(self, dtype: DTypeLike) -> contextlib.AbstractContextManager[Any]:
        """Ask for full float32 precision, which is not the default on accelerators."""
        is_full = jnp.dtype(dtype) == jnp.float32
        return jax.default_matmul_precision("highest") if is_full else contextlib.nullcontext()

    def full(self, like: Any, value: int) -> Array:
        """An array with the shape, the dtype and the sharding of `like`."""
        return jnp.full(like.shape, value, like.dtype, device=like.sharding)

    def linear(
        self,
        inputs: Float[Array, "*rows inputs"],
        matrix: Matrix,
        dtype: DTypeLike | None = None,
    ) -> Float[Array, "..."]:
        """Multiply by a matrix of shape [*outputs, inputs]."""
        weight, scale = matrix
        if scale is not None:
            outputs = self.linear(inputs, Matrix(weight), dtype)
            return (outputs * scale[..., 0]).astype(outputs.dtype)
        if weight.dtype.itemsize > inputs.dtype.itemsize:
            # A weight is kept wider where rounding would undo an adapter's change.
            with self.exact_products(weight.dtype):
                outputs = self.linear(inputs.astype(weight.dtype), Matrix(weight))
            return outputs.astype(dtype or inputs.dtype)
        # The compiler converts 8-bit weights inside the product, so it makes no copy of them.
        rows = inputs.reshape(-1, inputs.shape[-1])
        outputs = self.product(rows, weight.astype(inputs.dtype), dtype)
        return outputs.reshape(*inputs.shape[:-1], *weight.shape[:-1])

    def product(self, rows: Rows, weight: Array, dtype: DTypeLike | None) -> Float[Array, "..."]:
        return jnp.tensordot(rows, weight, (1, weight.ndim - 1), preferred_element_type=dtype)

    def attend(self, queries: Heads, keys: Heads, values: Heads, mask: Mask) -> Heads:
        return attention.attend(queries, keys, values, mask)

    def attend_to_cache(self, queries: Heads, cache: Cache, layer: Index, mask: Mask) -> Heads:
        """If all the queries see the same keys, those come first in the cache."""
        return attention.attend(queries, *cache.layer(layer), mask)

    def experts(
        self, tokens: Rows, chosen: Chosen, matrices: Matrices, usual_load: int
    ) -> Float[Array, "rows chosen width"]:
        """Each chosen expert's output for its token. An expert gets about `usual_load` tokens."""
        order = jnp.argsort(chosen.reshape(-1))
        loads = jnp.bincount(chosen.reshape(-1), length=count_of(matrices))

        def product(rows: Array, matrix: Matrix) -> Array:
            wider = jnp.promote_types(rows.dtype, matrix.values.dtype)
            weights = matrix.values.astype(wider).swapaxes(1, 2)
            outputs = jax.lax.ragged_dot(rows.astype(wider), weights, loads)
            if matrix.scale is not None:
                outputs *= matrix.scale[chosen.reshape(-1)[order], :, 0]
            return jnp.asarray(outputs, rows.dtype)

        outputs = gated(product, tokens[order // chosen.shape[1]], matrices)
        return outputs[jnp.argsort(order)].reshape(*chosen.shape, -1)

    def _can_fuse(self, kv_heads: int, mask: Mask) -> bool:
        """A kernel hides keys only from all queries alike, and needs whole heads on each device."""
        is_plain = mask.visible.shape[1] == 1 and mask.bias is None
        return self.fuses_attention and is_plain and kv_heads % self.mesh.shape["model"] == 0

    def _by_head(
        self, kernel: Callable[..., Heads], *arrays: Array, axes: tuple[str, ...]
    ) -> Heads:
        """Run a kernel on each device's own rows and heads.

        `axes` describes each array, with a letter for each leading axis: batch, head or other.
        """
        names = {"b": "batch", "h": "kv_heads", "o": None}
        specs = tuple(
            sharding.partition(self.mesh, [names[letter] for letter in letters], array.shape).spec
            for letters, array in zip(axes, arrays, strict=True)
        )
        mapped = jax.shard_map(
            kernel, mesh=self.mesh, in_specs=specs, out_specs=specs[0], check_vma=False
        )
        attended: Heads = mapped(*arrays)
        return attended


def count_of(matrices: Matrices) -> int:
    """The number of experts."""
    return len(matrices[0].values)


def gated(product: Callable[[Array, Matrix], Array], rows: Array, matrices: Matrices) -> Array:
    """An expert's MLP."""
    gate, up, down = matrices
    return product(jax.nn.silu(product(rows, gate)) * product(rows, up), down)
