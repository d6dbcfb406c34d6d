"""Post-training, from a config to a LoRA in PEFT's format."""

import dataclasses
import functools
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh

from dlm_jax import hosts, sharding
from dlm_jax.checkpoints import peft
from dlm_jax.checkpoints.identity import layers_checksum
from dlm_jax.checkpoints.locate import PEFT_CONFIG
from dlm_jax.checkpoints.model import Model, base_sums
from dlm_jax.errors import UserError, notify
from dlm_jax.inference.registry import RUN_SETTINGS, make_sampler
from dlm_jax.inference.results import Generation
from dlm_jax.inference.sampler import LOOP_SETTINGS, Sampler
from dlm_jax.models import adaptation, arrangement
from dlm_jax.models.adaptation import Changes
from dlm_jax.models.config import ModelConfig
from dlm_jax.storage import Json
from dlm_jax.training import responses, trainer
from dlm_jax.training.adapter_recipe import AdapterRecipe
from dlm_jax.training.denoiser.objective import Sequences, abstract_network, trace_lora_update
from dlm_jax.training.network import stacked
from dlm_jax.training.post_training import distill, grpo
from dlm_jax.training.post_training.config import DistillConfig, GRPOConfig, PostTrainingConfig
from dlm_jax.training.prompts import PromptSet, ReadPrompts, TrainingPrompt
from dlm_jax.training.trainer import Objective, Progress


