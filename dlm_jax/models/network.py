"""A network as a pytree, with the forward pass that both architectures share."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from dlm_jax import sharding
from dlm_jax.models import attention, modernbert, position_groups, transformer
from dlm_jax.models.attention import Heads, Mask
from dlm_jax.models.cache import Cache, Index, Window
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.devices import Device
from dlm_jax.models.layers import Hidden, Layer, Pass
from dlm_jax.models.metadata import SHARED, Columns, Metadata, positions_of, take, visibility
from dlm_jax.models.quantization import SCALE, Quantize, is_quantized, scale_spec
from dlm_jax.models.weights import (
    Specs,
    Weights,
    WeightSpec,
    dtype_of,
    layer_of,
    placement,
    random_weights,
)

_ARCHITECTURES = {"transformer": transformer, "modernbert": modernbert}
# A last layer that computes only the wanted columns is compiled separately. That pays off when
# there are at least this many columns for each wanted one.
_WORTH_NARROWING = 2

State = tuple[Hidden, Cache | None]
LayerStep = Callable[[State, Layer, Index, Columns | None], State]


def weight_specs(config: ModelConfig) -> Specs:
    specs: Specs = _ARCHITECTURES[config.architecture].specs(config)
    return specs


@functools.lru_cache
def active_weights(config: ModelConfig) -> float:
    """How many of the layers' weights a token is multiplied by: of the experts, the chosen ones."""
    count = 0.0
    for name, spec in weight_specs(config)["layers"].items():
        used = config.experts_per_token / config.experts if name.startswith("expert_") else 1
        count += used * math.prod(spec.shape) * len(config.layers_with(name))
    return count


