"""Training a policy, from a config to a folder that `load_policy` opens."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import jax
import optax
from jax.sharding import Mesh
from jaxtyping import PyTree
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from dlm_jax import hosts, sharding, storage
from dlm_jax.checkpoints import model as loading
from dlm_jax.checkpoints.adapters import load_adapter
from dlm_jax.checkpoints.identity import Denoiser
from dlm_jax.checkpoints.model import WEIGHTS_OF, Description, Model, describe, fingerprints
from dlm_jax.errors import UserError
from dlm_jax.inference.registry import FindPolicy
from dlm_jax.inference.sampler import Sampler
from dlm_jax.methods.contraction import Contraction
from dlm_jax.policies import store
from dlm_jax.policies.design import Design
from dlm_jax.policies.policy import Policy
from dlm_jax.storage import Json
from dlm_jax.training import trainer
from dlm_jax.training.contraction.objective import Shards, Teacher
from dlm_jax.training.contraction.trajectories import VisitStates
from dlm_jax.training.optimizer import policy_optimizer
from dlm_jax.training.prompts import PromptConfig, PromptSet, ReadPrompts
from dlm_jax.training.rl_policy.rollouts import Reinforcement, Rollouts, rollout_sampler
from dlm_jax.training.trainer import Progress


class PolicyConfig(PromptConfig):
    steps: NonNegativeInt = 0
    """With 0, `epochs` gives the number."""
    epochs: PositiveFloat = 1
    policy: Design = Design()
    features: Literal["confidence", "hidden", "both"] = "confidence"
    """What the policy reads of each position."""
    start: str = ""
    """A policy to begin from."""
    transfer: Literal["", "adapter", "full"] = ""
    """If that one is another model's: train only a new hidden-state input, or everything."""
    store: str = ""
    """A folder for a teacher's states, which several trainings may share."""


class RLConfig(PolicyConfig):
    rl: Reinforcement = Reinforcement()


class _StepSizeDesign(Design):
    network: Literal["transformer", "learn2pd", "pace"] = "pace"
    width: PositiveInt = 64


class StepSizeConfig(RLConfig):
    policy: _StepSizeDesign = _StepSizeDesign()
    flow: Json = {}
    """The flow's settings."""


class _SupervisedDesign(Design):
    log_odds: bool = True
    scope: Literal["response", "block"] = "block"
    clock: Literal["calls", "revealed"] = "revealed"


class SupervisedConfig(PolicyConfig):
    policy: _SupervisedDesign = _SupervisedDesign()
    teacher: Teacher = Teacher()

    @model_validator(mode="before")
    @classmethod
    def _name_the_label(cls, values: Any) -> Any:
        """A stored config holds only the keys that were set, and an old one meant another label."""
        if not isinstance(values, dict) or not isinstance(values.get("teacher", {}), dict):
            return values
        teacher = values.get("teacher", {})
        usual = "final" if teacher.get("states") == "matching" else Teacher().labels
        return values | {"teacher": {"labels": usual} | teacher}


Adapt = Callable[[Description, str], Description]
"""Describes a model with the adapter of a name, or with none if the name is empty."""


def adapted(model: Description, name: str) -> Description:
    return model.with_adapter(load_adapter(name) if name else None)


