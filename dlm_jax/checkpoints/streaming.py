"""Moves a checkpoint's tensors to the devices one at a time, so that none is held twice."""

import collections
import functools

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding
from jaxtyping import Array

from dlm_jax import sharding
from dlm_jax.checkpoints.families import Family
from dlm_jax.checkpoints.identity import Sums, TensorSums
from dlm_jax.checkpoints.tensors import Tensors
from dlm_jax.models.network import weight_specs
from dlm_jax.models.quantization import SCALE, is_quantized, quantized, scale_spec
from dlm_jax.models.weights import Weights, dtype_of, placement


def stream_weights(
    tensors: Tensors, family: Family, mesh: Mesh, dtype: str, spread: bool, quantizes: bool
) -> tuple[Weights, Sums | None]:
    """Quantising loses the values that identify a model, so then their sums are returned too."""
    config, places, specs = family.config, family.places(), weight_specs(family.config)

    @functools.cache
    def placed(group: str, name: str, is_one_expert: bool = False) -> NamedSharding:
        """Each device reads a slice of every expert, and a layer's are then dealt out whole."""
        shape, axes, _ = specs[group][name]
        own = sharding.partition(mesh, axes[is_one_expert:], shape[is_one_expert:])
        return sharding.spread(own, shape[is_one_expert:]) if spread else own

    shardings = {
        key: placed(of.group, of.name, of.expert is not None) for key, of in places.items()
    }
    weights: Weights = {"shared": {}, "layers": {}}
    by_layer = collections.defaultdict[str, dict[int, Array]](dict)
    experts = collections.defaultdict[tuple[str, int | None], dict[int, Array]](dict)
    sums = {}
    for key, tensor in tensors.on_devices(shardings):
        group, name, layer, _, expert = places[key]
        tensor = tensor.astype(dtype_of(name, dtype))
        if quantizes:
            sums[places[key]] = TensorSums.of(tensor)
        if expert is not None:
            experts[name, layer][expert] = tensor
            if len(experts[name, layer]) < config.experts:
                continue
            each = [of for _, of in sorted(experts.pop((name, layer)).items())]
            tensor = jax.jit(jnp.stack, out_shardings=placed(group, name))(each)
        parts = {name: tensor}
        if quantizes and is_quantized(name, spec := specs[group][name]):
            both = placed(group, name), placement(mesh, scale_spec(spec), stacked=False)
            parts[name], parts[name + SCALE] = jax.jit(quantized, out_shardings=both)(tensor)
        for own_name, part in jax.block_until_ready(parts).items():
            if layer is None:
                weights["shared"][own_name] = part
            else:
                by_layer[own_name][layer] = part

    def of_layer(name: str, layer: int) -> Array:
        if layer in by_layer[name]:
            return by_layer[name][layer]
        # ModernBERT's first layer has no attention norm.
        return jnp.zeros(specs["layers"][name].shape, dtype, device=placed("layers", name))

    for name in [*specs["layers"], *by_layer]:
        count = len(config.layers_with(name))
        weights["layers"][name] = tuple(of_layer(name, layer) for layer in range(count))
    return weights, sums or None
