"""The `contraction` and `learn2pd` objectives: states collected in shards, then streamed."""

import dataclasses
import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, PyTree
from pydantic import PositiveFloat, PositiveInt, model_validator

from dlm_jax import hosts, storage
from dlm_jax.checkpoints import arrays
from dlm_jax.checkpoints.model import Model
from dlm_jax.errors import UserError
from dlm_jax.inference.sampler import Sampler
from dlm_jax.methods.contraction import Contraction
from dlm_jax.policies.design import Design, Inputs
from dlm_jax.policies.policy import Policy
from dlm_jax.training.contraction import trajectories
from dlm_jax.training.prompts import PromptSet, TrainingPrompt, in_shards, picked, stacked
from dlm_jax.training.trainer import Objective, Progress
from dlm_jax.validation import Probability, Section

RESIDENT_BYTES = 2**31
"""The most bytes of shards that are in memory at one time."""
_MOST_VALIDATION_STATES = 1024


class Teacher(Section):
    """The section `teacher` of a config."""

    labels: Literal["contraction", "stable", "final"] = "stable"
    states: Literal["contracted", "reference", "student", "matching"] = "contracted"
    states_per_prompt: PositiveInt = 64
    student_theta: Probability = 0.8
    """The threshold at which the student decodes, for student states."""
    padding_share: Probability = 0.1
    """The share that is kept of the states that hold only end padding."""
    hidden_dropout: Probability = 0.2
    """The share of the rows that train without their hidden states."""
    negative_weight: PositiveFloat = 1.0
    """The weight of a negative label in the loss, which divides the odds of every score."""
    shard_prompts: PositiveInt = 32
    """The prompts whose states are saved in one file."""

    @model_validator(mode="after")
    def _labels_fit_states(self) -> Self:
        if self.states == "matching" and self.labels != "final":
            raise UserError("Matching states leave the reference, so only final labels fit them.")
        return self


class States(NamedTuple):
    inputs: Inputs
    candidates: Bool[Array | np.ndarray, "rows columns"]
    labels: Bool[Array | np.ndarray, "rows columns"]
    weight: Float[Array | np.ndarray, " rows"]
    """Makes the mean over rows a mean over labelled positions."""


def losses(
    policy: Policy, parameters: PyTree, states: States, negative_weight: float = 1.0
) -> Float[Array, " rows"]:
    logits = dataclasses.replace(policy, parameters=parameters)(states.inputs)
    each = optax.sigmoid_binary_cross_entropy(logits, states.labels)
    each *= jnp.where(states.labels, 1, negative_weight)
    return jnp.where(states.candidates, each, 0).sum(-1) * states.weight


