"""What the trainings of an adapter on a task's prompts have in common."""

import abc
import functools
from pathlib import Path
from typing import Any

from jax.sharding import Mesh

from dlm_jax.checkpoints.model import Model, describe, fingerprints, load, load_as_stored
from dlm_jax.errors import UserError
from dlm_jax.inference.sampler import Sampler
from dlm_jax.storage import Json, digest
from dlm_jax.training import responses
from dlm_jax.training.denoiser.objective import Corpus
from dlm_jax.training.prompts import PromptSet
from dlm_jax.training.trainer import Progress


class AdapterRecipe(abc.ABC):
    prompts: PromptSet | None
    fingerprint: str
    """Of the data."""

    def __init__(self, config: Any) -> None:
        if not config.model:
            raise UserError("This training needs --config.model.")
        if config.adapter:
            raise UserError("Adapters do not stack. Merge that one with `dlm convert --adapter`.")
        self.config, self.described = config, describe(config.model)
        self.model = self.described.config
        if self.model.causal:
            raise UserError(f"{config.model} is a causal model. Give a diffusion model.")
        self._responses: Path | None = None

    @property
    def left_out(self) -> list[str]:
        return self.prompts.left_out if self.prompts else []

    @property
    def shortfalls(self) -> list[str]:
        return self.prompts.shortfalls if self.prompts else []

    def share_responses(self, store: Path, weights: str) -> None:
        """Keep the model's responses where other trainings that need the same ones find them."""
        sampler = self.prompts.reference if self.prompts else None
        method = getattr(self.config, "sampler", None)
        is_seeded = sampler and (sampler.temperature or "noise" in (method or ()))
        settings = sampler and vars(sampler) | {"rule": method}
        content = [weights, self.fingerprint, settings, self.config.seed if is_seeded else None]
        self._responses = store / f"responses-{digest(repr(content))[:12]}"

    def start(self, mesh: Mesh) -> Json:
        """Return the fingerprints of what is read."""
        self._mesh = mesh
        return fingerprints(self._spread(mesh)) | {"data": self.fingerprint}

    @abc.abstractmethod
    def train(self, folder: Path, progress: Progress, mesh: Mesh | None = None) -> Path:
        """Train or resume in `folder`, and return the adapter's folder."""

    def _spread(self, mesh: Mesh) -> Model:
        config = self.config
        return load_as_stored(config.model, config.dtype, mesh, self.described, spread=True)

    def _own_responses(
        self, sampler: Sampler, mesh: Mesh, folder: Path, progress: Progress, only_right: bool
    ) -> Corpus:
        assert self.prompts is not None
        opener = functools.partial(load, self.config.model, self.config.dtype, mesh)
        kept_in, graded_in = self._responses or folder / "responses", folder if only_right else None
        return responses.corpus_of(self.prompts, sampler, opener, kept_in, progress, graded_in)
