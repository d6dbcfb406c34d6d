"""A mixture of experts that drops no token, and computes only the experts that were chosen."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Bool, Float, Int

from dlm_jax import sharding
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.layers import Hidden, Layer, linear
from dlm_jax.models.weights import WeightSpec, bias, matrix, normal
from dlm_jax.sharding import platform_of

Rows = Float[Array, "rows width"]
Matrices = tuple[Array, ...]
"""The gate, up and down matrices of one expert, or of several along a first axis."""

_NAMES = ("expert_gate", "expert_up", "expert_down")
_ROWS_AT_ONCE = 8192  # A GPU copies the matrices of each tile, so it takes only so many together.


def specs(config: ModelConfig, gain: float) -> dict[str, WeightSpec]:
    """A mesh splits the experts among its devices or, if they do not divide, each one's width."""
    width, inner, count = config.width, config.expert_width, config.experts
    inward = WeightSpec((count, inner, width), ("experts", "mlp", None), normal(width**-0.5))
    outward = WeightSpec((count, width, inner), ("experts", None, "mlp"), normal(gain / inner**0.5))
    layer = {"router": matrix(count, width, (None, None))}
    if config.router == "sigmoid":
        layer["router_bias"] = bias(count, None)
    return layer | dict(zip(_NAMES, (inward, inward, outward), strict=True))


def route(
    config: ModelConfig, weights: Layer, hidden: Hidden
) -> tuple[Int[Array, "batch length chosen"], Float[Array, "batch length chosen"]]:
    """Each token's experts and their weights. Close scores are common, so this is in float32."""
    logits = jnp.einsum(
        "blw,ew->ble", hidden, weights["router"], precision="highest", preferred_element_type="f4"
    )
    if config.router == "softmax":
        shares, chosen = jax.lax.top_k(jax.nn.softmax(logits), config.experts_per_token)
        return chosen, shares
    scores = jax.nn.sigmoid(logits)
    grouped = (scores + weights["router_bias"]).reshape(*scores.shape[:2], config.expert_groups, -1)
    best_groups = jax.lax.top_k(jax.lax.top_k(grouped, 2)[0].sum(-1), config.groups_per_token)[1]
    is_open = (best_groups[..., None] == jnp.arange(config.expert_groups)).any(-2)
    allowed = jnp.where(is_open[..., None], grouped, -jnp.inf).reshape(scores.shape)
    chosen = jax.lax.top_k(allowed, config.experts_per_token)[1]
    shares = jnp.take_along_axis(scores, chosen, -1)  # The bias only selects.
    if config.experts_per_token > 1:
        shares /= shares.sum(-1, keepdims=True) + 1e-20
    return chosen, config.routed_scale * shares


