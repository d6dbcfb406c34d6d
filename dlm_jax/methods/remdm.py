"""ReMDM: remasking at inference time (Wang et al. 2025, arXiv 2503.00307)."""

from typing import Annotated, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import Field, PositiveInt

from dlm_jax import Decision, Needs, Observation

Scores = Float[Array, "batch block"]
_LOOP_START, _LOOP_END, _LOOP_ALPHA = 0.55, 0.05, 0.9


@Needs(revealed=True)
class ReMDM(NamedTuple):
    """The reverse process, except that a written token is masked again with probability sigma.

    Time t falls from 1 to 0, and alpha is the share of positions that should be written by then.

    Attributes:
        steps: The calls for each block. By default there is one for each of its masks.
        eta: Sets sigma, as `variant` says.
        variant: With "cap", sigma is eta; with "rescale", it is eta times the largest valid sigma;
            "conf" shares that largest sigma among the tokens, with more for those that were less
            sure; and "loop" remasks with eta only during a phase in which alpha stands still.
    """

    steps: PositiveInt | None = None
    eta: Annotated[float, Field(ge=0, le=1)] = 0.02
    variant: Annotated[Literal["cap", "rescale", "conf", "loop"], "variant"] = "cap"

    def init(self, seen: Observation) -> Scores:
        """The state is each token's confidence at the call that wrote it."""
        return jnp.zeros_like(seen.confidence)

    def step(self, when_written: Scores, seen: Observation) -> tuple[Decision, Scores]:
        steps = seen.block_size if self.steps is None else jnp.full_like(seen.step, self.steps)
        t, s = (steps - seen.step) / steps, (steps - seen.step - 1) / steps
        alpha_t, alpha_s = self._alpha(t), self._alpha(s)
        largest = jnp.minimum(1, (1 - alpha_s) / jnp.maximum(alpha_t, 1e-9))
        sigma = {
            "cap": jnp.minimum(self.eta, largest),
            "rescale": self.eta * largest,
            "conf": jax.nn.softmax(-when_written, where=seen.written) * largest,
            "loop": jnp.minimum(self.eta, largest) * ((t > _LOOP_END) & (t <= _LOOP_START)),
        }[self.variant]

        draw = seen.uniform()
        commit = seen.masked & (draw < (alpha_s - (1 - sigma) * alpha_t) / (1 - alpha_t))
        hold = jnp.ones(len(steps), bool)
        commit &= ~seen.deferred
        decision = Decision(commit, remask=draw < sigma, hold=hold, max_calls=steps)
        return decision, jnp.where(seen.masked, seen.confidence, when_written)

    def _alpha(self, t: Float[Array, "batch 1"]) -> Float[Array, "batch 1"]:
        if self.variant != "loop":
            return 1 - t
        times, alphas = (0, _LOOP_END, _LOOP_START, 1), (1, _LOOP_ALPHA, _LOOP_ALPHA, 0)
        return jnp.interp(t, jnp.array(times), jnp.array(alphas))
