"""What a family provides: a reading of config.json, and a table of tensor names."""

import dataclasses
import itertools
from collections.abc import Collection
from typing import Any, NamedTuple

from jaxtyping import Array

from dlm_jax.models.config import ModelConfig
from dlm_jax.models.network import weight_specs
from dlm_jax.models.weights import Weights


class Place(NamedTuple):
    """Where a checkpoint's tensor goes in our weights. `layer` is None outside the layers."""

    group: str
    name: str
    layer: int | None
    """It counts only the layers that have a weight of this name."""
    shape: tuple[int, ...]
    expert: int | None = None
    """Checkpoints store each expert apart, and our weights hold all of a layer's in one array."""

    @property
    def label(self) -> str:
        return f"{self.name}/{self.layer}" + ("" if self.expert is None else f"/{self.expert}")

    def weight_in(self, weights: Weights) -> Array:
        held = weights[self.group][self.name]
        weight: Array = held if self.layer is None else held[self.layer]
        return weight if self.expert is None else weight[self.expert]


class Family(NamedTuple):
    config: ModelConfig
    names: dict[str, str]
    """Our name to theirs, with {} for the layer's number and a second {} for the expert's."""
    sampler: Any = ""
    """The default of `Usage.sampler`."""
    thinking: bool | None = None
    """The chat template's `enable_thinking`, if the model's authors set it."""

    def places(self) -> dict[str, Place]:
        config, specs = self.config, weight_specs(self.config)
        places = {
            self.names[name]: Place("shared", name, None, spec.shape)
            for name, spec in specs["shared"].items()
        }
        for name, spec in specs["layers"].items():
            by_expert = self.names[name].count("{}") == 2
            experts = range(config.experts) if by_expert else [None]
            for (at, layer), expert in itertools.product(
                enumerate(config.layers_with(name)), experts
            ):
                place = Place("layers", name, at, spec.shape[by_expert:], expert)
                places[self.names[name].format(layer, expert)] = place
        if config.architecture == "modernbert":
            del places[self.names["attention_norm"].format(0)]
        return places

    def given(self, tensor_names: Collection[str]) -> "Family":
        """A tied checkpoint may store either matrix, or both. With both, assume no copy."""
        if self.names["head"] not in tensor_names:
            return self
        if self.config.tied_head and self.names["embedding"] not in tensor_names:
            return self._replace(names=self.names | {"embedding": self.names["head"]})
        return self.but(tied_head=False)

    def but(self, **changes: object) -> "Family":
        """The same family, with some fields of its config changed."""
        return self._replace(config=dataclasses.replace(self.config, **changes))  # type: ignore[arg-type]


def prefixed(prefix: str, **names: str) -> dict[str, str]:
    return {ours: f"{prefix}{theirs}.weight" for ours, theirs in names.items()}


def mlp_names(prefix: str, kind: str = "") -> dict[str, str]:
    """The three matrices of an MLP. `kind` begins our names for them, as in "expert_gate"."""
    return prefixed(prefix, **{kind + name: f"{name}_proj" for name in ("gate", "up", "down")})
