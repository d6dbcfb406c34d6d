"""The pre-norm Llama block, of which every family but ModernBERT is a variant."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dlm_jax.models import experts, position_groups
from dlm_jax.models.attention import Heads
from dlm_jax.models.cache import Cache, Index
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.devices import Device
from dlm_jax.models.layers import Hidden, Layer, Pass, merge_heads, project, split_heads
from dlm_jax.models.metadata import Metadata
from dlm_jax.models.quantization import SCALE
from dlm_jax.models.weights import Specs, WeightSpec, bias, matrix, norm_scale, normal

_PROJECTIONS = ("query", "key", "value")
FUSED_AXES = {"query_key_value": ("kv_heads", None, None), "gate_up": (None, "mlp", None)}


def specs(config: ModelConfig) -> Specs:
    width, vocab = config.width, config.vocab_size
    queries, keys = config.heads * config.head_size, config.kv_heads * config.head_size
    residual_gain = (2 * config.layers) ** -0.5
    shared = {
        "embedding": WeightSpec((vocab, width), ("vocab", None), normal(1.0)),
        "final_norm": norm_scale(width),
    }
    layers = {
        "attention_norm": norm_scale(width),
        "query": matrix(queries, width, ("heads", None)),
        "key": matrix(keys, width, ("kv_heads", None)),
        "value": matrix(keys, width, ("kv_heads", None)),
        "output": matrix(width, queries, (None, "heads"), residual_gain),
        "mlp_norm": norm_scale(width),
    }

    def mlp(kind: str, inner: int) -> dict[str, WeightSpec]:
        inward = matrix(inner, width, ("mlp", None))
        outward = matrix(width, inner, (None, "mlp"), residual_gain)
        return {kind + "gate": inward, kind + "up": inward, kind + "down": outward}

    layers |= mlp("", config.mlp_width) if config.layers_with("gate") else {}
    layers |= mlp("shared_", config.shared_expert_width) if config.shared_expert_width else {}
    layers |= experts.specs(config, residual_gain) if config.experts else {}
    if config.joined_projections:
        rows = sum(layers.pop(name).shape[0] for name in _PROJECTIONS)
        layers["joined_projections"] = matrix(rows, width, ("mlp", None))
    if config.qk_norm:
        layers["query_norm"] = layers["key_norm"] = norm_scale(config.head_size)
    if not config.tied_head:
        shared["head"] = matrix(vocab, width, ("vocab", None))
    if config.learned_positions:
        shared["positions"] = WeightSpec((config.max_length, width), (None, None), normal(1.0))
    if config.qkv_bias:
        layers["query_bias"] = bias(queries, "heads")
        layers["key_bias"] = layers["value_bias"] = bias(keys, "kv_heads")
    if config.position_groups:
        shape = (config.heads, 2 ** len(config.position_groups))
        layers["group_bias"] = WeightSpec(shape, ("heads", None), position_groups.initial_table)
    return {"shared": shared, "layers": layers}


def enter(config: ModelConfig, shared: Layer, embeddings: Hidden, metadata: Metadata) -> Hidden:
    if config.learned_positions:
        return embeddings + shared["positions"][metadata.positions]
    return embeddings


def layer(
    config: ModelConfig, device: Device, weights: Layer, index: Index, hidden: Hidden, run: Pass
) -> tuple[Hidden, Cache | None]:
    normed = _rms_norm(config, hidden, weights["attention_norm"])
    attended, cache = run.attend(*_heads(config, device, weights, normed, run))
    hidden = run.narrow(hidden) + project(device, weights, "output", merge_heads(attended))

    normed = _rms_norm(config, hidden, weights["mlp_norm"])
    if "router" not in weights:
        return hidden + _mlp(device, weights, normed), cache
    hidden += experts.mixture(config, device, weights, normed, run.live)
    if config.shared_expert_width:
        hidden += _mlp(device, weights, normed, "shared_")
    return hidden, cache


def _mlp(device: Device, weights: Layer, normed: Hidden, kind: str = "") -> Hidden:
    if "gate_up" in weights:
        gate, up = jnp.unstack(project(device, weights, "gate_up", normed), axis=2)
    else:
        gate, up = (project(device, weights, kind + name, normed) for name in ("gate", "up"))
    return project(device, weights, kind + "down", jax.nn.silu(gate) * up)


def separate(config: ModelConfig, weights: Layer) -> Layer:
    """Split a checkpoint's joined projections, which hold all queries, then keys, then values."""
    rest, queries = dict(weights), config.heads * config.head_size
    for factor in ("", SCALE, "/up", "/down"):
        if (joined := rest.pop("joined_projections" + factor, None)) is not None:
            cuts = [queries, (len(joined) + queries) // 2]
            parts = [joined] * 3 if factor == "/down" else jnp.split(joined, cuts)
            rest |= {name + factor: part for name, part in zip(_PROJECTIONS, parts, strict=True)}
    return rest


def fuse(config: ModelConfig, weights: Layer) -> Layer:
    """Concatenate the projections that share an input, along axes that are never sharded."""
    kv_heads = len(weights["key"]) // config.head_size

    def by_group(parts: list[Array]) -> Array:
        return jnp.concatenate([of.reshape(kv_heads, -1, of.shape[-1]) for of in parts], axis=1)

    fused = _joined(weights, _PROJECTIONS, "query_key_value", by_group)
    return _joined(fused, ("gate", "up"), "gate_up", jnp.stack) if "gate" in fused else fused


def _joined(
    weights: Layer, names: Sequence[str], whole: str, join: Callable[[list[Array]], Array]
) -> Layer:
    """Join matrices by their outputs. Their low-rank factors are joined along the rank."""
    rest = {key: of for key, of in weights.items() if key.partition("/")[0] not in names}
    rest[whole] = join([weights[name] for name in names])
    if names[0] + SCALE in weights:
        rest[whole + SCALE] = join([weights[name + SCALE] for name in names])
    if any(f"{name}/up" in weights for name in names):
        ups = [weights.get(f"{name}/up", weights[name][:, :0]) for name in names]
        downs = [weights.get(f"{name}/down", weights[name][:0]) for name in names]
        cuts = np.cumsum([len(up) for up in ups[:-1]])
        rest[f"{whole}/up"] = join(jnp.split(jax.scipy.linalg.block_diag(*ups), cuts))
        rest[f"{whole}/down"] = jnp.concatenate(downs)
    return rest


def _heads(
    config: ModelConfig, device: Device, weights: Layer, normed: Hidden, run: Pass
) -> list[Heads]:
    size = config.head_size
    if "query_key_value" in weights:
        fused = project(device, weights, "query_key_value", normed)
        parts = jnp.split(fused, [fused.shape[-1] - 2 * size, fused.shape[-1] - size], axis=-1)
        features = [part.reshape(*normed.shape[:2], -1) for part in parts]
        features[0] = run.narrow(features[0])
    else:
        features = [project(device, weights, "query", run.narrow(normed))]
        features += [project(device, weights, name, normed) for name in ("key", "value")]
    if config.qkv_bias:
        biases = [weights[f"{name}_bias"] for name in _PROJECTIONS]
        features = [
            (part + offset).astype(part.dtype)
            for part, offset in zip(features, biases, strict=True)
        ]
    heads = [split_heads(part, size) for part in features]
    if config.qk_norm:
        for at, name in enumerate(("query_norm", "key_norm")):
            heads[at] = _rms_norm(config, heads[at], weights[name])
    return heads


def leave(config: ModelConfig, shared: Layer, hidden: Hidden) -> Hidden:
    return _rms_norm(config, hidden, shared["final_norm"])


def head(
    config: ModelConfig, device: Device, shared: Layer, hidden: Hidden
) -> Float[Array, "batch length vocab"]:
    return project(device, shared, "embedding" if config.tied_head else "head", hidden, jnp.float32)


def _rms_norm(config: ModelConfig, hidden: Array, scale: Float[Array, " features"]) -> Array:
    exact = hidden.astype(jnp.float32)
    exact *= jax.lax.rsqrt(jnp.mean(exact**2, axis=-1, keepdims=True) + config.norm_epsilon)
    return (scale * exact.astype(hidden.dtype)).astype(hidden.dtype)
