"""Adapters, ours and PEFT's: reading them, and applying them to a model's weights.

In one of our folders, adapter.json names the model, and adapter.safetensors holds the changes.
"""

import collections
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dlm_jax import sharding, storage
from dlm_jax.checkpoints import arrays, identity
from dlm_jax.checkpoints.families import Family
from dlm_jax.checkpoints.identity import Denoiser, TensorSums
from dlm_jax.checkpoints.locate import SHIPPED as SHIPPED_MODELS
from dlm_jax.checkpoints.locate import find_peft_adapter, locate_trained
from dlm_jax.checkpoints.peft import PeftAdapter
from dlm_jax.checkpoints.tensors import Stream
from dlm_jax.checkpoints.usage import Usage
from dlm_jax.errors import UserError
from dlm_jax.models import adaptation
from dlm_jax.models.adaptation import Changes
from dlm_jax.models.layers import Layer
from dlm_jax.models.network import Network
from dlm_jax.models.quantization import SCALE
from dlm_jax.storage import Json

FORMAT_VERSION = 1
SHIPPED = SHIPPED_MODELS / "adapters"
MANIFEST, _WEIGHTS = "adapter.json", "adapter.safetensors"


class Adapter(NamedTuple):
    """An adapter that `dlm train` made. Unlike PEFT's, it knows the weights that it belongs to."""

    changes: Changes
    rank: int
    denoiser: Denoiser
    trained_with: Json
    layers_checksum: str = ""
    """This identifies the layers that were adapted. The oldest adapters lack it."""

    def changes_to(self, family: Family) -> dict[str, Layer]:
        """For each tensor that the adapter changes, return what `adaptation.changed` takes."""
        no_change = functools.partial(adaptation.no_change, family.config, self.rank)
        expected = jax.eval_shape(no_change, jax.random.key(0))
        has_shapes = jax.tree.map(np.shape, self.changes) == jax.tree.map(np.shape, expected)
        if not has_shapes or not self.denoiser.is_same(family.config):
            raise self._misfit()
        each = {
            key: adaptation.parts_of(self.changes, place.name, place.layer, place.expert)
            for key, place in family.places().items()
            if place.layer is not None
        }
        return {key: parts for key, parts in each.items() if parts}

    def usage_over(self, base: Usage) -> Usage:
        return base.but({"flow": self.trained_with.get("flow", {})})

    def check_weights(self, checksum: str, sums: identity.Sums) -> None:
        """Refuse any model but the adapter's own. `checksum` is that of a `Denoiser`."""
        has_layers = self.layers_checksum in ("", identity.layers_checksum(sums))
        if checksum != self.denoiser.checksum or not has_layers:
            raise self._misfit()

    def fingerprint(self) -> str:
        return storage.digest(*(np.asarray(of).tobytes() for of in jax.tree.leaves(self.changes)))

    def save(self, folder: Path) -> None:
        """On several hosts, call this on the leader only."""
        arrays.write(folder / _WEIGHTS, self.changes)
        manifest = {"format_version": FORMAT_VERSION} | self._asdict()
        del manifest["changes"]
        manifest["denoiser"] = self.denoiser._asdict()
        storage.write_json(folder / MANIFEST, manifest)  # Written last, it marks completion.

    def _misfit(self) -> UserError:
        return UserError(
            f"This adapter was trained on {self.denoiser.name}, and this is another model. "
            "Use it with that one, or align this one with `dlm train`."
        )


AnyAdapter = Adapter | PeftAdapter


def load_adapter(source: storage.PathLike) -> AnyAdapter:
    if peft_folder := find_peft_adapter(source):
        return PeftAdapter(peft_folder)
    folder = locate_trained("adapter", source, SHIPPED)
    manifest = storage.read_versioned(folder / MANIFEST, FORMAT_VERSION)
    try:
        described = manifest["rank"], Denoiser(**manifest["denoiser"]), manifest["trained_with"]
    except (KeyError, TypeError):
        raise UserError(f"{folder / MANIFEST} is damaged. Copy the adapter again.") from None
    return Adapter(arrays.read(folder / _WEIGHTS), *described, manifest.get("layers_checksum", ""))


