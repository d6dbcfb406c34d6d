"""Aligning a model, from a config to an adapter that `load` merges."""

from pathlib import Path

from jax.sharding import Mesh

from dlm_jax import hosts, sharding
from dlm_jax.checkpoints import adapters
from dlm_jax.checkpoints.identity import Denoiser, layers_checksum
from dlm_jax.checkpoints.model import base_sums
from dlm_jax.errors import UserError
from dlm_jax.inference.registry import flow_of
from dlm_jax.training import trainer
from dlm_jax.training.adapter_recipe import AdapterRecipe
from dlm_jax.training.denoiser.objective import Corpus
from dlm_jax.training.flow_alignment.config import AlignmentConfig
from dlm_jax.training.flow_alignment.step import Step
from dlm_jax.training.network import stacked
from dlm_jax.training.prompts import PromptSet, ReadPrompts
from dlm_jax.training.trainer import Progress
from dlm_jax.validation import check_fields


class AlignmentRecipe(AdapterRecipe):
    config: AlignmentConfig

    def __init__(self, config: AlignmentConfig, prompt_set: ReadPrompts = PromptSet) -> None:
        check_fields(flow_of(config.flow)[1])
        super().__init__(config)
        bed = config.test_bed
        symbols = bed.vocabulary.symbols if bed else ()
        if list(map(self.described.tokenizer.token_id, symbols)) != list(range(len(symbols))):
            raise UserError("This model was not made for that test-bed. Give a task instead.")
        self.prompts = None if bed else prompt_set(config, self.described)
        files = " ".join(bed.fingerprints().values()) if bed else ""
        self.fingerprint = self.prompts.fingerprint if self.prompts else files or "generated"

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

    def _corpus(self, mesh: Mesh, folder: Path, progress: Progress) -> Corpus:
        if bed := self.config.test_bed:
            return bed.corpus(self.config.batch_size, folder, progress)
        assert self.prompts is not None
        return self._own_responses(self.prompts.reference, mesh, folder, progress, False)
