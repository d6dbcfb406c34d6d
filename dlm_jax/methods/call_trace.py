"""Noting what each call predicted and what the rule chose, for a user to look at."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from dlm_jax import Decision, Observation, Wrapper


class Choices(NamedTuple):
    is_choice: Bool[Array, "batch block"]
    """The positions that the call could have committed, or did."""
    position: Int[Array, "batch block"]
    token: Int[Array, "batch block"]
    confidence: Float[Array, "batch block"]
    entropy: Float[Array, "batch block"]
    committed: Bool[Array, "batch block"]


class WithTrace(Wrapper):
    """Its notes are those of the rule inside, and then the call's `Choices`."""

    def step(self, state: PyTree, seen: Observation) -> tuple[Decision, PyTree]:
        decision, state = super().step(state, seen)
        origin, now = decision.origin, decision.completed().commit
        if decision.finish is not None:
            now |= decision.finish[:, None] & origin.open
        on_the_way = seen.open & ~origin.open  # The branch that the row goes on from holds these.
        token = jnp.select([now, on_the_way], [decision.token, origin.current], seen.token)
        committed = now | on_the_way
        is_choice = origin.masked | committed
        choices = Choices(is_choice, seen.position, token, seen.confidence, seen.entropy, committed)
        return decision._replace(notes=(decision.notes, choices)), state
