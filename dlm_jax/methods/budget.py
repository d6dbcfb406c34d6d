"""A hard limit on the network calls of a row."""

import jax.numpy as jnp
from jaxtyping import Array, Int, PyTree

from dlm_jax import Decision, Observation, Wrapper

Counts = Int[Array, "batch 1"]


class WithinBudget(Wrapper):
    """Gives each block an equal share of the calls that the blocks before it have left.

    With `quota`, every call also commits enough of the surest positions to keep to that share.
    """

    calls: int
    quota: bool

    def share(self, seen: Observation) -> Counts:
        return (self.calls - seen.call + seen.step) // seen.blocks_left

    def step(self, state: PyTree, seen: Observation) -> tuple[Decision, PyTree]:
        decision, state = super().step(state, seen)
        seen = decision.origin
        calls_left = jnp.maximum(self.share(seen) - seen.step, 1)
        needed = seen.best(seen.confidence, -(-seen.mask_count // calls_left))
        commit = decision.commit | needed & (self.quota | (calls_left == 1))
        if decision.insert is not None:  # No call would be left to fill new masks.
            decision = decision._replace(insert=decision.insert * (calls_left > 1))
        return decision._replace(commit=commit).within(self.share(seen)), state
