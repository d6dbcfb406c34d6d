"""Training a denoiser, from a config to a model that `load` opens."""

import dataclasses
import functools
from pathlib import Path

import jax
from jax.sharding import Mesh

from dlm_jax import hosts, sharding
from dlm_jax.checkpoints.locate import PEFT_CONFIG
from dlm_jax.models import devices
from dlm_jax.storage import Json
from dlm_jax.training import trainer
from dlm_jax.training.denoiser.fine_tuning import FineTuning
from dlm_jax.training.denoiser.from_scratch import FromScratch
from dlm_jax.training.denoiser.objective import DenoiserConfig, objective
from dlm_jax.training.trainer import Progress

_LAST_FILES = ("config.json", PEFT_CONFIG)  # Either marks a result as complete.


class DenoiserRecipe:
    prompts = None

    def __init__(self, config: DenoiserConfig, subject: FineTuning | FromScratch) -> None:
        """The `subject` gives the first weights and the data, and saves the result."""
        self.config, self.subject, self.model = config, subject, subject.model

    def start(self, mesh: Mesh) -> Json:
        """Make or load the first weights, and return the fingerprints of what was read."""
        self._network, fingerprints = self.subject.start(mesh, self.config.seed)
        return fingerprints

    def train(self, folder: Path, progress: Progress) -> Path:
        """Train or resume in `folder`. Returns the folder of the finished model."""
        network, config = self._network, self.config
        del self._network  # A run may train many models, and must not keep them all.
        destination, mesh = folder / "model", network.mesh
        if hosts.from_leader(lambda: any((destination / name).exists() for name in _LAST_FILES)):
            return destination
        device = devices.choose(mesh, network.config, config.dtype)
        network = dataclasses.replace(network, device=device)

        goal = objective(network, config, self.subject.corpus(config.batch_size, folder, progress))
        if config.low_rank.rank:
            assert isinstance(self.subject, FineTuning)
            draw = functools.partial(config.low_rank.no_change, network.config, config.seed)
            first = jax.jit(draw, out_shardings=sharding.replicated(mesh))()
            changes = trainer.fit(goal, first, config, mesh, folder, progress)
            self.subject.save_changes(destination, network, changes)
            return destination
        weights = trainer.fit(goal, network.weights, config, mesh, folder, progress)
        self.subject.save(destination, dataclasses.replace(network, weights=weights))
        return destination
