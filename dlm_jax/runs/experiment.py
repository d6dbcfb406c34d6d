"""A run's config, checked and made ready: its stages, its models and their fingerprints."""

from pathlib import Path

from dlm_jax import sharding
from dlm_jax.checkpoints.model import WEIGHTS_OF, Model
from dlm_jax.runs import identity, measurements
from dlm_jax.runs.config import RunConfig
from dlm_jax.runs.denoisers import Denoisers
from dlm_jax.runs.policies_and_adapters import PoliciesAndAdapters
from dlm_jax.runs.stages import stages_of
from dlm_jax.runs.sweep import SweepPoint, points_of
from dlm_jax.storage import Json
from dlm_jax.tasks.code import sandbox
from dlm_jax.tasks.registry import get_task
from dlm_jax.training.recipe import Recipe


class Experiment:
    def __init__(self, values: Json) -> None:
        """Checks all that can be checked before any weight is read."""
        self.config = config = RunConfig.of(values)
        self.mesh = sharding.make_mesh(config.mesh)
        self.denoisers, self.learned = Denoisers(config), PoliciesAndAdapters(config)
        self.points = points_of(config, self.denoisers.config_of)
        self.stages = stages_of(config, self.points, self.denoisers, self.learned)
        self.measurements = [
            measurements.measurement_of(point, config, self.denoisers.describe(point.model))
            for point in self.points
            if not point.decodes
        ]
        self.is_judged = any(get_task(stage.point.task).needs_judge for stage in self.stages)
        if self.is_judged:
            measurements.check_judge(config.judge)
        for stage in self.stages if config.allow_code else ():
            if config.get_task(stage.point.task).runs_code(stage.suite.protocol):
                sandbox.check_can_run()
        first_stages = {id(stage.point): stage for stage in reversed(self.stages)}
        programs = {point: identity.program_of(stage) for point, stage in first_stages.items()}
        self.programs = [programs[id(stage.point)] for stage in self.stages]
        """For each stage, the hash of a user's rule."""
        self.trained_in: dict[tuple[str, str], Path] = {}
        self.data = identity.data_fingerprint(self.stages, [of.tokens for of in self.measurements])

    @property
    def recipes(self) -> dict[tuple[str, str], Recipe]:
        """The run's own trainings in the order to carry them out, by section and name."""
        models = {("models", name): recipe for name, recipe in self.denoisers.recipes.items()}
        return {**models, **self.learned.recipes}

    @property
    def fingerprints(self) -> Json:
        """Of the data, and of the weights that have been read so far."""
        return {"data": self.data} | self.denoisers.fingerprints | self.learned.fingerprints()

    def read_weights(self, trained: bool) -> None:
        """Load each model that the run trains, or each other one, and check the rows against it."""
        if not trained:
            self.denoisers.read_training_data()
        if self.is_judged and not trained:
            self.denoisers.read(self.config.judge, self.mesh)
        for name in dict.fromkeys(point.model for point in self.points):
            if (name in self.denoisers.recipes) == trained:
                model = self.denoisers.read(name, self.mesh)
                for stage in (stage for stage in self.stages if stage.point.model == name):
                    stage.sampler.check_fits(model.config, model.network)
                del model  # Otherwise two would be held while the next is loaded.

    def weights_of(self, point: SweepPoint) -> str:
        """Identifies all the weights of the model that decodes a point."""
        model = self.denoisers.fingerprints[WEIGHTS_OF + self.denoisers.role(point.model)]
        adapter = point.learned.get("adapter")
        return str(model + (self.learned.fingerprints()[f"adapter {adapter}"] if adapter else ""))

    def model(self, point: SweepPoint) -> Model:
        adapter = self.learned.adapter(point.learned.get("adapter", ""))
        return self.denoisers.get(point.model, self.mesh, adapter)
