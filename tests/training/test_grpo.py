import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from dlm_jax import Flow, Sampler, generate
from dlm_jax.methods.flow.method import commit_nothing
from dlm_jax.methods.rl_policy import UNCHOSEN, RLPolicy
from dlm_jax.training.prompts import stacked
from dlm_jax.training.rl_policy import grpo
from dlm_jax.training.rl_policy.rollouts import as_steps
from tests.support import stubs
from tests.support.policies import shaken, untrained

CONFIDENCES = (0.5, 0.95, 0.7, 0.92, 0.6, 0.8, 0.99)
GROUP = 3


@jax.jit
def loss_and_gradient(policy, steps):
    def mean(parameters):
        return grpo.losses(policy, 0.5, GROUP, 1, parameters, steps).mean()

    return jax.value_and_grad(mean)(policy.parameters)


@jax.jit
def rescored(policy, move):
    return grpo.Move.scored(policy, *move[:3]).log_probability


def assert_close(tree, other):
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=2e-5), tree, other)


@pytest.fixture(scope="module", params=["bernoulli", "plackett_luce"])
def rollouts(request):
    policy, model = shaken(untrained(action=request.param)), stubs.sure(*CONFIDENCES)
    own = generate(model, [[stubs.C]] * GROUP, Sampler(grpo.Rollout(policy), length=6))
    steering = Sampler(grpo.Expert(policy, 0.9), length=6, block_length=3)
    return policy, own + generate(model, [[stubs.C]], steering)


def test_replaying_a_trace_gives_a_ratio_of_one_and_the_policy_gradient(rollouts):
    policy, rows = rollouts
    advantages, is_expert = np.array([0.5, -1.0, 0.25, 0.75]), np.arange(4) == GROUP
    steps = as_steps(rows, advantages, is_expert)
    assert_close(rescored(policy, steps.move), steps.move.log_probability)
    assert loss_and_gradient(policy, steps)[0] == pytest.approx(-advantages.mean(), abs=1e-5)
    assert steps.move.candidates[steps.is_expert][0, :6].all()  # Not only the expert's block.

    moves = [row.notes for row in rows]

    @jax.jit
    @jax.grad
    def by_hand(parameters):
        each = [
            rescored(dataclasses.replace(policy, parameters=parameters), move) for move in moves
        ]
        pull = jax.lax.stop_gradient(1 / (1 + jnp.exp(-each[GROUP]) / GROUP))
        each[GROUP] *= pull
        return -sum(a * one.mean() for a, one in zip(advantages, each, strict=True)) / len(rows)

    assert_close(loss_and_gradient(policy, steps)[1], by_hand(policy.parameters))


def test_a_longer_trace_of_idle_steps_changes_neither_loss_nor_gradient(rollouts):
    policy, rows = rollouts

    def padded(row):
        idle = row.notes._replace(candidates=np.zeros_like(row.notes.candidates))
        return dataclasses.replace(row, notes=stacked([row.notes, idle]))

    moved, figures = shaken(policy, 0.05), (np.array([1.0, -1.0, 0.5, 0.0]), np.zeros(4, bool))
    assert_close(
        *(
            loss_and_gradient(moved, as_steps(of, *figures))
            for of in (rows, list(map(padded, rows)))
        )
    )


def test_rewards():
    calls, length = np.array([1, 4, 8, 20]), np.full(4, 8)
    for alpha in (0, 0.3, 10):
        assert not grpo.rewards("multiplicative", alpha, np.zeros(4), calls, length).any()
    assert (grpo.rewards("multiplicative", 0, np.ones(4), calls, length) == 1).all()
    assert grpo.rewards("multiplicative", 1, np.ones(4), calls, length) == pytest.approx(
        [1, 5 / 8, 1 / 8, 1 / 8]
    )
    assert grpo.rewards("additive", 2, np.zeros(4), calls, length) == pytest.approx(
        [-0.25, -1, -2, -2]
    )


def test_equal_rewards_give_no_gradient(rollouts):
    advantages = grpo.advantages(np.array([[0.1, 0.1, 0.1, 0.1], [0.0, 1.0, 1.0, 0.0]]))
    assert advantages.tolist() == [[0, 0, 0, 0], [-0.5, 0.5, 0.5, -0.5]]
    assert as_steps(rollouts[1], advantages[0], np.zeros(4, bool)) is None


