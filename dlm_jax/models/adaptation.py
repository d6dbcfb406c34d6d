"""An adapter's changes to a network's weights, either of full rank or of low rank (LoRA)."""

from collections.abc import Collection

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from dlm_jax.models.config import ModelConfig
from dlm_jax.models.layers import Layer
from dlm_jax.models.network import weight_specs
from dlm_jax.models.weights import Weights

Changes = Weights
"""Each weight has an array, stacked by layer: under "whole" at full rank, or under both "down" and
"up" (LoRA's A and B) at low rank."""


def no_change(config: ModelConfig, rank: int, key: PRNGKeyArray) -> Changes:
    """Initialise an adapter that changes nothing yet. A rank of 0 means full rank."""
    shapes = {
        name: (len(config.layers_with(name)), *spec.shape)
        for name, spec in weight_specs(config)["layers"].items()
    }
    if not rank:
        return {"whole": {name: jnp.zeros(shape) for name, shape in shapes.items()}}
    changes: Changes = {"down": {}, "up": {}}
    for at, (name, (layers, *shape)) in enumerate(shapes.items()):
        if len(shape) == 2 and name not in ("group_bias", "router"):  # Experts have three axes.
            drawn = jax.random.normal(jax.random.fold_in(key, at), (layers, rank, shape[1]))
            changes["down"][name] = drawn * shape[1] ** -0.5
            changes["up"][name] = jnp.zeros((layers, shape[0], rank))
    return changes


def parts_of(changes: Changes, name: str, layer: int, expert: int | None = None) -> Layer:
    index = layer if expert is None else (layer, expert)
    return {kind: of[name][index] for kind, of in changes.items() if name in of}


def changed(weight: Float[Array, "*shape"], parts: Layer) -> Float[Array, "*shape"]:
    """Return one weight with its changes, in float32 if it has any. NumPy's arrays work too.

    A "replacement" takes the weight's place. Then "whole", or "up" times "down", is added.
    """
    if not parts:
        return weight
    start = parts.get("replacement", weight).astype("float32")
    if "whole" in parts:
        return start + parts["whole"]
    return start + parts["up"] @ parts["down"] if "up" in parts else start


def beside(layers: Layer, changes: Changes) -> Layer:
    """Put stacked layers and their changes in one dictionary, so that one scan slices both.

    A change is named like "query/up". Factors that are there already are extended along the rank.
    """
    both = dict(layers)
    for kind, by_name in changes.items():
        for name, change in by_name.items():
            key, rank_axis = f"{name}/{kind}", -1 if kind == "up" else -2
            both[key] = jnp.concatenate([both[key], change], rank_axis) if key in both else change
    return both


def merged(layer: Layer, kinds: Collection[str] = ("whole", "up", "down")) -> Layer:
    """Add these kinds of change to the weights, in what `beside` returned."""
    rest = dict(layer)
    for name in [name for name in layer if "/" not in name]:
        parts = {kind: rest.pop(f"{name}/{kind}") for kind in kinds if f"{name}/{kind}" in layer}
        rest[name] = changed(layer[name], parts)
    return rest
