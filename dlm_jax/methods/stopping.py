"""Stops a row once its answer has ended."""

import jax.numpy as jnp
from jaxtyping import PyTree

from dlm_jax.decoding.method import Decision, Observation, Wrapper
from dlm_jax.decoding.write import write
from dlm_jax.models.config import ModelConfig


class StopAtEnd(Wrapper):
    """Ends a row once its response holds one of the `tokens` with no mask before it.

    `Sampler` describes `when`.
    """

    config: ModelConfig
    tokens: tuple[int, ...]
    when: str

    def step(self, state: PyTree, seen: Observation) -> tuple[Decision, PyTree]:
        decision, state = self.method.step(state, seen)
        after = write(seen, decision, self.config)
        is_end = (after.tokens[..., None] == jnp.array(self.tokens)).any(-1)
        is_end &= jnp.arange(after.tokens.shape[-1]) >= after.response_start[:, None]
        has_ended = (is_end & (jnp.cumsum(after.masked, axis=-1) == 0)).any(-1)
        # A method that may change written tokens has settled them only when their block ends.
        when = "block_ends" if self.needs.revealed else self.when
        if when != "settled":
            is_new = (is_end & seen.canvas.masked).any(-1) & (when == "end_committed")
            has_ended &= is_new | jnp.asarray(decision.end_block)
        return decision._replace(stop=has_ended), state
