"""What every kind of training provides, so that runs, plans and rehearsals treat them alike."""

from pathlib import Path
from typing import Any, Protocol

from jax.sharding import Mesh

from dlm_jax.models.config import ModelConfig
from dlm_jax.storage import Json
from dlm_jax.training.prompts import PromptSet
from dlm_jax.training.trainer import Progress


class Recipe(Protocol):
    """Making one checks the config and reads the data, but no weight of the denoiser."""

    @property
    def config(self) -> Any: ...

    @property
    def model(self) -> ModelConfig: ...

    @property
    def prompts(self) -> PromptSet | None:
        """The prompts that it decodes, if it decodes any."""

    def start(self, mesh: Mesh) -> Json:
        """Make or load the first weights, and return the fingerprints of all that was read."""

    def train(self, folder: Path, progress: Progress) -> Path:
        """Train or resume in `folder`, and return the folder of the result."""