class PolicyRecipe:
    def __init__(
        self,
        config: PolicyConfig,
        find: FindPolicy,
        prompt_set: ReadPrompts = PromptSet,
        adapt: Adapt = adapted,
    ) -> None:
        self._find, self.described = find, adapt(describe(config.model), config.adapter)
        self.model, self._flow = self.described.config, getattr(config, "flow", {})
        if self.model.causal:
            raise UserError("A causal model leaves a policy no choice. Give a diffusion model.")
        self.prompts = prompts = prompt_set(config, self.described)
        self.fingerprint, self.left_out = prompts.fingerprint, prompts.left_out
        self.shortfalls = prompts.shortfalls
        self.weights: list[str] = []
        """Fingerprints that tell this denoiser's shards from others in the same folder."""
        self.shards: Path | None = None
        """A run sets this, so that its policies share their teachers' states."""
        rows = len(prompts.training) * config.epochs
        if isinstance(config, SupervisedConfig):
            rows *= min(config.teacher.states_per_prompt, prompts.layout.span) / 2
            if config.teacher.states == "student" and not config.start:
                raise UserError("Student states are a policy's own. Name that policy as start.")
        self.config, self._steps = config, config.steps or math.ceil(rows / config.batch_size)
        self.first = self._first_policy()
        if isinstance(config, RLConfig):
            config.rl.check(self.first, prompts)
            rollout_sampler(prompts, self.first, config.rl, self._flow)

    def start(self, mesh: Mesh) -> Json:
        """Load the denoiser, and return the fingerprints of what was read."""
        config = self.config
        loaded = loading.load_as_stored(config.model, config.dtype, mesh)
        read = fingerprints(loaded) | {"data": self.fingerprint}
        if config.adapter:
            loaded = loading.with_adapter(loaded, adapter := load_adapter(config.adapter))
            read["adapter"] = adapter.fingerprint()
        self._denoiser = loaded.arranged()
        self.weights = [read[WEIGHTS_OF + "model"], read.get("adapter", "")] if config.store else []
        return read | ({"start": self.first.fingerprint()} if config.start else {})

    def train(
        self, folder: Path, progress: Progress, load: Callable[[], Model] | None = None
    ) -> Path:
        """Train or resume in `folder`. A run gives a function to `load` its copy of the model."""
        destination = folder / "policy"
        if hosts.from_leader((destination / store.MANIFEST).exists):
            return destination
        model, config = load() if load else self._denoiser, self.config
        mesh, first = model.network.mesh, self._first_policy()
        plan = config.model_copy(update={"steps": self._steps})
        first.check_fits(model.config, model.network)
        policy = dataclasses.replace(first, denoiser=Denoiser.of(model.name, model.network))
        for what in self.left_out:
            progress("left out", 1, 1, what)
        if isinstance(config, SupervisedConfig):
            place = (
                storage.as_path(config.store) if config.store else self.shards or folder / "shards"
            )
            states = Shards(config.teacher, self.prompts, model, policy, place, self.weights)
            objective = states.objective(plan.batch_size, progress)
            measure, best_of = "validation_loss", min
        else:
            assert isinstance(config, RLConfig)
            rollouts = Rollouts(config.rl, self.prompts, model, policy, self._flow, folder)
            objective, measure, best_of = rollouts.objective(plan.steps), "reward", max

        def save(where: Path, parameters: PyTree) -> None:
            own = dataclasses.replace(policy, parameters=parameters)
            hosts.from_leader(lambda: store.save(where, own, self._trained_with()))

        def keep_if_best(log: list[Json], parameters: PyTree) -> None:
            # An entry made on being stopped does not count, or resuming would change the result.
            due = [e for e in log if e["step"] % plan.log_every == 0 or e["step"] == plan.steps]
            if due and best_of(due, key=lambda entry: entry[measure]) is log[-1]:
                save(folder / "best", sharding.to_host(parameters))

        start = sharding.from_host(policy.parameters, sharding.replicated(mesh))
        optimizer = self._optimizer(objective.updates)
        last = trainer.fit(objective, start, plan, mesh, folder, progress, optimizer, keep_if_best)
        if isinstance(config, SupervisedConfig):  # Keep the step with the best validation loss.
            save(destination, store.load_policy(folder / "best").parameters)
        else:
            save(destination, sharding.to_host(last))
        return destination

    def noting_sampler(self) -> Sampler:
        """The sampler that training spends its memory on."""
        if isinstance(self.config, RLConfig):
            return rollout_sampler(self.prompts, self.first, self.config.rl, self._flow)
        return self.prompts.sampler(
            VisitStates(self.first.design, "student", Contraction(self.first))
        )

    def _first_policy(self) -> Policy:
        from dlm_jax.policies import network  # Flax is slow to import.

        config, method = self.config, self.config.train.replace("flow_policy", "flow")
        start = self._find(config.start) if config.start else None
        fields = (start.design if start else config.policy).model_dump()
        # No weight depends on the scope, so it may differ from the start's.
        fields |= config.policy.model_dump(include={"scope"}, exclude_unset=True)
        if method == "learn2pd" and not start:
            fields |= {"network": "learn2pd", "width": self.prompts.layout.block_length}
            fields |= config.policy.model_dump(exclude_unset=True)
        fields["hidden_width"] = 0 if config.features == "confidence" else self.model.width
        design = Design.parse(fields | ({"top": 0} if config.features == "hidden" else {}))
        if design.network == "transformer" and design.width % (2 * design.heads):
            raise UserError(f"policy.width must be a multiple of {2 * design.heads}: twice heads.")
        if design.network == "learn2pd" and (design.hidden_width or design.scope != "block"):
            raise UserError("Learn2PD's network reads one block's confidences and nothing else.")
        if config.transfer == "adapter" and not (start and design.hidden_width):
            raise UserError("An adapter is a new hidden-state input. Set start, and features=both.")
        if start and config.transfer:
            start = start.zero_shot()
        parameters = jax.device_get(network.initialise(design, config.seed))
        if start:
            parameters |= {name: of for name, of in start.parameters.items() if name in parameters}
        action: str = config.rl.action if isinstance(config, RLConfig) else "bernoulli"
        action = "beta" if method == "flow" else action
        policy = Policy(parameters, design, method, action, start.denoiser if start else None)
        policy.check_fits(self.model)
        return policy

    def _optimizer(self, updates: int) -> optax.GradientTransformation:
        update = policy_optimizer(self.config.optimizer, self._steps * updates)
        if self.config.transfer != "adapter":
            return update
        is_trained = {name: name == "hidden" for name in self.first.parameters}
        return optax.partition({True: update, False: optax.set_to_zero()}, is_trained)

    def _trained_with(self) -> Json:
        sampler = self.prompts.reference
        settings = {name: getattr(sampler, name) for name in ("length", "block_length", "cache")}
        stored = self.config.model_dump(mode="json", exclude_unset=True, exclude={"mesh", "store"})
        stored |= {"steps": self._steps, "left_out": self.left_out}
        return stored | {"settings": self.config.settings | settings}
