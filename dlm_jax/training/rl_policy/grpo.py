"""Group-relative policy optimisation (Jazbec, Olausson et al. 2025, arXiv 2512.09106).

The loss reads only the rollouts' notes, so an update never calls the denoiser.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from dlm_jax.decoding.canvas import Positions, Scores
from dlm_jax.decoding.decision import Decision
from dlm_jax.decoding.needs import Needs
from dlm_jax.decoding.observation import Observation
from dlm_jax.methods import rl_policy as actions
from dlm_jax.methods.flow.method import FlowInput, StepSize
from dlm_jax.methods.flow.step_size_policy import Beta, StepSizeInputs
from dlm_jax.methods.threshold import Threshold
from dlm_jax.policies.design import Inputs
from dlm_jax.policies.policy import Policy

Groups = Float[np.ndarray, "groups members"]
_MOST_LOG_RATIO = 20.0  # This keeps a wild ratio finite. The gradient is clipped long before.


class Move(NamedTuple):
    """One step of a rollout."""

    inputs: Inputs | StepSizeInputs
    candidates: Positions
    action: actions.Ranks | Scores
    log_probability: Float[Array, "batch parts"]
    """A set of positions is one part. Step sizes are a part each: the product of hundreds of
    densities would leave the clipped range at once."""

    @classmethod
    def scored(cls, policy: Policy, inputs: Any, candidates: Positions, action: Array) -> "Move":
        if isinstance(inputs, StepSizeInputs):
            return cls(inputs, candidates, action, Beta.of(policy, inputs).log_density(action))
        whole = actions.log_probability(policy.action, policy(inputs), candidates, action)
        return cls(inputs, candidates, action, whole[:, None])

    @property
    def counted(self) -> Bool[Array, "batch parts"]:
        if isinstance(self.inputs, StepSizeInputs):
            return self.candidates
        return self.candidates.any(-1, keepdims=True)


@Needs()
class Rollout(NamedTuple):
    """The policy as it is trained.

    Without the `fallback`, an empty action wastes a call. A block gets a call for each mask, and
    the last commits the rest.
    """

    policy: Policy
    fallback: bool = False

    def __call__(self, seen: Observation) -> Decision:
        inputs = self.policy.design.read(seen)
        logits = self.policy(inputs)
        ranks = actions.sample(self.policy.action, logits, seen)
        move = Move.scored(self.policy, inputs, seen.masked, ranks)
        chosen = ranks != actions.UNCHOSEN
        chosen = jnp.where(self.fallback, actions.or_favourite(chosen, logits, seen), chosen)
        return Decision(chosen, max_calls=seen.block_size, notes=move)


@Needs()
class Expert(NamedTuple):
    """A threshold in blocks, scored as if the policy had chosen among all the open positions."""

    policy: Policy
    threshold: float

    def __call__(self, seen: Observation) -> Decision:
        inputs, chosen = self.policy.design.read(seen), Threshold(self.threshold)(seen)
        ranks = jnp.where(chosen, seen.rank(seen.confidence), actions.UNCHOSEN)
        return Decision(chosen, notes=Move.scored(self.policy, inputs, seen.open, ranks))


class StepSizeRollout(NamedTuple):
    """A step-size policy as it is trained. What the quota commits, its steps cannot affect."""

    policy: Policy
    gamma: float

    def __call__(self, given: FlowInput) -> StepSize:
        inputs, seen = StepSizeInputs.read(given, self.gamma), given.seen
        size = Beta.of(self.policy, inputs).sample(seen.noise)
        candidates = seen.masked & ~given.committed
        return StepSize(size, Move.scored(self.policy, inputs, candidates, size))


class Steps(NamedTuple):
    """The moves of many rollouts, a row each."""

    move: Move
    advantage: Float[Array | np.ndarray, " rows"]
    is_expert: Bool[Array | np.ndarray, " rows"]
    weight: Float[Array | np.ndarray, " rows"]
    """Makes the mean over rows a mean over rollouts of the mean over their parts."""


def rewards(
    kind: str, alpha: float, score: np.ndarray, calls: np.ndarray, length: np.ndarray
) -> np.ndarray:
    """In the product all wrong answers tie. In the sum, the fastest wrong answer gains."""
    calls = np.minimum(calls, length)
    if kind == "additive":
        return np.asarray(score - alpha * calls / length)
    return np.asarray(score * ((length - calls + 1) / length) ** alpha)


def advantages(by_group: Groups) -> Groups:
    is_tied = (by_group == by_group[:, :1]).all(-1, keepdims=True)  # Their mean may be rounded.
    return np.where(is_tied, 0.0, by_group - by_group.mean(-1, keepdims=True))


def losses(
    policy: Policy, clip: float, group: int, experts: int, parameters: PyTree, steps: Steps
) -> Float[Array, " rows"]:
    """The clipped objective, with one ratio for each part of a move."""
    move, advantage = steps.move, steps.advantage[:, None]
    now = Move.scored(dataclasses.replace(policy, parameters=parameters), *move[:3]).log_probability

    def steered(log_probability: Array) -> Array:
        """An expert's move is scored under a mixture with the expert, which bounds its ratio."""
        mixed = jnp.logaddexp(log_probability + math.log(group), 0) - math.log(group + experts)
        return jnp.where(steps.is_expert[:, None], mixed, log_probability)

    ratio = jnp.exp(jnp.minimum(steered(now) - steered(move.log_probability), _MOST_LOG_RATIO))
    clipped = jnp.clip(ratio, 1 - clip, 1 + clip)
    gains = jnp.minimum(ratio * advantage, clipped * advantage)
    return -jnp.where(move.counted, gains, 0).sum(-1) * steps.weight


def expert_pull(steps: Steps, group: int) -> float:
    """The factor on an expert step's gradient. Near 0, steering is doing nothing."""
    own = np.asarray(steps.move.log_probability)[np.asarray(steps.is_expert)]
    return float(np.mean(jax.nn.sigmoid(own + math.log(group)))) if own.size else 0.0
