"""Group-relative policy optimisation of the model itself, under any estimator of the likelihood."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from dlm_jax import sharding
from dlm_jax.errors import UserError, in_users_code
from dlm_jax.models.adaptation import Changes
from dlm_jax.models.network import Network
from dlm_jax.models.weights import Weights
from dlm_jax.training import update
from dlm_jax.training.denoiser.objective import Sequences, logits_of
from dlm_jax.training.network import TrainingNetwork, cross_entropy
from dlm_jax.training.post_training.config import GroupOptimisation, GRPOConfig
from dlm_jax.training.post_training.estimators import Likelihood, Responses
from dlm_jax.training.rl_policy import grpo as of_policies


class Draw(NamedTuple):
    """A round's responses, with the noise of one update. Each row has its own, for any mesh."""

    rows: Sequences
    """Its `masked` are the positions that were generated."""
    key: UInt32[np.ndarray | Array, "batch 2"]
    """The same in every row."""
    number: UInt32[np.ndarray | Array, " batch"]
    share: Float[np.ndarray | Array, " batch"]
    """The row's number over the number of rows."""


class Update(NamedTuple):
    draw: Draw
    advantage: Float[np.ndarray | Array, " batch"]
    when_sampled: Float[np.ndarray | Array, "batch parts"]
    of_base: Float[np.ndarray | Array, "batch parts"]
    """The estimates under the weights that wrote the responses, and under the base model."""
    mean_parts: Float[np.ndarray | Array, " batch"]
    """Dividing by it makes the mean over rows a mean over the round's counted parts."""


def draw_of(rows: Sequences, *seeds: int) -> Draw:
    count, key = len(rows.tokens), np.random.SeedSequence(seeds).generate_state(2)
    rows = rows._replace(response_start=np.argmax(rows.masked, -1))
    index = np.arange(count, dtype=np.uint32)
    return Draw(rows, np.tile(key, (count, 1)), index, (index / count).astype(np.float32))


def advantages(settings: GroupOptimisation, rewards: np.ndarray) -> Float[np.ndarray, " rows"]:
    centred = of_policies.advantages(rewards.reshape(-1, settings.group)).ravel()
    scale = settings.group / (settings.group - 1) if settings.leave_one_out else 1
    return np.asarray(scale * centred, np.float32)


def likelihood(like: Network, config: GRPOConfig, weights: Weights, draw: Draw) -> Likelihood:
    network = TrainingNetwork.of(like, weights, config.dtype, config.rematerialize)
    rows = jax.tree.map(jnp.asarray, draw.rows)

    def log_probabilities(masked: Array) -> Array:
        logits = logits_of(network, rows._replace(masked=masked & rows.live))
        return -cross_entropy(logits, rows.tokens)

    def uniform(number: int) -> Array:
        def of_row(key: Array, index: Array) -> Array:
            own = jax.random.fold_in(jax.random.fold_in(key, number), index)
            return jax.random.uniform(own, rows.tokens.shape[1:])

        return jax.vmap(of_row)(jnp.asarray(draw.key), jnp.asarray(draw.number))

    def evenly(number: int) -> Array:
        offset = jax.vmap(lambda key: jax.random.uniform(jax.random.fold_in(key, number)))(draw.key)
        return ((offset + draw.share) % 1)[:, None]

    is_end = rows.masked & jnp.isin(rows.tokens, jnp.array(like.config.end_ids, int))
    until_end = rows.masked & (jnp.cumsum(is_end, -1) - is_end == 0)
    prompt = rows.live & ~rows.masked
    given = Responses(log_probabilities, prompt, rows.masked, until_end, uniform, evenly)
    estimator = config.grpo.estimate
    try:
        found = estimator(given)
    except Exception as error:  # A user's code may raise anything.
        raise UserError(in_users_code(error, "The estimator")) from error
    shape = jnp.shape(found.log_probability) if isinstance(found, Likelihood) else ()
    if len(shape) != 2 or shape[0] != len(prompt):
        raise UserError("An estimator returns a Likelihood, whose values are [batch, parts].")
    return found._replace(counted=jnp.broadcast_to(found.counted, shape))


def losses(
    like: Network, config: GRPOConfig, base: Weights, changes: Changes, batch: Update
) -> Float[Array, " batch"]:
    settings, advantage = config.grpo, jnp.asarray(batch.advantage)[:, None]
    now = likelihood(like, config, config.lora.beside(base, changes), batch.draw)

    def minus(other: Any) -> Array:
        """A part that does not count may hold any value, so it is kept from overflowing."""
        return jnp.where(now.counted, now.log_probability - other, 0)

    ratio = jnp.exp(minus(batch.when_sampled))
    clipped = jnp.clip(ratio, 1 - settings.clip, 1 + settings.clip)
    each = -jnp.minimum(ratio * advantage, clipped * advantage)
    if settings.kl_weight:
        each += settings.kl_weight * now.divergence(-minus(batch.of_base))
    return jnp.where(now.counted, each, 0).sum(-1) / batch.mean_parts


def batch_maker(
    network: Network, config: GRPOConfig
) -> Callable[[Changes, Sequences, np.ndarray, int], list[Update]]:
    """Return a function from a round's weights, responses, rewards and number to its updates."""
    settings = config.grpo

    @jax.jit
    def estimates(base: Weights, changes: Changes | None, passes: update.Passes) -> Any:
        weights = config.lora.beside(base, changes) if changes else base
        return jax.lax.map(lambda draw: likelihood(network, config, weights, draw)[:2], passes.rows)

    def estimated(changes: Changes | None, draw: Draw) -> list[np.ndarray]:
        passes = update.into_passes(draw, config, network.mesh)
        found = sharding.to_host(estimates(network.weights, changes, passes))
        return [of.reshape(-1, of.shape[-1])[: len(draw.number)] for of in found]

    def batches(changes: Changes, rows: Sequences, rewards: np.ndarray, step: int) -> list[Update]:
        advantage = advantages(settings, rewards)

        def batch(number: int) -> Update:
            draw = draw_of(rows, config.seed, step, number)
            when_sampled, counted = estimated(changes, draw)
            of_base = estimated(None, draw)[0] if settings.kl_weight else when_sampled
            mean_parts = np.full_like(advantage, max(counted.sum(), 1) / len(advantage))
            return Update(draw, advantage, when_sampled, of_base, mean_parts)

        has_gradient = advantage.any() or settings.kl_weight
        return list(map(batch, range(settings.updates if has_gradient else 0)))

    return batches


def blank_batch(like: Network, config: GRPOConfig, row: Sequences) -> Update:
    """One row for tracing an update. Finding the number of parts also checks the estimator."""
    draw, one = draw_of(row, 0), np.ones(1, np.float32)
    own = functools.partial(likelihood, like, config)
    parts = jax.eval_shape(lambda weights: own(weights, draw).log_probability, like.weights).shape
    return Update(draw, one, np.zeros(parts, np.float32), np.zeros(parts, np.float32), one)