def test_a_rollout_has_no_fallback():
    idle = shaken(untrained())
    idle.parameters["head"]["bias"] -= 50
    sampler = Sampler(grpo.Rollout(idle), length=6)
    row = generate(stubs.sure(*CONFIDENCES), [[stubs.C]] * GROUP, sampler)[0]
    assert row.commit_step == [-1] + [5] * 6  # Only the block's last call commits anything.


def test_with_the_fallback_a_rollout_wastes_no_call_and_still_notes_its_empty_draws():
    idle = shaken(untrained())
    idle.parameters["head"]["bias"] -= 50
    model, prompts = stubs.sure(*CONFIDENCES), [[stubs.C]] * GROUP
    row = generate(model, prompts, Sampler(grpo.Rollout(idle, fallback=True), length=6))[0]
    decoded = generate(model, prompts, Sampler(RLPolicy(idle), length=6))[0]

    assert row.commit_step == decoded.commit_step and sorted(row.commit_step) == [*range(-1, 6)]
    assert (row.notes.action == UNCHOSEN).all()
    np.testing.assert_allclose(row.notes.log_probability, 0, atol=1e-6)


def test_replaying_step_sizes_gives_a_ratio_of_one_without_what_the_quota_commits():
    policy = shaken(untrained("flow", "beta", network="pace"))
    sampler = Sampler(
        commit_nothing,
        length=6,
        budget=3,
        flow=Flow(pace=grpo.StepSizeRollout(policy, 2.0), commit_at=2),
    )
    rows = generate(stubs.soft(stubs.sure(*CONFIDENCES)), [[stubs.C]] * 2, sampler)
    steps = as_steps(rows, np.array([1.0, -0.5]), np.zeros(2, bool))

    assert rows[0].notes.candidates.sum(-1).tolist() == [4, 2, 0]
    np.testing.assert_allclose(rescored(policy, steps.move), steps.move.log_probability, atol=1e-3)
    assert loss_and_gradient(policy, steps)[0] == pytest.approx(-0.25, abs=1e-3)


@pytest.mark.slow
def test_training_learns_to_keep_two_dependent_positions_apart():
    def twins(table, tokens, slots):
        """Positions 1 and 2 must agree. Left to guess, they do not; each copies the other."""
        other = jnp.where(slots.positions == 1, jnp.roll(tokens, -1, 1), jnp.roll(tokens, 1, 1))
        copies = (other != stubs.MASK) & (slots.positions >= 1) & (slots.positions <= 2)
        return jnp.where(
            copies[..., None], 9 * jax.nn.one_hot(other, 7), stubs.by_position(table, tokens, slots)
        )

    guesses = {"c": 1}, {"a": 0.7, "b": 0.3}, {"b": 0.55, "a": 0.45}, {"c": 0.99, "a": 0.01}
    model, policy, optimizer = (
        stubs.stub(*guesses, logits_of=twins),
        untrained(log_odds=True),
        optax.adam(0.003),  # At over twice this, some seeds settle on a worse policy.
    )
    state, history = optimizer.init(policy.parameters), []

    @jax.jit
    def update(policy, state, steps):
        change, state = optimizer.update(loss_and_gradient(policy, steps)[1], state)
        return dataclasses.replace(
            policy, parameters=optax.apply_updates(policy.parameters, change)
        ), state

    for step in range(150):
        rows = generate(model, [[stubs.C]] * 32, Sampler(grpo.Rollout(policy), length=5), step)
        texts, calls = (
            np.array([row.tokens[-5:] for row in rows]),
            np.array([row.nfe for row in rows]),
        )
        right = texts[:, 0] == texts[:, 1]
        rewards = grpo.rewards("multiplicative", 1, right, calls, np.full(32, 5))
        history.append([rewards.mean(), right.mean(), calls.mean()])
        if steps := as_steps(rows, grpo.advantages(rewards[None])[0], np.zeros(32, bool)):
            policy, state = jax.device_get(update(policy, state, steps))

    reward, accuracy, calls = np.mean(history[-10:], 0)
    assert accuracy > 0.95 and calls < 2.2 and reward > history[0][0] + 0.5
