"""A mixture of experts that drops no token, and computes only the experts that were chosen."""

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jaxtyping import Array, Bool, Float, Int

from dlm_jax import sharding
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.devices.base import Device, Matrices, count_of
from dlm_jax.models.layers import Hidden, Layer
from dlm_jax.models.quantization import Matrix
from dlm_jax.models.weights import WeightSpec, bias, matrix, normal

_NAMES = ("expert_gate", "expert_up", "expert_down")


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
        return chosen, shares / shares.sum(
            -1, keepdims=True
        ) if config.normalizes_router else shares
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
    device: Device,
    weights: Layer,
    hidden: Hidden,
    live: Bool[Array, "batch length"],
) -> Hidden:
    """Each device applies its own experts to its data shard's tokens, and all are then summed."""
    layouts, mesh = specs(config, 1.0), device.mesh
    splits = [sharding.partition(mesh, layouts[of].axes, layouts[of].shape).spec for of in _NAMES]
    rows = PartitionSpec(*sharding.partition(mesh, ("batch",), hidden.shape).spec)

    def on_device(hidden: Hidden, live: Array, router: Layer, matrices: Matrices) -> Hidden:
        chosen, shares = route(config, router, hidden)
        count = count_of(matrices)
        own = chosen - (jax.lax.axis_index("model") * count if splits[0][0] else 0)
        # Padding, and the tokens for other devices' experts, go to an expert that does not exist.
        own = jnp.where(live[..., None] & (own >= 0) & (own < count), own, count)
        flat = hidden.reshape(-1, config.width), own.reshape(-1, config.experts_per_token)
        outputs = device.experts(*flat, matrices, own.size // config.experts)
        outputs = jnp.where((own < count)[..., None], outputs.reshape(*own.shape, -1), 0)
        mixed = (outputs * shares[..., None]).sum(-2)
        return jnp.asarray(jax.lax.psum(mixed, "model") if any(splits[0]) else mixed, hidden.dtype)

    router = {name: weights[name] for name in layouts if name not in _NAMES}
    matrices = tuple(Matrix.of(weights, name) for name in _NAMES)
    of_matrices = tuple(
        Matrix(split, None if matrix.scale is None else PartitionSpec(*split[:-1]))  # type: ignore[arg-type]
        for split, matrix in zip(splits, matrices, strict=True)
    )
    in_specs = rows, rows, PartitionSpec(), of_matrices
    mapped = jax.shard_map(on_device, mesh=mesh, in_specs=in_specs, out_specs=rows, check_vma=False)
    mixed: Hidden = mapped(hidden, live, router, matrices)
    return mixed
