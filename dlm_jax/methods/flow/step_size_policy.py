"""A learned step size: a Beta distribution around a corrected `ByConfidence`."""

import math
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import NonNegativeFloat

from dlm_jax.decoding.canvas import Scores
from dlm_jax.decoding.noise import Noise
from dlm_jax.methods.flow.method import ByConfidence, FlowInput, StepSize
from dlm_jax.policies.policy import Policy, policy_for

_EDGE = 1e-6
_STREAM = 2**30 + 6


class StepSizeInputs(NamedTuple):
    features: Float[Array, "batch block features"]
    usual: Scores
    """The step that `ByConfidence` would take."""

    @classmethod
    def read(cls, given: FlowInput, gamma: float) -> "StepSizeInputs":
        seen, state = given.seen, given.motion
        has_moved = state.progress > 0
        columns = jnp.broadcast_arrays(
            seen.confidence,
            seen.top_probability - seen.second_probability,
            seen.entropy / math.log(seen.vocabulary.size),
            state.progress,
            seen.backing * has_moved,
            has_moved & (seen.token == state.held),
            seen.step / (seen.step + given.steps_left),
            seen.mask_count / jnp.maximum(seen.block_size, 1),
        )
        return cls(jnp.stack(columns, -1).astype(jnp.float32), ByConfidence(gamma)(given).size)


class Beta(NamedTuple):
    """Both of its shape parameters exceed 1, so the density is finite at 0 and 1."""

    mode: Scores
    concentration: Scores

    @classmethod
    def of(cls, policy: Policy, inputs: StepSizeInputs) -> "Beta":
        shift, log_scale = jnp.unstack(policy(inputs.features), axis=-1)
        centre = jax.scipy.special.logit(jnp.clip(inputs.usual, 0.01, 0.99))
        return cls(jax.nn.sigmoid(centre + shift), jnp.clip(50 * jnp.exp(log_scale), 5, 500))

    @property
    def shapes(self) -> tuple[Scores, Scores]:
        return 1 + self.mode * self.concentration, 1 + (1 - self.mode) * self.concentration

    def sample(self, source: Noise) -> Scores:
        bits = source.uniform(_STREAM, 2).view(jnp.uint32)
        keys = jax.random.wrap_key_data(bits, impl="threefry2x32")
        drawn = jax.vmap(jax.vmap(jax.random.beta))(keys, *self.shapes)
        return jnp.clip(drawn, _EDGE, 1 - _EDGE)

    def log_density(self, size: Scores) -> Scores:
        inside = jnp.clip(size, _EDGE, 1 - _EDGE)
        density: Scores = jax.scipy.stats.beta.logpdf(inside, *self.shapes)
        return density


class LearnedPace(NamedTuple):
    """A trained step-size policy, as the `pace` of a `Flow`. It takes its likeliest step."""

    policy: Annotated[Policy, policy_for("flow")]
    gamma: NonNegativeFloat = 1.0

    def __call__(self, given: FlowInput) -> StepSize:
        return StepSize(Beta.of(self.policy, StepSizeInputs.read(given, self.gamma)).mode)
