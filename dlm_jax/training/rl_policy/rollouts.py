"""The objective of `rl_policy` and `flow_policy`: rollouts of the shipped sampler, graded."""

import dataclasses
import functools
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from jaxtyping import PyTree
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from dlm_jax import sharding
from dlm_jax.checkpoints.model import Model
from dlm_jax.errors import UserError
from dlm_jax.inference.registry import flow_of
from dlm_jax.inference.results import Generation
from dlm_jax.inference.sampler import Sampler
from dlm_jax.methods.flow.step_size_policy import LearnedPace
from dlm_jax.methods.rl_policy import RLPolicy
from dlm_jax.policies.policy import Policy
from dlm_jax.storage import Json
from dlm_jax.training.prompts import PromptSet, picked, stacked
from dlm_jax.training.rl_policy import grpo
from dlm_jax.training.trainer import Objective
from dlm_jax.validation import Probability, Section

_FEWEST_ROWS = 64


class Reinforcement(Section):
    """The section `rl` of a config."""

    action: Literal["bernoulli", "plackett_luce"] = "bernoulli"
    """Draw each position independently, or draw them in turn until a stop is drawn."""
    fallback: bool = False
    """If a rollout draws no position, commit the policy's favourite, as decoding does."""
    reward: Literal["multiplicative", "additive"] = "multiplicative"
    alpha: NonNegativeFloat = 1.0
    """How much the reward falls with each network call."""
    group: Annotated[int, Field(ge=2)] = 8
    """The rollouts for each prompt."""
    clip: NonNegativeFloat = 0.5
    updates: PositiveInt = 2
    """The optimiser steps on each batch of rollouts."""
    experts: NonNegativeInt = 0
    """How many rollouts of a threshold in blocks join each group."""
    expert_threshold: Probability = 0.9
    expert_block_length: PositiveInt = 32
    traced_calls: NonNegativeInt = 0
    """Learn from a sample of this many calls of each rollout; 0 for all."""
    validate_every: PositiveInt = 100
    validation_temperature: PositiveFloat = 1.0

    def check(self, policy: Policy, prompt_set: PromptSet) -> None:
        prompt_set.require_grading()
        if policy.method == "flow" and (self.experts or not prompt_set.reference.budget):
            raise UserError("A step-size policy needs settings.budget, and takes no rl.experts.")
        sees_all = policy.design.scope == "response" and not prompt_set.reference.block_length
        if self.experts and not sees_all:
            raise UserError(
                "Expert steering teaches a policy that sees the whole response and has no blocks. "
                "Set settings.block_length=None, or rl.experts=0."
            )


