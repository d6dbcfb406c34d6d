"""Trajectory-contraction policies, in our reconstruction of Sakurai, Xu and Yoon 2026.

The paper is arXiv 2610.31576. `training.contraction` trains the policy.
"""

from typing import Annotated, NamedTuple

import jax
from pydantic import NonNegativeFloat

from dlm_jax.decoding.canvas import Positions
from dlm_jax.decoding.needs import Needs
from dlm_jax.decoding.observation import Observation
from dlm_jax.policies.policy import UNMASKING, Policy, policy_for


@Needs()
class Contraction(NamedTuple):
    """Commit what a supervised policy scores at least `theta`, or else the most confident position.

    Attributes:
        override: Also commit whatever is this confident; above 1 turns that off. The order of a
            reference's near-certain tokens is arbitrary, so their labels are noise.
    """

    policy: Annotated[Policy, policy_for(*UNMASKING)]
    theta: NonNegativeFloat = 0.9
    override: NonNegativeFloat = 0.999

    def __call__(self, seen: Observation) -> Positions:
        score = jax.nn.sigmoid(self.policy(self.policy.design.read(seen)))
        return ((score >= self.theta) | (seen.confidence >= self.override)) & ~seen.deferred

    def slowest(self) -> "Contraction":
        """The same rule at one token a call, for timing a step."""
        return self._replace(theta=2.0, override=2.0)
