"""The denoisers of a run: its `model`, and any that it trains from scratch."""

import dataclasses
import functools
import re
from collections.abc import Iterable
from pathlib import Path

from jax.sharding import Mesh

from dlm_jax import hosts, storage
from dlm_jax.checkpoints.adapters import AnyAdapter
from dlm_jax.checkpoints.model import Description, Model, describe, load_as_stored, with_adapter
from dlm_jax.errors import UserError, require_choice
from dlm_jax.runs.config import RunConfig
from dlm_jax.storage import Json
from dlm_jax.tasks.registry import get_task
from dlm_jax.training.denoiser.from_scratch import FromScratch
from dlm_jax.training.denoiser.recipe import DenoiserRecipe
from dlm_jax.training.registry import recipe_for
from dlm_jax.training.trainer import Progress


class Denoisers:
    """Loads each denoiser when it is needed, so that only one is on the devices at a time."""

    def __init__(self, config: RunConfig, names: Iterable[str]) -> None:
        self._config = config = config.with_seeded_trainings()
        self.recipes: dict[str, DenoiserRecipe] = {}
        self._subjects: dict[str, FromScratch] = {}
        self._trained: dict[str, str] = {}
        self._described: dict[str, Description] = {}
        self._unused: Model | None = None
        self._held: tuple[Model, AnyAdapter | None] | None = None
        for name in dict.fromkeys(names):
            if name != config.model and "/" not in name:  # A hub id or a folder needs no entry.
                require_choice("model of config.models", name, config.models)
            if name in config.models:
                self._prepare(name)

    def describe(self, name: str) -> Description:
        if name not in self._described:
            own = self._subjects.get(name)
            self._described[name] = described = own.describe() if own else describe(name)
            if name == self._config.model and (most := self._config.max_length):
                if described.config.learned_positions or described.config.position_groups:
                    raise UserError(f"The positions of {name} are learned. Leave out max_length.")
                described.config = dataclasses.replace(described.config, max_length=most)
        return self._described[name]

    def as_stored(self, name: str, mesh: Mesh) -> Model:
        """Load a model without arranging its weights. The next `get` of it uses that copy up."""
        self.release()
        source, dtype = self._trained.get(name, name), self._config.dtype
        loaded = load_as_stored(source, dtype, mesh, self.describe(name))
        self._unused = dataclasses.replace(loaded, name=name)
        return self._unused

    def get(self, name: str, mesh: Mesh, adapter: AnyAdapter | None = None) -> Model:
        """Return a model that is ready to decode. The caller must have let go of any other."""
        if self._held and self._held[0].name == name and self._held[1] is adapter:
            return self._held[0]
        is_loaded = self._unused and self._unused.name == name
        model = self._unused if self._unused and is_loaded else self.as_stored(name, mesh)
        self.release()
        self._held = with_adapter(model, adapter).arranged(), adapter
        return self._held[0]

    def release(self) -> None:
        self._unused = self._held = None

    def fingerprints(self) -> Json:
        """The config says how the run's own models are made, so only their data need one."""
        beds = {name: subject.data for name, subject in self._subjects.items()}
        read = functools.cache(lambda bed: list(bed.fingerprints().values()))
        return {f"training data of {name}": read(bed)[0] for name, bed in beds.items() if read(bed)}

    def training_cost(self, name: str) -> Json:
        """Count six operations for each of the layers' weights and each token, with padding."""
        if name not in self.recipes:
            return {}
        plan, subject = self.recipes[name].config, self._subjects[name]
        weights, tokens = subject.layer_weights, plan.steps * plan.batch_size * subject.length
        return {"weights": weights, "training_flops": 6 * weights * tokens}

    def train(self, mesh: Mesh, folder: Path, progress: Progress) -> None:
        for name, recipe in self.recipes.items():
            recipe.start(mesh)
            place = training_place(folder / "models" / name, progress)
            self._trained[name] = str(recipe.train(*place))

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


def training_place(folder: Path, progress: Progress) -> tuple[Path, Progress]:
    hosts.from_leader(functools.partial(storage.make_folder, folder))
    return folder, lambda stage, *rest: progress(f"{folder.name}: {stage}", *rest)
