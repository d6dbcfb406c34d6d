"""LoPA: lookahead parallel decoding (Xu et al. 2025, arXiv 2512.16229)."""

from typing import Annotated, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import Field, PositiveInt

from dlm_jax import Decision, Needs, Observation, Static, Threshold


class LoPA(NamedTuple):
    """Try several ways to go on in one call, and keep the one that leaves the surest masks.

    Attributes:
        threshold: Every way commits the positions that are this sure, or else the surest one.
        branches: So many further ways each add one of the next surest positions.
    """

    threshold: Annotated[float, Field(ge=0, le=1)] = 0.9
    branches: Static[PositiveInt] = 3

    @property
    def needs(self) -> Needs:
        return Needs(branches=self.branches)

    def __call__(self, seen: Observation) -> Decision:
        scores = [_promise(seen.branch(index)) for index in range(1 + self.branches)]
        best = seen.branch(jnp.stack(scores).argmax(0))
        sure = Threshold(self.threshold)(best)
        # The sure positions rank first, so this counts from the surest of the others.
        rank = best.rank(best.confidence) - sure.sum(-1, keepdims=True)
        branches = [best.after(sure | (rank == index)) for index in range(self.branches)]
        return Decision(sure, branches=branches, origin=best)


def _promise(branch: Observation) -> Float[Array, " batch"]:
    """The mean confidence of the masks that a branch has left, or 1 if it has filled its block."""
    count = branch.mask_count[:, 0]
    mean = jnp.where(branch.masked, branch.confidence, 0).sum(-1) / jnp.maximum(count, 1)
    return jnp.where(branch.was_run, jnp.where(count > 0, mean, 1), -jnp.inf)
