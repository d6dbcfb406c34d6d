"""ModernBERT (Warner et al. 2024): a pretrained denoiser that fits a laptop."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dlm_jax.models.cache import Cache, Index
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.devices import Device
from dlm_jax.models.layers import Hidden, Layer, Pass, merge_heads, project, split_heads
from dlm_jax.models.metadata import Metadata
from dlm_jax.models.weights import Specs, bias, matrix, norm_scale


def specs(config: ModelConfig) -> Specs:
    """Only the vocabulary is sharded. The fused projections are small, and do not split by head."""
    width, mlp, vocab = config.width, config.mlp_width, config.vocab_size
    whole = (None, None)
    shared = {
        "embedding": matrix(vocab, width, ("vocab", None)),
        "embedding_norm": norm_scale(width),
        "final_norm": norm_scale(width),
        "head_dense": matrix(width, width, whole),
        "head_norm": norm_scale(width),
        "head_bias": bias(vocab, "vocab"),
    }
    if not config.tied_head:
        shared["head"] = matrix(vocab, width, ("vocab", None))
    layers = {
        "attention_norm": norm_scale(width),
        "query_key_value": matrix(3 * width, width, whole),
        "output": matrix(width, width, whole),
        "mlp_norm": norm_scale(width),
        "gate_up": matrix(2 * mlp, width, whole),
        "down": matrix(width, mlp, whole),
    }
    return {"shared": shared, "layers": layers}


def enter(config: ModelConfig, shared: Layer, embeddings: Hidden, metadata: Metadata) -> Hidden:
    return _layer_norm(config, embeddings, shared["embedding_norm"])


def layer(
    config: ModelConfig, device: Device, weights: Layer, index: Index, hidden: Hidden, run: Pass
) -> tuple[Hidden, Cache | None]:
    # The embeddings are already normed, so the first layer has no norm of its own.
    normed = jnp.where(index == 0, hidden, _layer_norm(config, hidden, weights["attention_norm"]))
    projected = project(device, weights, "query_key_value", normed)
    queries, keys, values = jnp.split(projected, 3, axis=-1)
    heads = (split_heads(part, config.head_size) for part in (run.narrow(queries), keys, values))
    attended, cache = run.attend(*heads)
    hidden = run.narrow(hidden) + project(device, weights, "output", merge_heads(attended))
    normed = _layer_norm(config, hidden, weights["mlp_norm"])
    gate, up = jnp.split(project(device, weights, "gate_up", normed), 2, axis=-1)
    return hidden + project(
        device, weights, "down", jax.nn.gelu(gate, approximate=False) * up
    ), cache


def leave(config: ModelConfig, shared: Layer, hidden: Hidden) -> Hidden:
    return _layer_norm(config, hidden, shared["final_norm"])


def head(
    config: ModelConfig, device: Device, shared: Layer, hidden: Hidden
) -> Float[Array, "batch length vocab"]:
    dense = jax.nn.gelu(project(device, shared, "head_dense", hidden), approximate=False)
    normed = _layer_norm(config, dense, shared["head_norm"])
    table = "embedding" if config.tied_head else "head"
    return project(device, shared, table, normed, jnp.float32) + shared["head_bias"]


def _layer_norm(config: ModelConfig, hidden: Hidden, scale: Float[Array, " width"]) -> Hidden:
    exact = hidden.astype(jnp.float32)
    variance = exact.var(-1, keepdims=True)
    standard = jax.nn.standardize(exact, variance=variance, epsilon=config.norm_epsilon)
    return (standard * scale).astype(hidden.dtype)