def flops_per_token(config: ModelConfig, length: float) -> float:
    """Count the layers' products for one token that attends to `length` tokens."""
    return 2 * active_weights(config) + 4 * config.layers * config.heads * config.head_size * length


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Network:
    weights: Weights
    config: ModelConfig = dataclasses.field(metadata={"static": True})
    device: Device = dataclasses.field(metadata={"static": True})

    @classmethod
    def random(cls, config: ModelConfig, device: Device, key: PRNGKeyArray) -> "Network":
        """Initialise weights for training: stacked, in float32, and sharded over the whole mesh."""
        return cls(random_weights(config, weight_specs(config), device.mesh, key), config, device)

    @classmethod
    def abstract(
        cls, config: ModelConfig, device: Device, dtype: str, quantize: Quantize = ""
    ) -> "Network":
        """Make a network with shapes in place of weights, which is enough to compile it."""
        weights: Weights = {"shared": {}, "layers": {}}

        def add(group: str, name: str, spec: WeightSpec, dtype: DTypeLike) -> None:
            placed = placement(device.mesh, spec, stacked=False)
            like = jax.ShapeDtypeStruct(spec.shape, dtype, sharding=placed)
            count = len(config.layers_with(name))
            weights[group][name] = like if group == "shared" else (like,) * count

        for group, specs in weight_specs(config).items():
            for name, spec in specs.items():
                if quantize and is_quantized(name, spec):
                    add(group, name, spec, quantize)
                    add(group, name + SCALE, scale_spec(spec), "float32")
                else:
                    add(group, name, spec, dtype_of(name, dtype))
        return cls(weights, config, device)

    @property
    def _architecture(self) -> ModuleType:
        return _ARCHITECTURES[self.config.architecture]

    @property
    def mesh(self) -> Mesh:
        return self.device.mesh

    @property
    def dtype(self) -> str:
        return str(self.weights["shared"]["embedding"].dtype)

    @property
    def quantize(self) -> Quantize:
        return "int8" if "output" + SCALE in self.weights["layers"] else ""

    @property
    def is_stacked(self) -> bool:
        return not isinstance(self.weights["layers"]["output"], tuple)

    def exact_products(self) -> contextlib.AbstractContextManager[object]:
        return self.device.exact_products(self.dtype)

    def embed(self, tokens: Int[Array, "batch length"]) -> Hidden:
        embeddings: Hidden = self.weights["shared"]["embedding"][tokens]
        return embeddings

    def metadata(
        self, tokens: Int[Array, "batch length"], live: Bool[Array, "batch length"]
    ) -> Metadata:
        """For a causal model, each token is a block of its own."""
        config, positions = self.config, positions_of(live)
        block_length = 1 if config.causal else config.block_length
        places = position_groups.places(config, tokens) if config.token_places else None
        return Metadata(
            positions, live, places, positions // block_length if block_length else None
        )

    def forward(
        self,
        embeddings: Hidden,
        metadata: Metadata,
        wanted: Columns | None = None,
        cache: Cache | None = None,
        window: Window | None = None,
    ) -> State:
        """Return the final hidden states at the `wanted` columns, and the cache after the pass.

        With a cache, each layer stores its keys as `window` says, and then attends to the cache.
        """
        state, step = (self.enter(embeddings, metadata), cache), self.layer_step(metadata, window)
        narrows = wanted is not None and wanted.shape[1] * _WORTH_NARROWING <= embeddings.shape[1]
        hidden, cache = self._through_layers(step, state, wanted if narrows else None)
        if wanted is not None and not narrows:
            hidden = take(hidden, wanted)
        return self.leave(hidden), cache

    def denoise(
        self,
        clean: Int[Array, "batch length"],
        masked: Bool[Array, "batch length"],
        live: Bool[Array, "batch length"],
        wanted: Columns | None = None,
        response_start: Int[Array, "batch 1"] | int = 0,
    ) -> Hidden:
        """Return the final states when some tokens are `masked`, for a loss or a likelihood.

        A causal model is shown those tokens, since it cannot look ahead to them. A block-causal one
        reads the masked text and then the clean one, in one pass: each masked block sees itself and
        the clean blocks before it (Arriola et al. 2025, arXiv 2503.09573).
        """
        config = self.config
        tokens = clean if config.causal else jnp.where(masked, config.mask_id or 0, clean)
        metadata = self.metadata(tokens, live)
        if config.block_length:
            origin = response_start if config.block_causal == "from_response" else 0
            blocks = (metadata.positions - origin) // config.block_length
            of_masked = metadata._replace(blocks=2 * blocks, text=blocks)
            of_clean = metadata._replace(blocks=2 * blocks + 1, text=jnp.full_like(blocks, SHARED))
            metadata = jax.tree.map(lambda *parts: jnp.hstack(parts), of_masked, of_clean)
            tokens = jnp.hstack([tokens, clean])
            if wanted is None:
                wanted = jnp.broadcast_to(jnp.arange(live.shape[1]), live.shape)
            if config.shifted:  # A block's last output predicts the next block, so it is clean.
                is_last = take((metadata.positions - origin + 1) % config.block_length == 0, wanted)
                wanted += is_last * live.shape[1]
        return self.forward(self.embed(tokens), metadata, wanted)[0]

    def enter(self, embeddings: Hidden, metadata: Metadata) -> Hidden:
        """Turn token embeddings into the first layer's input."""
        shared = self.weights["shared"]
        hidden: Hidden = self._architecture.enter(self.config, shared, embeddings, metadata)
        return hidden

    def leave(self, hidden: Hidden) -> Hidden:
        """Apply the final norm to the last layer's output."""
        normed: Hidden = self._architecture.leave(self.config, self.weights["shared"], hidden)
        return normed

    def head(self, hidden: Hidden) -> Float[Array, "batch length vocab"]:
        """Return float32 logits, without Dream's shift."""
        shared = self.weights["shared"]
        logits: Array = self._architecture.head(self.config, self.device, shared, hidden)
        return logits

    def layer_step(self, metadata: Metadata, window: Window | None = None) -> LayerStep:
        """Return a function that runs any one layer of a forward pass."""
        config, device = self.config, self.device
        rotated, scaling = (
            config.head_size - config.unrotated,
            (config.rope_slowdown, config.rope_gain),
        )
        rotations = [
            attention.rotation(metadata.positions, theta, rotated, *scaling)
            for theta in filter(None, (config.rope_theta, config.local_rope_theta))
        ]

        def step(state: State, weights: Layer, index: Index, wanted: Columns | None) -> State:
            hidden, cache = state
            of_queries = metadata if wanted is None else metadata.at(wanted)
            of_keys = metadata if window is None else window.keys
            mask = Mask(visibility(config, index, of_queries, of_keys))
            if config.position_groups:
                bias = position_groups.bias(config, weights["group_bias"], of_queries, of_keys)
                mask = mask._replace(bias=bias)

            def attend(queries: Heads, keys: Heads, values: Heads) -> tuple[Heads, Cache | None]:
                if rotations:
                    by = rotations[0]
                    if any(config.local_layers):
                        by = jnp.where(jnp.array(config.local_layers)[index], rotations[-1], by)
                    keys = attention.rotate(keys, by)
                    queries = attention.rotate(queries, by if wanted is None else take(by, wanted))
                if cache is None or window is None:
                    return device.attend(queries, keys, values, mask), None
                transposed = device.transposes_values
                stored = cache.with_window(index, window.columns, keys, values, transposed)
                return device.attend_to_cache(queries, stored, index, mask), stored

            run = Pass(attend, wanted, of_queries.live)
            after: State = self._architecture.layer(config, device, weights, index, hidden, run)
            return after

        return step

    def cache_shapes(self, batch: int, length: int) -> Cache:
        """Return the shapes of a cache, with its batch and its heads sharded over the mesh."""
        config = self.config
        heads = config.kv_heads * config.copies_of_keys(self.mesh.shape["model"])

        def like(*last_axes: int) -> Any:
            layers = (config.layers,) if self.is_stacked else ()
            shape = batch, *layers, heads, *last_axes
            placed = sharding.partition(
                self.mesh, ("batch", *[None] * len(layers), "kv_heads"), shape
            )
            array = jax.ShapeDtypeStruct(shape, self.dtype, sharding=placed)
            return array if self.is_stacked else (array,) * config.layers

        keys = like(length, config.head_size)
        return Cache(
            keys, like(config.head_size, length) if self.device.transposes_values else keys
        )

    def _through_layers(self, step: LayerStep, state: State, wanted: Columns | None) -> State:
        """Run every layer. Only the last can skip columns, since the others feed later keys."""
        config, layers, last = self.config, self.weights["layers"], self.config.layers - 1
        if not self.is_stacked:
            for index in range(config.layers):
                weights = layer_of(config, layers, index)
                state = step(state, weights, index, wanted if index == last else None)
            return state

        def scan(state: State, run: range) -> State:
            """Scan a run of layers that have the same weights."""
            spans = {name: config.layers_with(name) for name in layers}
            firsts = {name: span.start for name, span in spans.items() if run.start in span}
            indices = jnp.arange(run.start, run.stop)
            if wanted is None:
                own = {
                    name: layers[name][run.start - first : run.stop - first]
                    for name, first in firsts.items()
                }
                return self._scan(
                    lambda state, of: step(state, of[0], of[1], None), state, (own, indices)
                )

            def by_index(state: State, index: Index) -> State:
                """Slicing off the last layer would copy the stack."""
                own = {name: layers[name][index - first] for name, first in firsts.items()}
                return step(state, own, index, None)

            return self._scan(by_index, state, indices)

        end = config.layers if wanted is None else last
        for run in filter(None, [range(config.dense_layers), range(config.dense_layers, end)]):
            state = scan(state, run)
        return (
            state if wanted is None else step(state, layer_of(config, layers, last), last, wanted)
        )

    def _scan(
        self, body: Callable[..., State], state: State, each: Any, unroll: bool = False
    ) -> State:
        # The name tells a reader of the compiled program how often the body runs.
        with jax.named_scope(f"{len(jax.tree.leaves(each)[0])}_layers"):
            return jax.lax.scan(lambda *given: (body(*given), None), state, each, unroll=unroll)[0]
