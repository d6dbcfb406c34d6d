"""A network as a pytree, with the forward pass that both architectures share."""

import contextlib
import dataclasses
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from dlm_jax.models import attention, fused_attention, modernbert, transformer
from dlm_jax.models.attention import Heads, Keys
from dlm_jax.models.cache import Cache
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.layers import Columns, Hidden, KeyValues, Layer, Pass, Slots, slots_of, take
from dlm_jax.models.weights import Specs, Weights, dtype_of, layer_of, placement, random_weights
from dlm_jax.sharding import platform_of

_ARCHITECTURES = {"transformer": transformer, "modernbert": modernbert}
# A last layer that computes only the wanted columns is compiled separately. That pays off when
# there are at least this many columns for each wanted one.
_WORTH_NARROWING = 2

Index = Int[Array, ""] | int
LayerStep = Callable[[Hidden, Layer, Index, Columns | None], tuple[Hidden, KeyValues]]


def weight_specs(config: ModelConfig) -> Specs:
    specs: Specs = _ARCHITECTURES[config.architecture].specs(config)
    return specs


def flops_per_token(config: ModelConfig, length: Any) -> Any:
    """Count the layers' products in a text of this length, with only the chosen experts."""
    weights = 0.0
    for name, spec in weight_specs(config)["layers"].items():
        used = config.experts_per_token / config.experts if name.startswith("expert_") else 1
        weights += used * math.prod(spec.shape) * len(config.layers_with(name))
    return 2 * weights + 4 * config.layers * config.heads * config.head_size * length


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Network:
    weights: Weights
    config: ModelConfig = dataclasses.field(metadata={"static": True})
    mesh: Mesh = dataclasses.field(metadata={"static": True})
    kernel: str | None = dataclasses.field(default=None, metadata={"static": True})
    """This names the fused attention kernel to use where it applies, if there is one."""

    @classmethod
    def random(cls, config: ModelConfig, mesh: Mesh, key: PRNGKeyArray) -> "Network":
        """Initialise weights for training: stacked, in float32, and sharded over the whole mesh."""
        return cls(random_weights(config, weight_specs(config), mesh, key), config, mesh)

    @classmethod
    def abstract(
        cls, config: ModelConfig, mesh: Mesh, dtype: str, kernel: str | None = None
    ) -> "Network":
        """Make a network with shapes in place of weights, which is enough to compile it."""
        weights: Weights = {"shared": {}, "layers": {}}
        for group, specs in weight_specs(config).items():
            for name, spec in specs.items():
                placed = placement(mesh, spec, stacked=False)
                like = jax.ShapeDtypeStruct(spec.shape, dtype_of(name, dtype), sharding=placed)
                count = len(config.layers_with(name))
                weights[group][name] = like if group == "shared" else (like,) * count
        return cls(weights, config, mesh, kernel)

    @property
    def _architecture(self) -> ModuleType:
        return _ARCHITECTURES[self.config.architecture]

    @property
    def on_cpu(self) -> bool:
        return platform_of(self.mesh) == "cpu"

    @property
    def dtype(self) -> str:
        return str(self.weights["shared"]["embedding"].dtype)

    @property
    def is_stacked(self) -> bool:
        return not isinstance(self.weights["layers"]["output"], tuple)

    def exact_products(self) -> contextlib.AbstractContextManager[object]:
        """Ask for full float32 matmul precision, which is not the default on accelerators."""
        if self.on_cpu or self.weights["shared"]["embedding"].dtype != jnp.float32:
            return contextlib.nullcontext()
        exact: contextlib.AbstractContextManager[object] = jax.default_matmul_precision("highest")
        return exact

    def embed(self, tokens: Int[Array, "batch length"]) -> Hidden:
        embeddings: Hidden = self.weights["shared"]["embedding"][tokens]
        return embeddings

    def slots(self, tokens: Int[Array, "batch length"], live: Bool[Array, "batch length"]) -> Slots:
        if not self.config.token_places:
            return slots_of(live)
        named = jnp.array(self.config.token_places)[tokens]
        latest = jax.lax.cummax(jnp.where(named >= 0, jnp.arange(named.shape[1]), 0), axis=1)
        return slots_of(live)._replace(places=jnp.maximum(take(named, latest), 0))

    def forward(
        self,
        embeddings: Hidden,
        slots: Slots,
        wanted: Columns | None = None,
        cached: tuple[Cache, Slots] | None = None,
        around_layer: Callable[[LayerStep], LayerStep] = lambda step: step,
        unroll: bool = False,
    ) -> tuple[Hidden, Cache]:
        """Return the final hidden states at the `wanted` columns, and this pass's keys and values.

        The pass also attends to the live tokens of `cached`, which must come first in it. Several
        neighbouring rows may share one of its rows. Under `jit`, the returned cache costs nothing
        unless it is used.
        """
        hidden, step = self.enter(embeddings, slots), around_layer(self.layer_step(slots, cached))
        narrows = wanted is not None and wanted.shape[1] * _WORTH_NARROWING <= hidden.shape[1]
        hidden, cache = self._through_layers(step, hidden, wanted if narrows else None, unroll)
        if wanted is not None and not narrows:
            hidden = take(hidden, wanted)
        return self.leave(hidden), cache

    def denoise(
        self,
        clean: Int[Array, "batch length"],
        hidden: Bool[Array, "batch length"],
        live: Bool[Array, "batch length"],
        wanted: Columns | None = None,
        response_start: Int[Array, "batch 1"] | int = 0,
    ) -> Hidden:
        """Return the final states when the `hidden` tokens are masked, for a loss or a likelihood.

        A causal model is shown those tokens, since it cannot look ahead to them. A block-causal one
        reads the masked text and then the clean one, in one pass: each masked block sees itself and
        the clean blocks before it (Arriola et al. 2025, arXiv 2503.09573).
        """
        config = self.config
        tokens = clean if config.causal else jnp.where(hidden, config.mask_id or 0, clean)
        slots = self.slots(tokens, live)
        if config.block_length:
            origin = response_start if config.block_causal == "from_response" else 0
            blocks = (slots.positions - origin) // config.block_length
            masked = slots._replace(blocks=2 * blocks, is_private=jnp.ones_like(live))
            shown = slots._replace(blocks=2 * blocks + 1, is_private=jnp.zeros_like(live))
            both = jax.tree.map(lambda *parts: jnp.hstack(parts), (tokens, masked), (clean, shown))
            (tokens, slots), every = both, jnp.broadcast_to(jnp.arange(live.shape[1]), live.shape)
            wanted = every if wanted is None else wanted
        return self.forward(self.embed(tokens), slots, wanted)[0]

    def enter(self, embeddings: Hidden, slots: Slots) -> Hidden:
        """Turn token embeddings into the first layer's input."""
        hidden: Hidden = self._architecture.enter(
            self.config, self.weights["shared"], embeddings, slots
        )
        return hidden

    def leave(self, hidden: Hidden) -> Hidden:
        """Apply the final norm to the last layer's output."""
        normed: Hidden = self._architecture.leave(self.config, self.weights["shared"], hidden)
        return normed

    def layer_step(self, slots: Slots, cached: tuple[Cache, Slots] | None = None) -> LayerStep:
        """Return a function that runs any one layer of a forward pass over `slots`."""
        config = self.config
        rotations = [
            attention.rotation(slots.positions, theta, config.head_size - config.unrotated)
            for theta in (config.rope_theta, config.local_rope_theta)
            if theta is not None
        ]

        def step(
            hidden: Hidden, weights: Layer, index: Index, wanted: Columns | None
        ) -> tuple[Hidden, KeyValues]:
            own: list[KeyValues] = []
            asking = slots if wanted is None else slots.at(wanted)

            def attend(queries: Heads, keys: Heads, values: Heads) -> Heads:
                if rotations:
                    by = rotations[0]
                    if any(config.local_layers):
                        by = jnp.where(jnp.array(config.local_layers)[index], rotations[-1], by)
                    keys = attention.rotate(keys, by)
                    queries = attention.rotate(queries, by if wanted is None else take(by, wanted))
                own.append(self._as_cached(keys, values))
                if config.position_groups and not config.causal and wanted is None and not cached:
                    return attention.attend(queries, _whole_grid(config, weights, keys, values))
                source = self._source(weights, index, asking, slots, (keys, values))
                if (is_visible := _in_order(config, asking, slots)) is not None:
                    source = source._replace(visible=source.visible & is_visible)
                if cached is not None:
                    stored = self._attend_to_cache(weights, index, queries, asking, *cached)
                    fresh = attention.attend_partly(queries, source)
                    return attention.merged(stored, fresh).astype(queries.dtype)
                if self.kernel and wanted is None and fused_attention.applies(self.mesh, source):
                    return fused_attention.attend(self.kernel, self.mesh, queries, source)
                return attention.attend(queries, source)

            run = Pass(attend, wanted, asking.live, self.mesh)
            return self._architecture.layer(config, weights, index, hidden, run), own[0]

        return step

    def _attend_to_cache(
        self, weights: Layer, index: Index, queries: Heads, asking: Slots, cache: Cache, held: Slots
    ) -> attention.Partial:
        """Rows that share a row of the cache read it together, as one row with more queries."""
        rows, (_, heads, length, size) = len(held.live), queries.shape
        joined = queries.reshape(rows, -1, heads, length, size).swapaxes(1, 2)
        joined = joined.reshape(rows, heads, -1, size)
        asking = jax.tree.map(lambda field: field.reshape(rows, -1), asking)
        source = self._source(weights, index, asking, held, self._as_cached(*cache.layer(index)))
        if self.kernel and fused_attention.applies(self.mesh, source):
            counts = held.live.sum(-1)
            found = fused_attention.attend_to_cache(
                self.kernel, self.mesh, joined, cache, index, counts
            )
        else:
            found = attention.attend_partly(joined, source)
        apart = (of.reshape(rows, heads, -1, length, of.shape[-1]).swapaxes(1, 2) for of in found)
        return attention.Partial(*(of.reshape(*queries.shape[:3], -1) for of in apart))

    def _through_layers(
        self, step: LayerStep, hidden: Hidden, wanted: Columns | None, unroll: bool
    ) -> tuple[Hidden, Cache]:
        """Run every layer. Only the last can skip columns, since the others feed later keys."""
        config, layers, last = self.config, self.weights["layers"], self.config.layers - 1
        if not self.is_stacked:
            each = []
            for index in range(last + 1):
                weights = layer_of(config, layers, index)
                hidden, own = step(hidden, weights, index, wanted if index == last else None)
                each.append(own)
            return hidden, Cache(*zip(*each, strict=True))

        def scan(hidden: Hidden, run: range) -> tuple[Hidden, KeyValues]:
            """Scan a run of layers that have the same weights."""
            spans = {name: config.layers_with(name) for name in layers}
            firsts = {name: span.start for name, span in spans.items() if run.start in span}
            indices = jnp.arange(run.start, run.stop)
            if wanted is None:
                own = {
                    name: layers[name][run.start - first : run.stop - first]
                    for name, first in firsts.items()
                }
                return _scan_layers(
                    lambda x, of: step(x, of[0], of[1], None), hidden, (own, indices), unroll
                )

            def by_index(hidden: Hidden, index: Index) -> Any:
                """Slicing off the last layer would copy the stack."""
                own = {name: layers[name][index - first] for name, first in firsts.items()}
                return step(hidden, own, index, None)

            return _scan_layers(by_index, hidden, indices, unroll)

        stacks, end = [], last + (wanted is None)
        for run in filter(None, [range(config.dense_layers), range(config.dense_layers, end)]):
            hidden, held = scan(hidden, run)
            stacks.append(held)
        if wanted is not None:
            hidden, own = step(hidden, layer_of(config, layers, last), last, wanted)
            stacks.append((own[0][None], own[1][None]))
        keys, values = (
            jnp.concatenate(parts).swapaxes(0, 1) for parts in zip(*stacks, strict=True)
        )
        return hidden, Cache(keys, values)

    @property
    def transposes_values(self) -> bool:
        """A CPU copies a matmul operand whose summed axis is not last. A TPU would copy it back."""
        return self.on_cpu and not self.kernel

    def _as_cached(self, keys: Heads, values: Heads) -> KeyValues:
        """Go to or from the cache's layout."""
        return keys, values.swapaxes(2, 3) if self.transposes_values else values

    def cache_shapes(self, batch: int, length: int) -> Cache:
        """Return a cache's shapes and shardings, which depend on how the weights are arranged."""
        tokens = jax.ShapeDtypeStruct((batch, length), jnp.int32)
        like: Cache = jax.eval_shape(_cache_of, self, tokens)
        return like.placed_on(self.mesh)

    def head(self, hidden: Hidden) -> Float[Array, "batch length vocab"]:
        """Return float32 logits, without Dream's shift."""
        logits: Array = self._architecture.head(self.config, self.weights["shared"], hidden)
        return logits

    def _source(
        self, weights: Layer, index: Index, queries: Slots, keys: Slots, held: KeyValues
    ) -> Keys:
        """Add to `held` any padding, local window and bias between these queries and keys."""
        config = self.config
        visible = keys.live[:, None, :]
        distance = queries.positions[:, :, None] - keys.positions[:, None, :]
        if any(config.local_layers):
            is_local = jnp.array(config.local_layers)[index]
            visible &= ~is_local | (jnp.abs(distance) <= config.local_radius)
        if not config.position_groups:
            return Keys(*held, visible)
        combinations = jnp.asarray(_shared_groups(config))
        if queries.places is not None and keys.places is not None:
            # A product picks the keys: the gradient of a gather of single values is far slower.
            rows = weights["group_bias"][:, combinations][:, queries.places]
            picks = jax.nn.one_hot(keys.places, len(combinations), dtype=rows.dtype)
            return Keys(*held, visible, jnp.einsum("hbqp,bkp->bhqk", rows, picks))
        between = combinations[queries.positions[:, :, None], keys.positions[:, None, :]]
        return Keys(*held, visible, weights["group_bias"][:, between].swapaxes(0, 1))


