"""Laying a checkpoint's weights out for decoding on a mesh. The function computed is the same."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array

from dlm_jax import sharding
from dlm_jax.models import transformer
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.layers import Layer
from dlm_jax.models.network import Network, weight_specs
from dlm_jax.models.quantization import SCALE
from dlm_jax.models.weights import layer_of

_SMALL_LAYER = 2**18  # Below so many weights, copying a layer costs less than compiling each.


def _stacks(network: Network) -> bool:
    size = sum(math.prod(spec.shape) for spec in weight_specs(network.config)["layers"].values())
    return size < _SMALL_LAYER or network.device.stacks_layers(network.config)


def arrange(network: Network, stacked: bool | None = None) -> Network:
    """Stack and fuse the layers as suits the devices.

    `network` must have a tuple of layers under each name. It is emptied, so that no weight is held
    twice.
    """
    config, mesh, stored = network.config, network.mesh, network.weights["layers"]
    stacked = _stacks(network) if stacked is None else stacked
    fused = network.device.fuses_projections
    layers = [layer_of(config, stored, index) for index in range(config.layers)]
    stored.clear()
    if fused or config.joined_projections or config.copies_of_keys(mesh.shape["model"]) > 1:
        for index in range(config.layers):
            layer = layers[index]  # The experts stay as they are, and `jit` would copy them.
            changing = {name: layer.pop(name) for name in list(layer) if "expert" not in name}
            layer |= jax.block_until_ready(arrange_layer(config, mesh, fused, changing))

    def gather(name: str) -> Array | tuple[Array, ...]:
        each = tuple(layer.pop(name) for layer in layers if name in layer)
        return jax.block_until_ready(_stack(mesh, _axes(config)[name], each)) if stacked else each

    arranged = {name: gather(name) for name in list(layers[0] | layers[-1])}
    return dataclasses.replace(network, weights=network.weights | {"layers": arranged})


@jax.jit
def from_stacks(network: Network) -> Network:
    """Like `arrange`, for a network as training holds it. That one is left as it is."""
    config, mesh, weights = network.config, network.mesh, network.weights
    stored = (layer_of(config, weights["layers"], index) for index in range(config.layers))
    layers = [arrange_layer(config, mesh, network.device.fuses_projections, of) for of in stored]

    def gather(name: str) -> Array | tuple[Array, ...]:
        each = tuple(layer[name] for layer in layers if name in layer)
        return _stack(mesh, _axes(config)[name], each) if _stacks(network) else each

    specs = weight_specs(config)["shared"]
    shared = {
        name: sharding.constrained(mesh, specs[name].axes, of)
        for name, of in weights["shared"].items()
    }
    arranged = {name: gather(name) for name in layers[0] | layers[-1]}
    return dataclasses.replace(network, weights={"shared": shared, "layers": arranged})


def abstract(network: Network, stacked: bool | None = None) -> Network:
    """Return the shapes that `arrange` would give, for a network whose weights are only shapes."""
    config, mesh = network.config, network.mesh
    stacked = _stacks(network) if stacked is None else stacked
    fused = network.device.fuses_projections
    first = {name: of[0] for name, of in network.weights["layers"].items()}

    def each(name: str, like: Array) -> jax.ShapeDtypeStruct | tuple[jax.ShapeDtypeStruct, ...]:
        shape = (len(config.layers_with(name)),) * stacked + like.shape
        placement = sharding.partition(mesh, (None,) * stacked + _axes(config)[name], shape)
        array = jax.ShapeDtypeStruct(shape, like.dtype, sharding=placement)
        return array if stacked else (array,) * len(config.layers_with(name))

    layer = arrange_layer.eval_shape(config, mesh, fused, first)
    arranged = {name: each(name, like) for name, like in layer.items()}
    return dataclasses.replace(network, weights=network.weights | {"layers": arranged})


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def arrange_layer(config: ModelConfig, mesh: Mesh, fused: bool, layer: Layer) -> Layer:
    axes, copies = _axes(config), config.copies_of_keys(mesh.shape["model"])
    layer = transformer.separate(config, layer)
    layer = {name: _regroup(config, copies, axes[name], weight) for name, weight in layer.items()}
    layer = transformer.fuse(config, layer) if fused and "query" in layer else layer
    return {name: sharding.constrained(mesh, axes[name], weight) for name, weight in layer.items()}


def _regroup(
    config: ModelConfig, copies: int, axes: tuple[str | None, ...], weight: Array
) -> Array:
    """Repeat each key/value head, and divide its query heads among the copies.

    Uneven groups are padded with zeros: on 8 devices, Dream's 4 groups of 7 become 8 groups of 4.
    """
    for axis, name in enumerate(axes):
        if name in ("heads", "kv_heads") and copies > 1:
            front = jnp.moveaxis(weight, axis, 0)
            group = config.heads // config.kv_heads if name == "heads" else 1
            heads = front.reshape(config.kv_heads, group, -1)
            if name == "heads":
                heads = jnp.pad(heads, ((0, 0), (0, -group % copies), (0, 0)))
            else:
                heads = jnp.repeat(heads, copies, axis=1)
            weight = jnp.moveaxis(heads.reshape(-1, *front.shape[1:]), 0, axis)
    return weight


def _axes(config: ModelConfig) -> dict[str, tuple[str | None, ...]]:
    specs = weight_specs(dataclasses.replace(config, joined_projections=False))["layers"]
    stored = {name: spec.axes for name, spec in specs.items()}
    axes = {**transformer.FUSED_AXES, **stored}
    by_output = {
        name + part: (*of[:-1], None) for name, of in axes.items() for part in ("/up", SCALE)
    }
    return axes | by_output | {f"{name}/down": (None, of[-1]) for name, of in axes.items()}


@functools.partial(jax.jit, static_argnums=(0, 1))
def _stack(mesh: Mesh, axes: tuple[str | None, ...], each: tuple[Array, ...]) -> Array:
    return sharding.constrained(mesh, (None, *axes), jnp.stack(each))