class PostTrainingRecipe(AdapterRecipe):
    config: PostTrainingConfig
    prompts: PromptSet

    def __init__(self, config: PostTrainingConfig, prompt_set: ReadPrompts = PromptSet) -> None:
        super().__init__(config)
        if not config.lora.rank:
            raise UserError(f"{config.train} trains a LoRA. Set lora.rank to 1 or more.")
        if self.described.peft:
            raise UserError("Adapters do not stack. Merge that model with `dlm convert` first.")
        self.prompts = prompt_set(config, self.described)
        self.prompts.require_grading()
        self.fingerprint, self.sampler = self.prompts.fingerprint, self._sampler("sampler")
        self._greedy = dataclasses.replace(self._sampler("validation_sampler"), temperature=0.0)
        if isinstance(config, GRPOConfig):
            if not self.sampler.temperature:
                raise UserError("A group's responses must differ. Set settings.temperature.")
            alone = sharding.make_mesh((1, 1), jax.local_devices())
            like = abstract_network(self.model, alone, "float32")
            grpo.blank_batch(like, config, _blank_row(self.prompts.layout.length))

    def train(self, folder: Path, progress: Progress, mesh: Mesh | None = None) -> Path:
        destination, mesh, config = folder / "model", mesh or self._mesh, self.config
        if hosts.from_leader((destination / PEFT_CONFIG).exists):
            return destination
        if isinstance(config, DistillConfig):  # The model is loaded apart for this, and let go.
            only_right = config.distill.only_right
            corpus = self._own_responses(self.sampler, mesh, folder, progress, only_right)
        loaded = self._spread(mesh)
        usage = self.described.usage.but({"base_layers": layers_checksum(base_sums(loaded))})
        base = dataclasses.replace(loaded, network=stacked(loaded.network))
        if isinstance(config, DistillConfig):
            layout, rng = self.prompts.layout, np.random.default_rng(0)
            objective = Objective(
                losses=functools.partial(distill.losses, base.network, config),
                batch=lambda step, _: distill.batch_of(corpus, config, layout, step),
                validation=distill.views_of(corpus.validation, config.distill, layout, rng),
            )
        else:
            assert isinstance(config, GRPOConfig)
            objective = self._reinforcement(config, base, folder)

        def report(step: int, changes: Changes) -> Json:
            is_due = step % config.validate_every == 0 or step == config.steps
            return objective.report(step, changes) | (
                self._validate(base, changes) if is_due else {}
            )

        draw = functools.partial(config.lora.no_change, self.model, config.seed)
        first = jax.jit(draw, out_shardings=sharding.replicated(mesh))()
        whole = objective._replace(report=report, frozen=(base.network.weights,))
        changes = sharding.to_host(trainer.fit(whole, first, config, mesh, folder, progress))

        def save() -> None:
            usage.save(destination)
            alpha = config.lora.alpha or config.lora.rank
            peft.save(destination, changes, alpha, self.described.family, self.described.base)

        hosts.from_leader(save)
        if isinstance(config, GRPOConfig) and not any(map(np.any, changes["up"].values())):
            notify(
                "This adapter changes nothing, because the responses to each prompt all had the "
                "same reward. Raise settings.temperature, or use prompts of another difficulty."
            )
        return destination

    def _reinforcement(self, config: GRPOConfig, base: Model, folder: Path) -> Objective:
        group, make_batches = config.grpo.group, grpo.batch_maker(base.network, config)
        rounds: list[tuple[float, float]] = []

        def batches(step: int, changes: Changes) -> list[grpo.Update]:
            prompts = [prompt for prompt in self.prompts.in_turn(step) for _ in range(group)]
            results = self._decode(base, changes, prompts, self.sampler, step * len(prompts))
            rewards = self.prompts.scores(prompts, results, folder)
            rounds.append((rewards.mean(), float(np.mean([result.nfe for result in results]))))
            rows = responses.sequences_of(results, self.prompts.layout.length)
            return make_batches(changes, rows, rewards, step)

        def report(step: int, changes: Changes) -> Json:
            reward, calls = np.mean(rounds, axis=0).tolist()
            rounds.clear()
            return {"reward": reward, "nfe": calls}

        losses = functools.partial(grpo.losses, base.network, config)
        return Objective(losses, batches, None, config.grpo.updates, report)

    def _validate(self, base: Model, changes: Changes) -> Json:
        results = self._decode(base, changes, self.prompts.held_out, self._greedy, 0)
        accuracy = float(self.prompts.scores(self.prompts.held_out, results).mean())
        calls = float(np.mean([result.nfe for result in results]))
        return {"validation_accuracy": accuracy, "validation_nfe": calls}

    def _decode(
        self,
        base: Model,
        changes: Changes,
        prompts: list[TrainingPrompt],
        sampler: Sampler,
        first: int,
    ) -> list[Generation]:
        """Samples count from `first`. All requests have one size, so that one program serves."""
        weights = self.config.lora.beside(base.network.weights, changes)
        if self.config.dtype == "float32":  # Nothing is rounded away, and merged calls are quicker.
            with jax.default_matmul_precision("highest"):
                weights = weights | {"layers": jax.jit(adaptation.merged)(weights["layers"])}
        network = arrangement.from_stacks(dataclasses.replace(base.network, weights=weights))
        requests = (self.prompts.request(of, at, True) for at, of in enumerate(prompts, first))
        jobs = [(request._replace(shows_whole_blocks=True), sampler) for request in requests]
        return self.prompts.decode(dataclasses.replace(base, network=network), jobs)

    def _sampler(self, key: str) -> Sampler:
        own = dict(getattr(self.config, key))
        if misplaced := sorted(own.keys() & {*LOOP_SETTINGS, *RUN_SETTINGS}):
            raise UserError(
                f"{key} takes a method's own settings. Move {misplaced[0]} to settings."
            )
        loop = {name: getattr(self.prompts.reference, name) for name in ("length", "block_length")}
        made = make_sampler(own.pop("method", "confidence"), own | loop)
        sampler = self.prompts.sampler(made.rule, flow=made.flow)
        sampler.check_fits(self.model)
        return sampler


def trace_update(
    model: ModelConfig, mesh: Mesh, config: PostTrainingConfig, length: int
) -> jax.stages.Traced:
    """One update, with shapes in place of weights and data."""
    row = _blank_row(length)
    if isinstance(config, GRPOConfig):
        batch = grpo.blank_batch(abstract_network(model, mesh, config.dtype), config, row)
        return trace_lora_update(grpo.losses, model, mesh, config, batch)
    views = distill.Views(
        row._replace(response_start=np.zeros(1, int)), np.ones((1, 2, length), bool)
    )
    return trace_lora_update(distill.losses, model, mesh, config, views)


def _blank_row(length: int) -> Sequences:
    return Sequences(np.zeros((1, length), np.int32), *np.ones((2, 1, length), bool))
