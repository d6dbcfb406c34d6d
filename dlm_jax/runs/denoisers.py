"""The denoisers of a run: its `model`, and any that it trains from scratch."""

import dataclasses
import functools
import re

from jax.sharding import Mesh

from dlm_jax.checkpoints.adapters import AnyAdapter
from dlm_jax.checkpoints.model import (
    WEIGHTS_OF,
    Description,
    Model,
    describe,
    fingerprint_as_it_is,
    fingerprints,
    load_as_stored,
    with_adapter,
)
from dlm_jax.errors import UserError, require_choice
from dlm_jax.models.config import ModelConfig
from dlm_jax.runs.config import RunConfig
from dlm_jax.storage import Json
from dlm_jax.tasks.registry import get_task
from dlm_jax.training.denoiser.from_scratch import FromScratch
from dlm_jax.training.denoiser.recipe import DenoiserRecipe
from dlm_jax.training.registry import recipe_for


class Denoisers:
    """Loads each denoiser when it is needed, so that only one is on the devices at a time."""

    def __init__(self, config: RunConfig) -> None:
        self._config = config.with_seeded_trainings()
        self.recipes: dict[str, DenoiserRecipe] = {}
        self.trained: dict[str, str] = {}
        """The folders of the models that the recipes have made."""
        self.fingerprints: Json = {}
        """Of each model that has been `read`."""
        self._subjects: dict[str, FromScratch] = {}
        self._described: dict[str, Description] = {}
        self._unused: Model | None = None
        self._held: tuple[Model, AnyAdapter | None] | None = None

    def role(self, name: str) -> str:
        """The name that a model's fingerprints go by."""
        return {self._config.judge: "judge", self._config.model: "model"}.get(name, name)

    def config_of(self, name: str) -> ModelConfig:
        """Look up the model of a row."""
        if name not in (self._config.model, *self._config.loaded) and "/" not in name:
            require_choice("model of config.models", name, self._config.models)
        return self.describe(name).config

    def describe(self, name: str) -> Description:
        if loaded := self._config.loaded.get(name):
            assert loaded.origin is not None
            return loaded.origin.description
        if name in self._config.models and name not in self.recipes:
            self._prepare(name)
        if name not in self._described:
            own = self._subjects.get(name)
            self._described[name] = described = own.describe() if own else describe(name)
            if name == self._config.model and (most := self._config.max_length):
                if described.config.learned_positions or described.config.position_groups:
                    raise UserError(f"The positions of {name} are learned. Leave out max_length.")
                described.config = dataclasses.replace(described.config, max_length=most)
        return self._described[name]

    def read(self, name: str, mesh: Mesh) -> Model:
        """Load a model for its fingerprints. The next `get` of it uses that copy up."""
        if loaded := self._config.loaded.get(name):
            self.fingerprints[WEIGHTS_OF + self.role(name)] = fingerprint_as_it_is(loaded)
            return loaded
        model = self._as_stored(name, mesh)
        self.fingerprints |= fingerprints(model, self.role(name))
        return model

    def _as_stored(self, name: str, mesh: Mesh) -> Model:
        self.release()
        source, dtype = self.trained.get(name, name), self._config.dtype
        quantize = "" if self.role(name) == "judge" else self._config.quantize
        loaded = load_as_stored(source, dtype, mesh, self.describe(name), quantize=quantize)
        self._unused = dataclasses.replace(loaded, name=name)
        return self._unused

    def get(self, name: str, mesh: Mesh, adapter: AnyAdapter | None = None) -> Model:
        """Return a model that is ready to decode. The caller must have let go of any other."""
        if loaded := self._config.loaded.get(name):
            if adapter:
                raise UserError(
                    "A loaded model takes no adapter. Load it with adapter=..., or name it."
                )
            return loaded
        if self._held and self._held[0].name == name and self._held[1] is adapter:
            return self._held[0]
        is_loaded = self._unused and self._unused.name == name
        model = self._unused if self._unused and is_loaded else self._as_stored(name, mesh)
        self.release()
        self._held = with_adapter(model, adapter).arranged(), adapter
        return self._held[0]

    def release(self) -> None:
        self._unused = self._held = None

    def read_training_data(self) -> None:
        """Hash the files that the run's own models learn from, which also shows that they exist."""
        read = functools.cache(lambda bed: list(bed.fingerprints().values()))
        for name, subject in self._subjects.items():
            self.fingerprints |= {f"training data of {name}": of for of in read(subject.data)[:1]}

    def training_cost(self, name: str) -> Json:
        """Count six operations for each of the layers' weights and each token, with padding."""
        if name not in self.recipes:
            return {}
        plan, subject = self.recipes[name].config, self._subjects[name]
        weights, tokens = subject.layer_weights, plan.steps * plan.batch_size * subject.length
        return {"weights": weights, "training_flops": 6 * weights * tokens}

    def _prepare(self, name: str) -> None:
        run = self._config
        config = {"seed": run.seed, "dtype": run.dtype} | named_training(name, run.models)
        section = str(config.get("train")).removesuffix("_denoiser")
        if isinstance(own := config.get(section), dict) and own.get("data") == "":
            shares_data = bool(run.task) and get_task(run.task).splits_files
            config[section] = own | {"data": run.training_data or run.data * shares_data}
        try:
            recipe = recipe_for(config)
        except UserError as error:
            raise UserError(f"In the training of {name}: {error}") from None
        if not isinstance(recipe, DenoiserRecipe) or not isinstance(recipe.subject, FromScratch):
            raise UserError(f"A run trains only new models. Make {name} with `dlm train`.")
        self.recipes[name], self._subjects[name] = recipe, recipe.subject


def named_training(name: str, section: Json) -> Json:
    """Return a config under `models`, `policies` or `adapters`. Its name must suit a folder."""
    own = section[name]
    if not isinstance(own, dict) or not re.fullmatch(r"\w[\w-]*", name) or name == "shards":
        raise UserError(f"Give {name!r} a plain name, and a training config as its value.")
    return own
