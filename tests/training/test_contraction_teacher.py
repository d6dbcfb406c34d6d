from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dlm_jax import FixedCount, PerRequest, Sampler
from dlm_jax.inference import running
from dlm_jax.inference.request import Request
from dlm_jax.policies.design import Design
from dlm_jax.tasks.protocol import Protocol
from dlm_jax.tasks.task import Example
from dlm_jax.training.contraction import objective, trajectories
from dlm_jax.training.contraction.labels import Reference
from dlm_jax.training.prompts import PromptConfig, PromptSet, TrainingPrompt
from dlm_jax.training.registry import recipe_for
from tests.support import stubs
from tests.support.policies import inputs, shaken, untrained
from tests.support.trainings import config_of


def test_the_worked_example():
    guesses = np.array(
        [list(map(ord, row)) for row in ("abXde", ".bcZe", "..cde", "...de", "....e")]
    )
    reference = Reference(guesses, np.array(list(map(ord, "abcde"))), np.arange(5))
    first = {name: labels[0].astype(int).tolist() for name, labels in reference.labels().items()}
    assert first == {
        "final": [1, 1, 0, 1, 1],
        "stable": [1, 1, 0, 0, 1],
        "contraction": [1, 1, 0, 0, 0],
    }
    assert (reference.jumps()[[0, 2]].tolist(), reference.contracted()) == ([2, 5], [0, 2])


@pytest.mark.parametrize("seed", range(20))
def test_the_labels_equal_a_plain_loops_and_nest(seed):
    rng = np.random.default_rng(seed)
    turns, tokens = rng.permutation(8) - 1, rng.integers(2, size=8)  # One position is given.
    guesses = np.where(rng.random((7, 8)) < 0.7, tokens, 5)
    guesses[turns[turns >= 0], turns >= 0] = tokens[turns >= 0]
    labels = Reference(guesses, tokens, turns).labels()

    for step, at in np.ndindex(7, 8):
        is_open, earlier = turns[at] >= step, [i for i in range(8) if step <= turns[i] <= turns[at]]
        assert labels["final"][step, at] == (is_open and guesses[step, at] == tokens[at])
        assert labels["stable"][step, at] == (
            is_open and all(guesses[step : turns[at] + 1, at] == tokens[at])
        )
        assert labels["contraction"][step, at] == (
            is_open and all(guesses[step, earlier] == tokens[earlier])
        )
        assert (
            labels["final"][step, at]
            >= labels["stable"][step, at] | labels["contraction"][step, at]
        )
        assert turns[at] != step or all(of[step, at] for of in labels.values())


def practice_on(model, prompts, **settings):
    practice = PromptSet.__new__(PromptSet)
    practice.config, practice.model = config_of(PromptConfig, model="m"), model.config
    practice.reference = Sampler(FixedCount(1), length=12, block_length=6, **settings)
    practice.widest = Request(0, max(prompts, key=len))
    practice.layout = practice.widest.layout(
        model.config, practice.reference, practice._size(practice.widest.prompt)
    )
    return practice, [
        TrainingPrompt("t", Protocol(), Example(at, {}), of) for at, of in enumerate(prompts)
    ]


def taught(model, prompts, **settings):
    practice, exercises = practice_on(model, prompts, **settings)
    found = trajectories.references(practice, model, exercises)
    visit = trajectories.VisitStates(Design(scope="block"), "contracted")
    return (
        practice,
        exercises,
        found,
        trajectories.states_of(practice, model, exercises, found, visit, 12),
    )


def test_a_batch_is_as_wide_as_its_own_prompts_and_decodes_the_same(model, monkeypatch):
    practice, exercises = practice_on(model("dream"), [[5, 6, 7], [8] * 9, [9] * 200])
    jobs, widths, batch = (
        [(practice.request(of), practice.reference) for of in exercises],
        [],
        running.Batch,
    )
    monkeypatch.setattr(
        running, "Batch", lambda *given: widths.append(given[2].response_start) or batch(*given)
    )

    alone = practice.decode(model("dream"), jobs[:2])
    assert widths == [32]
    assert practice.decode(model("dream"), jobs)[:2] == alone and max(widths) >= 200


class FollowLabels(NamedTuple):
    calls: PerRequest[np.ndarray]

    def __call__(self, seen):
        return self.calls[seen.response_position] == seen.call