def mixture(
    config: ModelConfig,
    mesh: Mesh,
    weights: Layer,
    hidden: Hidden,
    live: Bool[Array, "batch length"],
) -> Hidden:
    """Each device applies its own experts to its data shard's tokens, and all are then summed."""
    layouts = specs(config, 1.0)
    splits = [sharding.partition(mesh, layouts[of].axes, layouts[of].shape).spec for of in _NAMES]
    rows = PartitionSpec(*sharding.partition(mesh, ("batch",), hidden.shape).spec)
    platform = platform_of(mesh)

    def on_device(hidden: Hidden, live: Array, router: Layer, matrices: Matrices) -> Hidden:
        chosen, shares = route(config, router, hidden)
        count = len(matrices[0])
        own = chosen - (jax.lax.axis_index("model") * count if splits[0][0] else 0)
        # Padding, and the tokens for other devices' experts, go to an expert that does not exist.
        own = jnp.where(live[..., None] & (own >= 0) & (own < count), own, count)
        flat = hidden.reshape(-1, config.width), own.reshape(-1, config.experts_per_token)
        outputs = _apply(platform, own.size // config.experts, *flat, matrices)
        outputs = jnp.where((own < count)[..., None], outputs.reshape(*own.shape, -1), 0)
        mixed = (outputs * shares[..., None]).sum(-2)
        return jnp.asarray(jax.lax.psum(mixed, "model") if any(splits[0]) else mixed, hidden.dtype)

    router = {name: weights[name] for name in layouts if name not in _NAMES}
    in_specs = rows, rows, PartitionSpec(), tuple(splits)
    mapped = jax.shard_map(on_device, mesh=mesh, in_specs=in_specs, out_specs=rows, check_vma=False)
    mixed: Hidden = mapped(hidden, live, router, tuple(weights[name] for name in _NAMES))
    return mixed


def _apply(
    platform: str,
    usual_load: int,
    tokens: Rows,
    chosen: Int[Array, "rows chosen"],
    matrices: Matrices,
) -> Rows:
    """Give each chosen expert's output for its token, by sorting the choices by expert.

    Only a TPU has a grouped product. Elsewhere `ragged_dot` computes every expert for every row,
    so there each expert's rows are padded to whole tiles, and each tile is one plain product.
    """
    count, experts = len(matrices[0]), chosen.reshape(-1)
    order = jnp.argsort(experts)
    loads, rank = jnp.bincount(experts, length=count), jnp.argsort(order)
    if platform == "tpu":
        return _ragged(tokens[order // chosen.shape[1]], loads, matrices)[rank]

    size = min(max(8 if platform == "cpu" else 16, 1 << (usual_load // 2).bit_length()), 128)
    tiles, most = -(-loads // size), len(experts) // size + min(count, len(experts))
    padding = tiles * size - loads
    place = rank + (jnp.cumsum(padding) - padding).at[experts].get(fill_value=most * size)
    sources = jnp.zeros(most * size, int).at[place].set(jnp.arange(len(experts)), mode="drop")
    owners = (jnp.arange(most)[:, None] >= jnp.cumsum(tiles)).sum(-1)
    sources = (sources // chosen.shape[1]).reshape(most, size)
    at_once = 1 if platform == "cpu" else _ROWS_AT_ONCE // size
    outputs: Array = _tiled(at_once, tokens, sources, owners, matrices)
    return outputs.reshape(-1, tokens.shape[1]).at[place].get(mode="clip")


def _ragged(rows: Rows, loads: Int[Array, " experts"], matrices: Matrices) -> Rows:
    def product(rows: Array, weights: Array) -> Array:
        outputs: Array = jax.lax.ragged_dot(
            rows.astype(weights.dtype), weights.swapaxes(1, 2), loads
        )
        return outputs.astype(rows.dtype)

    gate, up, down = matrices
    return product(jax.nn.silu(product(rows, gate)) * product(rows, up), down)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _tiled(at_once: int, tokens: Rows, sources: Array, owners: Array, matrices: Matrices) -> Array:
    """Run the tiles `at_once` at a time, and stop after the last that an expert owns."""
    at_once = min(at_once, len(owners))

    def run(turn: Array, outputs: Array) -> Array:
        own = (
            jax.lax.dynamic_slice_in_dim(of, turn * at_once, at_once) for of in (sources, owners)
        )
        found = _tiles(tokens, next(own), next(own), matrices)
        return jax.lax.dynamic_update_slice_in_dim(outputs, found, turn * at_once, 0)

    turns = -(-(owners < len(matrices[0])).sum() // at_once)
    blank = jnp.zeros((*sources.shape, tokens.shape[1]), tokens.dtype)
    outputs: Array = jax.lax.fori_loop(0, turns, run, blank)
    return outputs


@_tiled.defjvp
def _tiled_jvp(at_once: int, primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> Any:
    """A loop of unknown length has no gradient, so training runs all the tiles together."""
    return jax.jvp(_tiles, primals, tangents)


def _tiles(tokens: Rows, sources: Array, owners: Array, matrices: Matrices) -> Array:
    def tile(sources: Array, owner: Array) -> Array:
        gate, up, down = (
            jax.lax.dynamic_index_in_dim(of, owner, keepdims=False) for of in matrices
        )
        rows = tokens[sources]
        return linear(jax.nn.silu(linear(rows, gate)) * linear(rows, up), down)

    return (
        tile(sources[0], owners[0])[None] if len(owners) == 1 else jax.vmap(tile)(sources, owners)
    )
