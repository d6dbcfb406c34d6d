"""Aligning a model, from a config to an adapter that `load` merges."""

import functools
from pathlib import Path

from jax.sharding import Mesh

from dlm_jax import hosts, sharding
from dlm_jax.checkpoints import adapters
from dlm_jax.checkpoints.identity import Denoiser, layers_checksum
from dlm_jax.checkpoints.model import Model, base_sums, describe, fingerprints, load, load_as_stored
from dlm_jax.errors import UserError
from dlm_jax.inference.registry import flow_of
from dlm_jax.storage import Json, digest
from dlm_jax.training import trainer
from dlm_jax.training.denoiser.objective import Corpus
from dlm_jax.training.flow_alignment import responses
from dlm_jax.training.flow_alignment.config import AlignmentConfig
from dlm_jax.training.flow_alignment.step import Step
from dlm_jax.training.network import stacked
from dlm_jax.training.prompts import PromptSet, ReadPrompts
from dlm_jax.training.trainer import Progress
from dlm_jax.validation import check_fields


class AlignmentRecipe:
    def __init__(self, config: AlignmentConfig, prompt_set: ReadPrompts = PromptSet) -> None:
        check_fields(flow_of(config.flow)[1])
        if config.adapter:
            raise UserError("Adapters do not stack. Merge that one with `dlm convert --adapter`.")
        self.config, self._described, bed = config, describe(config.model), config.test_bed
        self.model = self._described.config
        if self.model.causal:
            raise UserError("A causal model has no flow to be aligned for. Give a diffusion model.")
        symbols = bed.vocabulary.symbols if bed else ()
        if list(map(self._described.tokenizer.token_id, symbols)) != list(range(len(symbols))):
            raise UserError("This model was not made for that test-bed. Give a task instead.")
        self.prompts = None if bed else prompt_set(config, self._described)
        files = " ".join(bed.fingerprints().values()) if bed else ""
        self.fingerprint = self.prompts.fingerprint if self.prompts else files or "generated"
        self.left_out = self.prompts.left_out if self.prompts else []
        self.shortfalls = self.prompts.shortfalls if self.prompts else []
        self._responses: Path | None = None

    def share_responses(self, store: Path, weights: str) -> None:
        """Keep the model's responses where other alignments that need the same ones find them."""
        sampler = self.prompts.reference if self.prompts else None
        seed = self.config.seed if sampler and sampler.temperature else None
        settings = sampler and vars(sampler) | {"rule": None}
        self._responses = (
            store / f"responses-{digest(repr([weights, self.fingerprint, settings, seed]))[:12]}"
        )

    def start(self, mesh: Mesh) -> Json:
        """Return the fingerprints of what is read."""
        self._mesh = mesh
        return fingerprints(self._spread(mesh)) | {"data": self.fingerprint}

    def train(self, folder: Path, progress: Progress, mesh: Mesh | None = None) -> Path:
        """Train or resume in `folder`. The model is held either for decoding or for training."""
        destination, mesh, config = folder / "adapter", mesh or self._mesh, self.config
        if hosts.from_leader((destination / adapters.MANIFEST).exists):
            return destination
        corpus = self._corpus(mesh, folder, progress)
        model = self._spread(mesh)
        base_layers = layers_checksum(base_sums(model))
        network = stacked(model.network)
        step = Step(config, network.config, mesh)
        objective = step.objective(network, corpus)
        changes = trainer.fit(objective, step.no_change(), config, mesh, folder, progress)
        changes, denoiser = sharding.to_host(changes), Denoiser.of(config.model, network)
        stored = config.model_dump(mode="json", exclude_unset=True, exclude={"mesh"})
        adapter = adapters.Adapter(changes, config.alignment.rank, denoiser, stored, base_layers)
        hosts.from_leader(lambda: adapter.save(destination))
        return destination

    def _spread(self, mesh: Mesh) -> Model:
        config = self.config
        return load_as_stored(config.model, config.dtype, mesh, self._described, spread=True)

    def _corpus(self, mesh: Mesh, folder: Path, progress: Progress) -> Corpus:
        if bed := self.config.test_bed:
            return bed.corpus(self.config.batch_size, folder, progress)
        assert self.prompts is not None
        opener = functools.partial(load, self.config.model, self.config.dtype, mesh)
        kept_in = self._responses or folder / "responses"
        return responses.corpus_of(self.prompts, opener, kept_in, progress)