def _in_order(config: ModelConfig, queries: Slots, keys: Slots) -> Bool[Array, "batch _ _"] | None:
    """Say which of a pass's own tokens each one may see, or return None if it may see them all."""
    if config.causal:
        return queries.positions[:, :, None] >= keys.positions[:, None]
    if keys.blocks is None and not config.block_length:
        return None
    own, other = (
        of.positions // config.block_length if of.blocks is None else of.blocks
        for of in (queries, keys)
    )
    is_earlier = own[:, :, None] > other[:, None]
    is_earlier &= True if keys.is_private is None else ~keys.is_private[:, None]
    return is_earlier | (own[:, :, None] == other[:, None])


def _scan_layers(
    body: Callable[..., Any], hidden: Hidden, each: Any, unroll: bool
) -> tuple[Hidden, KeyValues]:
    # The name tells a reader of the compiled program how often the body runs.
    with jax.named_scope(f"{len(jax.tree.leaves(each)[0])}_layers"):
        return jax.lax.scan(body, hidden, each, unroll=unroll)


def _cache_of(network: Network, tokens: Int[Array, "batch length"]) -> Cache:
    return network.forward(network.embed(tokens), network.slots(tokens, tokens > 0))[1]


def _whole_grid(config: ModelConfig, weights: Layer, keys: Heads, values: Heads) -> Keys:
    """A model with position groups reads its grid unpadded, so one bias serves every row."""
    bias = weights["group_bias"][None, :, _shared_groups(config)]
    return Keys(keys, values, jnp.ones((1, 1, config.max_length), bool), bias)


def _shared_groups(config: ModelConfig) -> Int[np.ndarray, "length length"]:
    """For each pair of positions, set a bit for every grouping that puts them in one group."""
    groups = np.array(config.position_groups)
    together = groups[:, :, None] == groups[:, None, :]
    return np.tensordot(1 << np.arange(len(groups)), together, axes=1).astype(np.int32)