def test_replaying_the_teacher_through_the_sampler_keeps_to_the_reference(model):
    prompts = [
        np.random.RandomState(size).randint(256, size=size).tolist() for size in (3, 9, 17, 30)
    ]
    practice, exercises, found, states = taught(model("dream"), prompts)
    each = np.split(states["labels"]["contraction"], np.cumsum(states["calls"])[:-1])

    def scripted(exercise, labels):
        call, filled = np.full(12, -1, np.int32), 0
        for number, positives in enumerate(labels):
            call[6 * (filled // 6) + np.flatnonzero(positives)] = number
            filled += positives.sum()
        return practice.request(exercise), practice.sampler(FollowLabels(call))

    # The rule says only where to commit: the tokens are the model's own, in the states it meets.
    replayed = practice.decode(model("dream"), map(scripted, exercises, each))
    for row, tokens, turns, calls in zip(
        replayed, found["tokens"], found["turns"], states["calls"], strict=True
    ):
        assert (row.tokens[-12:] == tokens[-12:]).all() and 2 <= row.nfe == calls <= 12
        assert (np.diff(np.array(row.commit_step[-12:])[np.argsort(turns[-12:])]) >= 0).all()
    assert states["calls"].min() < 12


def test_a_denoiser_that_ignores_context_contracts_to_a_call_a_block_and_a_chain_not_at_all():
    states = taught(stubs.sure(0.5, 0.9, 0.7, 0.8), [[stubs.C]])[-1]
    assert states["calls"].tolist() == [2]
    assert all(labels.all() for labels in states["labels"].values())

    def chain(table, tokens, slots):
        return jnp.where((jnp.roll(tokens, 1, 1) == stubs.MASK)[..., None], table[0], table[1])

    model = stubs.stub({"b": 0.6, "c": 0.4}, {"a": 1}, logits_of=chain)
    assert taught(model, [[stubs.C]])[-1]["calls"].tolist() == [12]


def test_unlabelled_positions_and_padded_states_add_nothing_to_the_loss():
    policy, read = shaken(untrained("contraction")), inputs(4)
    candidates, labels = read.open & (np.arange(4) < 3)[:, None], inputs(4, seed=1).open

    @jax.jit
    def measure(read, labels):
        states = objective.States(read, candidates, labels, np.ones(4, np.float32))
        return jax.value_and_grad(lambda of: objective.losses(policy, of, states).sum())(
            policy.parameters
        )

    junk = read._replace(confidence=np.where(np.arange(4)[:, None, None] < 3, read.confidence, 0.9))
    jax.tree.map(
        np.testing.assert_array_equal, measure(read, labels), measure(junk, labels ^ ~candidates)
    )
    assert measure(read, labels)[0] != measure(read, ~labels)[0]


def test_the_default_label_is_stable():
    config = {"train": "contraction", "model": "arithmetic_llada", "task": "arithmetic"}
    config |= {"prompts": 12, "batch_size": 2, "optimizer": {"learning_rate": 0.1}}
    assert recipe_for(config).config.teacher.labels == "stable"


@pytest.mark.parametrize(("weight", "best"), [(1.0, 0.9), (9.0, 0.5)])
def test_the_weight_of_the_negatives_divides_the_odds_of_the_best_score(weight, best):
    policy, labels = untrained("contraction", prior=0.5, prior_slope=0.0), np.arange(10)[None] < 9
    states = objective.States(inputs(1, 10), np.ones((1, 10), bool), labels, np.ones(1, np.float32))

    @jax.jit
    def loss(score):
        head = policy.parameters["head"] | {"bias": jax.scipy.special.logit(score)[None]}
        return objective.losses(policy, policy.parameters | {"head": head}, states, weight)[0]

    assert min((0.48, 0.5, 0.52, 0.88, 0.9, 0.92), key=loss) == best


def test_a_policy_may_attend_more_widely_than_its_start():
    config = {"train": "contraction", "model": "arithmetic_llada", "task": "arithmetic"}
    config |= {"prompts": 12, "batch_size": 2, "optimizer": {"learning_rate": 0.1}}
    config |= {"start": "arithmetic_llada_contraction"}
    usual = recipe_for(config).first.design
    wider = recipe_for(config | {"policy": {"scope": "response"}}).first.design
    assert usual.scope == "block" and wider == usual.model_copy(update={"scope": "response"})