class Rollouts:
    def __init__(
        self,
        rl: Reinforcement,
        prompt_set: PromptSet,
        model: Model,
        policy: Policy,
        flow: Json,
        folder: Path,
    ) -> None:
        self._rl, self._prompt_set, self._model, self._policy = rl, prompt_set, model, policy
        self._batch_size, self._flow = prompt_set.config.batch_size, flow
        self._folder = folder
        self._since_report: list[Json] = []

    def objective(self, last_step: int) -> Objective:
        rl = self._rl

        def report(step: int, parameters: PyTree) -> Json:
            seen, self._since_report = self._since_report, []
            metrics = {key: float(np.mean([one[key] for one in seen])) for key in seen[0]}
            is_due = step % rl.validate_every == 0 or step == last_step
            return metrics | (self._validate(parameters) if is_due else {})

        losses = functools.partial(grpo.losses, self._policy, rl.clip, rl.group, rl.experts)
        return Objective(losses, self.steps, None, rl.updates, report)

    def steps(self, step: int, parameters: PyTree) -> grpo.Steps | None:
        """Roll out a batch. There is nothing to learn if no rollout beat another of its group."""
        rl, prompt_set, policy = self._rl, self._prompt_set, self._with(parameters)
        prompts = prompt_set.in_turn(step)
        members = rl.group + rl.experts

        samplers = [rollout_sampler(prompt_set, policy, rl, self._flow)] * rl.group
        if rl.experts:
            expert = grpo.Expert(policy, rl.expert_threshold)
            in_blocks = prompt_set.sampler(expert, block_length=rl.expert_block_length)
            samplers += [in_blocks] * rl.experts
        jobs = [
            (prompt_set.request(prompt, (step * self._batch_size + at) * members + member), sampler)
            for at, prompt in enumerate(prompts)
            for member, sampler in enumerate(samplers)
        ]
        rows = prompt_set.decode(self._model, jobs, rl.traced_calls or None)

        scores = prompt_set.scores(
            [prompt for prompt in prompts for _ in samplers], rows, self._folder
        )
        calls = np.array([row.nfe for row in rows])
        budget = prompt_set.reference.budget
        lengths = np.array([budget or sum(of >= 0 for of in row.commit_step) for row in rows])
        rewards = grpo.rewards(rl.reward, rl.alpha, scores, calls, lengths)
        advantages = grpo.advantages(rewards.reshape(-1, members)).ravel()
        is_expert = np.arange(len(rows)) % members >= rl.group
        steps = as_steps(rows, advantages, is_expert)
        figures = {"reward": rewards, "accuracy": scores, "nfe": calls}
        report = {name: values[~is_expert].mean() for name, values in figures.items()}
        if rl.experts:
            report["expert_pull"] = grpo.expert_pull(steps, rl.group) if steps else 0.0
        self._since_report.append(report)
        return steps

    def _with(self, parameters: PyTree) -> Policy:
        return dataclasses.replace(self._policy, parameters=sharding.to_host(parameters))

    def _validate(self, parameters: PyTree) -> Json:
        prompt_set, held_out = self._prompt_set, self._prompt_set.held_out
        if (policy := self._with(parameters)).method == "flow":
            rule, flow = flow_of(self._flow, policy)
            sampler = prompt_set.sampler(rule, flow=flow)
        else:
            sampler = prompt_set.sampler(RLPolicy(policy, self._rl.validation_temperature))
        rows = prompt_set.decode(
            self._model, [(prompt_set.request(of), sampler) for of in held_out]
        )
        accuracy = float(prompt_set.scores(held_out, rows).mean())
        calls = float(np.mean([row.nfe for row in rows]))
        return {"validation_accuracy": accuracy, "validation_nfe": calls}


def rollout_sampler(
    prompt_set: PromptSet, policy: Policy, rl: Reinforcement, flow_settings: Json
) -> Sampler:
    if policy.method != "flow":
        return prompt_set.sampler(grpo.Rollout(policy, rl.fallback))
    rule, flow = flow_of(flow_settings, policy)
    assert isinstance(flow.pace, LearnedPace)
    exploring = dataclasses.replace(flow, pace=grpo.StepSizeRollout(*flow.pace))
    return prompt_set.sampler(rule, flow=exploring)


def as_steps(
    rows: list[Generation], advantages: np.ndarray, is_expert: np.ndarray
) -> grpo.Steps | None:
    """The noted calls that have a gradient, filled up to one of a few sizes."""
    each = []
    for row, advantage, expert in zip(rows, advantages, is_expert, strict=True):
        if advantage and (own := row.notes) and (parts := int(own.counted.sum())):
            figures = np.float32(advantage), expert, np.float32(1 / parts / len(rows))
            each.append(grpo.Steps(own, *(np.full(len(own.action), of) for of in figures)))
    if not each:
        return None
    real = sum(len(one.weight) for one in each)
    size = max(_FEWEST_ROWS, 1 << (real - 1).bit_length())
    steps = picked(stacked(each), np.arange(size) % real)
    is_real = np.arange(size) < real
    return steps._replace(weight=steps.weight * is_real * size, is_expert=steps.is_expert & is_real)
