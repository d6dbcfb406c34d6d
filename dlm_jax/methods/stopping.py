"""Stops a row once its answer has ended."""

import jax.numpy as jnp
from jaxtyping import PyTree

from dlm_jax import Decision, Observation, Static, Wrapper


class StopAtEnd(Wrapper):
    """Ends a row once its response holds one of the `tokens` with no mask before it.

    `Sampler` describes `when`.
    """

    tokens: Static[tuple[int, ...]]
    when: str

    def step(self, state: PyTree, seen: Observation) -> tuple[Decision, PyTree]:
        decision, state = super().step(state, seen)
        after = seen.after(decision).canvas
        is_end = (after.tokens[..., None] == jnp.array(self.tokens)).any(-1)
        is_end &= jnp.arange(after.tokens.shape[-1]) >= after.response_start[:, None]
        has_ended = (is_end & (jnp.cumsum(after.masked, axis=-1) == 0)).any(-1)
        # A rule that may change written tokens has settled them only when their block ends.
        when = "block_ends" if seen.needs.revealed else self.when
        if when != "settled":
            is_new = (is_end & decision.origin.canvas.masked).any(-1) & (when == "end_committed")
            has_ended &= is_new | (after.block_step == 0)
        stop = has_ended if decision.stop is None else has_ended | decision.stop
        return decision._replace(stop=stop), state
