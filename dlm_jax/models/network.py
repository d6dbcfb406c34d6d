"""A network as a pytree: one scan over stacked layers, for either architecture."""

import contextlib
import dataclasses
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dlm_jax.models import attention, fused_attention, modernbert, transformer
from dlm_jax.models.attention import Heads, Keys
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.layers import Hidden, KeyValues, Layer, Slots
from dlm_jax.models.weights import Specs, Weights, random_weights

_ARCHITECTURES = {"transformer": transformer, "modernbert": modernbert}


class Cache(NamedTuple):
    """Every layer's keys (already rotated) and values. A later pass sees the live slots."""

    keys: Float[Array, "layers batch kv_heads length size"]
    values: Float[Array, "layers batch kv_heads length size"]
    slots: Slots


def weight_specs(config: ModelConfig) -> Specs:
    specs: Specs = _ARCHITECTURES[config.architecture].specs(config)
    return specs


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Network:
    weights: Weights
    config: ModelConfig = dataclasses.field(metadata={"static": True})
    mesh: Mesh = dataclasses.field(metadata={"static": True})
    kernel: str | None = dataclasses.field(default=None, metadata={"static": True})
    """The fused attention kernel to use where it applies, if any."""

    @classmethod
    def random(cls, config: ModelConfig, mesh: Mesh, key: PRNGKeyArray) -> "Network":
        return cls(random_weights(config, weight_specs(config), mesh, key), config, mesh)

    @property
    def _architecture(self) -> ModuleType:
        return _ARCHITECTURES[self.config.architecture]

    @property
    def on_cpu(self) -> bool:
        return bool(self.mesh.devices.flat[0].platform == "cpu")

    def exact_products(self) -> contextlib.AbstractContextManager[object]:
        """Accelerators multiply float32 at lower precision unless told otherwise."""
        if self.on_cpu or self.weights["shared"]["embedding"].dtype != jnp.float32:
            return contextlib.nullcontext()
        exact: contextlib.AbstractContextManager[object] = jax.default_matmul_precision("highest")
        return exact

    def embed(self, tokens: Int[Array, "batch length"]) -> Hidden:
        return self.weights["shared"]["embedding"][tokens]

    def forward(
        self, embeddings: Hidden, slots: Slots, cache: Cache | None = None, unroll: bool = False
    ) -> tuple[Hidden, Cache]:
        """Hidden states after the final norm, and this pass's own keys and values.

        `cache` is only read. Under `jit`, the returned one costs nothing unless it is used.
        """
        config, shared = self.config, self.weights["shared"]

        def step(
            hidden: Hidden, inputs: tuple[Layer, Int[Array, ""], KeyValues | None]
        ) -> tuple[Hidden, KeyValues]:
            weights, index, stored = inputs
            own: list[KeyValues] = []

            def attend(queries: Heads, keys: Heads, values: Heads) -> Heads:
                own.append((keys, values))
                if config.position_groups and cache is None:
                    return attention.attend(queries, [_whole_grid(config, weights, keys, values)])
                sources = [self._source(weights, index, slots, slots, (keys, values))]
                if cache is not None and stored is not None:
                    sources.append(self._source(weights, index, slots, cache.slots, stored))
                elif self.kernel:
                    return fused_attention.attend(self.kernel, self.mesh, queries, sources[0])
                return attention.attend(queries, sources)

            return self._architecture.layer(config, weights, index, hidden, slots, attend), own[0]

        stored = None if cache is None else (cache.keys, cache.values)
        held: KeyValues
        hidden, held = jax.lax.scan(
            step,
            self._architecture.enter(config, shared, embeddings, slots),
            (self.weights["layers"], jnp.arange(config.layers), stored),
            unroll=unroll,
        )
        return self._architecture.leave(config, shared, hidden), Cache(*held, slots)

    def head(self, hidden: Hidden) -> Float[Array, "batch length vocab"]:
        """Float32 logits, unshifted."""
        logits: Array = self._architecture.head(self.config, self.weights["shared"], hidden)
        return logits

    def _source(
        self, weights: Layer, index: Int[Array, ""], queries: Slots, keys: Slots, held: KeyValues
    ) -> Keys:
        """Keys and values, with the mask and bias that hold between these two sets of slots."""
        config = self.config
        visible = keys.live[:, None, :]
        distance = queries.positions[:, :, None] - keys.positions[:, None, :]
        if config.causal:
            visible &= distance >= 0
        if any(config.local_layers):
            is_local = jnp.array(config.local_layers)[index]
            visible &= ~is_local | (jnp.abs(distance) <= config.local_radius)
        if not config.position_groups:
            return Keys(*held, visible)
        combinations = jnp.asarray(_shared_groups(config))
        between = combinations[queries.positions[:, :, None], keys.positions[:, None, :]]
        return Keys(*held, visible, weights["group_bias"][:, between].swapaxes(0, 1))


def _whole_grid(config: ModelConfig, weights: Layer, keys: Heads, values: Heads) -> Keys:
    """A model with position groups reads its grid unpadded, so one bias serves every row."""
    bias = weights["group_bias"][None, :, _shared_groups(config)]
    return Keys(keys, values, jnp.ones((1, 1, config.max_length), bool), bias)


def _shared_groups(config: ModelConfig) -> Int[np.ndarray, "length length"]:
    """For each pair of positions, a bit for every grouping that puts them together."""
    groups = np.array(config.position_groups)
    together = groups[:, :, None] == groups[:, None, :]
    return np.tensordot(1 << np.arange(len(groups)), together, axes=1).astype(np.int32)
