"""Unmasking policies learned by RL (Jazbec, Olausson et al. 2025, arXiv 2512.09106).

An action gives each position a rank: its turn in the draw, or UNCHOSEN. `training.rl_policy` trains
the policy.
"""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int
from pydantic import NonNegativeFloat, PositiveFloat

from dlm_jax.decoding import noise
from dlm_jax.decoding.canvas import Positions, Scores
from dlm_jax.decoding.needs import Needs
from dlm_jax.decoding.observation import Observation
from dlm_jax.policies.policy import UNMASKING, Policy, policy_for

UNCHOSEN = 2**30
_NEVER = -1e9  # It is finite because a row with no candidate would otherwise have a NaN gradient.

Ranks = Int[Array, "batch columns"]


@Needs()
class RLPolicy(NamedTuple):
    """Draw the positions from a policy. If the draw is empty, commit its favourite.

    Attributes:
        temperature: Divides the policy's logits.
        speed: Scales the chance of each commit, which sweeps the frontier without retraining.
    """

    policy: Annotated[Policy, policy_for(*UNMASKING)]
    temperature: Annotated[PositiveFloat, "policy_temperature"] = 1.0
    speed: NonNegativeFloat = 1.0

    def __call__(self, seen: Observation) -> Positions:
        logits = self.policy(self.policy.design.read(seen))
        ranks = sample(self.policy.action, logits / self.temperature, seen, self.speed)
        return or_favourite((ranks != UNCHOSEN) & ~seen.deferred, logits, seen)

    def slowest(self) -> "RLPolicy":
        """The same rule at one token a call, for timing a step."""
        return self._replace(speed=0.0)


def or_favourite(chosen: Positions, logits: Scores, seen: Observation) -> Positions:
    """The fallback: a row that chose nothing commits the position with the highest logit."""
    return jnp.where(chosen.any(-1, keepdims=True), chosen, seen.best(logits, 1))


def sample(action: str, logits: Scores, seen: Observation, speed: float = 1.0) -> Ranks:
    """`speed` scales each chance (Bernoulli), or the odds against stopping (Plackett-Luce)."""
    if action == "bernoulli":
        is_drawn = jnp.log(seen.uniform(noise.ACTION)) < jax.nn.log_sigmoid(logits) + jnp.log(speed)
        return jnp.where(is_drawn & seen.masked, 0, UNCHOSEN)
    for_first, for_rest, for_stop = jnp.unstack(seen.noise.gumbel(noise.ACTION, 3), axis=-1)
    # The first is drawn without STOP. Whatever then ranks above STOP follows it.
    first = seen.best(logits + for_first, 1)
    utility = logits + for_rest
    chosen = first | (seen.masked & (utility + jnp.log(speed) > for_stop[:, :1]))
    return jnp.where(chosen, seen.rank(jnp.where(first, jnp.inf, utility)), UNCHOSEN)


def log_probability(
    action: str, logits: Scores, candidates: Positions, ranks: Ranks
) -> Float[Array, " batch"]:
    chosen = candidates & (ranks != UNCHOSEN)
    if action == "bernoulli":
        each = jax.nn.log_sigmoid(jnp.where(chosen, logits, -logits))
        return jnp.where(candidates, each, 0).sum(-1)
    utilities = jnp.where(candidates, logits, _NEVER)
    order = jnp.argsort(jnp.where(chosen, ranks, UNCHOSEN), axis=-1)
    drawn, is_drawn = (jnp.take_along_axis(of, order, axis=-1) for of in (utilities, chosen))
    left = jax.lax.cumlogsumexp(drawn, axis=1, reverse=True)
    rivals = jnp.where(jnp.arange(logits.shape[-1]) == 0, left, jax.nn.softplus(left))
    stop = jax.nn.softplus(jax.nn.logsumexp(jnp.where(chosen, _NEVER, utilities), axis=-1))
    return jnp.where(is_drawn, drawn - rivals, 0).sum(-1) - stop