class Shards:
    """Shards are named after all that decides them, so trainings that agree can share a folder."""

    def __init__(
        self,
        teacher: Teacher,
        prompt_set: PromptSet,
        model: Model,
        policy: Policy,
        store: Path,
        weights: list[str],
    ) -> None:
        """`weights` holds fingerprints that tell this denoiser from others in the `store`."""
        self._teacher, self._prompt_set = teacher, prompt_set
        self._model, self._policy = model, policy
        # Only what changes the features is kept, so that policies of other sizes share them.
        kept = policy.design.model_dump(include={"hidden_width", "scope", "clock"})
        reads = Design(top=max(1, policy.design.top), **kept)
        is_student = teacher.states == "student"
        student = Contraction(policy, teacher.student_theta) if is_student else None
        self._visit = trajectories.VisitStates(reads, teacher.states, student)
        assert policy.denoiser is not None
        config = prompt_set.config
        source: list[object] = [policy.denoiser.checksum, config.adapter, config.dtype]
        source += [prompt_set.fingerprint, _described(prompt_set.reference)]
        source += [teacher.shard_prompts]
        source += [config.seed] if prompt_set.reference.temperature else []
        source += weights
        visiting: list[object] = [reads.identity, teacher.states, teacher.states_per_prompt]
        visiting += [policy.fingerprint(), teacher.student_theta] if student else []
        self._references = store / f"references-{storage.digest(json.dumps(source))[:12]}"
        self._states = store / f"states-{storage.digest(json.dumps([source, visiting]))[:12]}"

    def objective(self, batch_size: int, progress: Progress) -> Objective:
        own, size, folder = self._prompt_set, self._teacher.shard_prompts, self._states
        shards = in_shards(own.training, size, folder, "train", self._states_of, progress)
        held_out = in_shards(own.held_out, size, folder, "validation", self._states_of, progress)
        sizes = storage.file_sizes(self._states)
        together = max(1, RESIDENT_BYTES // max(sizes[shard.name] for shard in shards))
        seed = self._prompt_set.config.seed

        @functools.lru_cache(1)
        def resident(turn: int) -> States:
            order = np.random.default_rng([seed, turn]).permutation(len(shards))[:together]
            return self._read([shards[at] for at in order], self._teacher.padding_share)

        # Shards are drawn afresh when about as many states have been used as are held.
        period = max(1, len(resident(0).weight) // batch_size) if together < len(shards) else None

        def batch(step: int, parameters: PyTree) -> States:
            states = resident((step - 1) // period if period else 0)
            rng = np.random.default_rng([seed, step, 1])
            drawn = picked(states, rng.integers(len(states.weight), size=batch_size))
            if drawn.inputs.hidden is not None and self._policy.design.top:
                is_kept = rng.random((batch_size, 1, 1)) >= self._teacher.hidden_dropout
                hidden = drawn.inputs.hidden * is_kept.astype(drawn.inputs.hidden.dtype)
                drawn = drawn._replace(inputs=drawn.inputs._replace(hidden=hidden))
            return _weighed(drawn)

        validation = self._read(held_out[:together], padding_share=0.0)
        count = min(len(validation.weight), _MOST_VALIDATION_STATES)
        calls = np.concatenate([arrays.read(shard)["calls"] for shard in held_out]).mean()
        validation = _weighed(picked(validation, np.arange(count)))
        loss = functools.partial(
            losses, self._policy, negative_weight=self._teacher.negative_weight
        )
        return Objective(loss, batch, validation, report=lambda *_: {"teacher_nfe": float(calls)})

    def _states_of(self, prompts: Sequence[TrainingPrompt], name: str) -> arrays.Arrays:
        found = {} if self._visit.student else self._reference(prompts, name)
        prompt_set, most = self._prompt_set, self._teacher.states_per_prompt
        return trajectories.states_of(prompt_set, self._model, prompts, found, self._visit, most)

    def _reference(self, prompts: Sequence[TrainingPrompt], name: str) -> arrays.Arrays:
        if hosts.from_leader((self._references / name).exists):
            return arrays.read(self._references / name)
        found = trajectories.references(self._prompt_set, self._model, prompts)
        hosts.from_leader(lambda: arrays.write(self._references / name, found))
        return found

    def _read(self, shards: Sequence[Path], padding_share: float) -> States:
        """States that hold only end padding are all positive, so few are kept."""

        def read(path: Path) -> States:
            shard = arrays.read(path)
            inputs = Inputs(**{"hidden": None} | shard["inputs"])
            labels, padding = shard["labels"][self._teacher.labels], shard["padding"]
            states = States(inputs, shard["candidates"], labels, np.ones(len(labels), np.float32))
            is_kept = ~padding | (np.random.default_rng(0).random(len(labels)) < padding_share)
            return picked(states, is_kept if is_kept.any() else padding)

        return stacked(list(map(read, shards)))


def _described(sampler: Sampler) -> str:
    """Newer settings count only if they are set, so the shards of 0.1.0 keep their names."""
    fields = dataclasses.fields(sampler)
    newer = fields[[field.name for field in fields].index("refresh_every") :]
    unset = {field.name for field in newer if getattr(sampler, field.name) == field.default}
    return repr({key: of for key, of in vars(sampler).items() if key not in unset} | {"rule": None})


def _weighed(states: States) -> States:
    share = len(states.weight) / max(1, int(states.candidates.sum()))
    return states._replace(weight=np.full(len(states.weight), share, np.float32))