def apply_on_devices(changes: Mapping[str, Layer], family: Family, network: Network) -> None:
    """Change a network that is not yet arranged. It works in place, so no weight is held twice.

    bfloat16 and int8 would round most of a small change away. So there a layer's low-rank factors
    are kept beside their matrix, and any other weight that changes is held in float32.
    """
    would_round = network.dtype != "float32" or network.quantize
    places, everywhere = family.places(), sharding.replicated(network.mesh)
    factors: dict[str, dict[int, Layer]] = collections.defaultdict(dict)
    for key, parts in changes.items():
        group, name, layer, _, expert = places[key]
        is_plain_matrix = layer is not None and expert is None and name != "router"
        if would_round and is_plain_matrix and parts.keys() == {"up", "down"}:
            factors[name][layer or 0] = parts
            continue
        held = network.weights[group]
        weight = held[name] if layer is None else held[name][layer]
        scale = held.get(name + SCALE)
        scale = scale if scale is None or layer is None else scale[layer]
        with jax.default_matmul_precision("highest"):
            change = jax.jit(_changed, donate_argnums=0, out_shardings=weight.sharding)
            placed = sharding.from_host(parts, everywhere)
            weight = change(weight.astype("float32"), placed, expert, scale)
        if name == "embedding":  # Its rows are rounded anyway, as the first hidden states.
            weight = weight.astype(network.dtype)
        held[name] = (
            weight if layer is None else (*held[name][:layer], weight, *held[name][layer + 1 :])
        )
    for name, by_layer in factors.items():
        _keep_beside(name, by_layer, network)


def _keep_beside(name: str, by_layer: Mapping[int, Layer], network: Network) -> None:
    """Zeros fill every layer's factors up to one rank, so that the layers can be stacked."""
    layers, everywhere = network.weights["layers"], sharding.replicated(network.mesh)
    rank = max(len(parts["down"]) for parts in by_layer.values())
    outputs, inputs = layers[name][0].shape
    up = np.zeros((len(layers[name]), outputs, rank), network.dtype)
    down = np.zeros((len(layers[name]), rank, inputs), network.dtype)
    for layer, parts in by_layer.items():
        own = len(parts["down"])
        up[layer, :, :own], down[layer, :own] = parts["up"], parts["down"]
    keys = f"{name}/up", f"{name}/down"
    earlier = {key: jnp.stack(layers[key]) for key in keys if key in layers}
    added = sharding.from_host({"up": {name: up}, "down": {name: down}}, everywhere)
    layers |= {key: tuple(of) for key, of in adaptation.beside(earlier, added).items()}


def _changed(
    weight: jax.Array, parts: Layer, expert: jax.Array | None, scale: jax.Array | None = None
) -> jax.Array:
    if scale is not None:
        return _changed(weight * scale, parts, expert) / scale
    if expert is None:
        return adaptation.changed(weight, parts)
    return weight.at[expert].set(adaptation.changed(weight[expert], parts))


def merge_on_host(adapter: AnyAdapter, family: Family, tensors: Stream) -> Stream:
    """Change a checkpoint's tensors as they stream past. A wrong model is refused at the end."""
    changes, places, sample, sums = adapter.changes_to(family), family.places(), {}, {}
    for key, tensor in tensors:
        if (place := places.get(key)) and place.layer is not None:
            sums[place] = TensorSums.of(tensor)
        elif place and place.name in ("final_norm", "embedding"):
            rows = identity.SAMPLED_ROWS if place.name == "embedding" else None
            sample[place.name] = tensor[:rows].copy()
        yield key, np.asarray(adaptation.changed(tensor, changes.get(key, {})))  # type: ignore[arg-type]
    adapter.check_weights(identity.checksum(**sample), sums)
