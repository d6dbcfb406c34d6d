import itertools
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dlm_jax
from dlm_jax import Factor, FixedSteps, Flow, Sampler, Threshold, UserError
from dlm_jax.inference.registry import make_sampler
from dlm_jax.methods.budget import WithinBudget
from dlm_jax.methods.flow import method as flow
from dlm_jax.methods.flow.method import StepSize, commit_nothing
from tests.support import plain_writers, stubs

PROMPTS = [np.random.RandomState(size).randint(256, size=size).tolist() for size in (3, 9, 17, 30)]
BLOCKS = {"length": 16, "block_length": 8}


def outputs(model, sampler):
    return [(r.tokens, r.commit_step, r.nfe) for r in dlm_jax.generate(model, PROMPTS, sampler)]


class AllOrNothing(NamedTuple):
    rule: object

    def __call__(self, reading):
        return StepSize(self.rule(reading.seen).astype(jnp.float32))


def standing_still(reading):
    return StepSize(jnp.zeros_like(reading.seen.confidence))


def at_random(reading):
    return StepSize(reading.seen.uniform() ** 2)


@pytest.mark.parametrize(
    ("family", "rule", "cache"), [("llada", Threshold(0.6), "none"), ("dream", Factor(1.5), "dual")]
)
def test_all_or_nothing_steps_are_the_discrete_sampler(model, family, rule, cache):
    moving = Flow(strength=1.0, pace=AllOrNothing(rule))
    continuous = Sampler(commit_nothing, flow=moving, budget=16, quota=False, cache=cache, **BLOCKS)
    discrete = outputs(model(family), Sampler(rule, cache=cache, **BLOCKS))
    assert outputs(model(family), continuous) == discrete
    assert any(nfe < 16 for *_, nfe in discrete)


def test_with_no_step_only_the_quota_acts(model):
    still = Sampler(commit_nothing, flow=Flow(pace=standing_still), budget=6, **BLOCKS)
    assert outputs(model("llada"), still) == outputs(
        model("llada"), Sampler(FixedSteps(3), **BLOCKS)
    )


def test_the_hint_rule_at_no_strength_is_a_threshold_with_the_quota(model):
    def hinted(strength):
        settings = {"pace": "hint", "commit_at": 0.6, "strength": strength, "budget": 7}
        return outputs(model("llada"), make_sampler("flow", settings | BLOCKS))

    assert (
        hinted(0)
        == outputs(model("llada"), Sampler(Threshold(0.6), budget=7, **BLOCKS))
        != hinted(1)
    )


@pytest.mark.parametrize(
    ("family", "cache", "mixture", "mesh"),
    [
        ("llada", "none", 0, (1, 1)),
        ("llada", "dual", 4, (1, 1)),
        ("dream", "none", 1, (1, 1)),
        ("dream", "dual", 0, (2, 2)),
    ],
)
def test_the_compiled_flow_equals_a_plain_one(model, family, cache, mixture, mesh):
    settings = BLOCKS | {"budget": 11, "cache": cache, "mixture": mixture}
    settings |= {"strength": 0.7, "commit_at": 0.6, "edits": 2, "gamma": 2}

    def plainly(**changes):
        return [plain_writers.flow(family, prompt, settings | changes) for prompt in PROMPTS]

    assert outputs(model(family, mesh), make_sampler("flow", settings)) == plainly()
    assert plainly(strength=0) != plainly() != plainly(edits=0)


class Watched(flow.WithFlow):
    def step(self, state, seen):
        decision, state = super().step(state, seen)
        return decision._replace(notes=(seen.after(decision).canvas, state[1])), state


def watched(model, sampler, sample=0):
    """The row and the flow's state after each call."""
    own = sampler.for_model(model.config)
    rule = Watched(WithinBudget(own.rule, own.budget, own.quota), own.flow)
    results = dlm_jax.generate(model, [[stubs.C]], Sampler(rule, length=own.length), ids=[sample])
    return [jax.tree.map(itemgetter(at), results[0].notes) for at in range(results[0].nfe)]


def test_synchronous_steps_towards_a_fixed_target_follow_the_straight_path():
    model, moving = (
        stubs.soft(stubs.stub({"a": 0.75, "b": 0.25})),
        Flow(pace=flow.synchronous, commit_at=2, edits=0),
    )
    calls = watched(model, Sampler(commit_nothing, length=2, budget=5, quota=False, flow=moving))
    target = np.array([-1, 0, 0.75, 0.25, 0, 0, 0])
    assert len(calls) == 5
    for done, (_, motion) in enumerate(calls[:-1], 1):
        assert motion.offset[:2] == pytest.approx(np.tile(done / 5 * target, (2, 1)), abs=1e-6)


def fickle(table, embeddings, slots):
    """Turns against whatever a position holds."""
    return table[0] - 12 * embeddings


def test_for_any_steps_a_state_is_a_mixture_and_the_decode_keeps_its_promises():
    model = stubs.soft(stubs.stub({"a": 0.5, "b": 0.3, "c": 0.2}, logits_of=fickle))
    sampler = Sampler(
        commit_nothing,
        length=6,
        budget=12,
        quota=False,
        flow=Flow(strength=1, edits=2, pace=at_random),
    )
    most_edits = 0
    for sample in range(8):
        calls = watched(model, sampler, sample)
        assert len(calls) <= 12 and not calls[-1][0].masked.any()
        for (before, earlier), (row, motion) in itertools.pairwise(calls):
            state, is_open = motion.offset + np.eye(7)[stubs.MASK], row.masked[row.response_start :]
            assert state.min() > -1e-6 and state.sum(-1) == pytest.approx(1, abs=1e-5)
            assert state[:, stubs.MASK] == pytest.approx(1 - motion.progress, abs=1e-5)
            has_fallen = is_open & (motion.progress < earlier.progress)
            assert (motion.edits > earlier.edits)[has_fallen].all()
            assert (row.tokens == before.tokens)[~before.masked].all()
            most_edits = max(most_edits, motion.edits.max())
    assert most_edits == 2


def test_a_position_can_change_its_mind():
    def second_thoughts(table, embeddings, slots):
        return jnp.where(embeddings[..., stubs.MASK, None] == 1, table[0], table[1])

    model = stubs.soft(
        stubs.stub({"a": 0.6, "b": 0.4}, {"b": 0.99, "a": 0.01}, logits_of=second_thoughts)
    )
    flowing = Sampler(commit_nothing, length=1, budget=9, quota=False, flow=Flow(commit_at=0.95))
    assert dlm_jax.generate(model, ["c"], flowing)[0].text == "b"
    assert dlm_jax.generate(model, ["c"], Sampler(Threshold(), length=1))[0].text == "a"


def test_a_budget_is_hard_and_what_a_block_leaves_goes_to_the_next():
    sampler = Sampler(Threshold(0.9), length=8, block_length=4, budget=5)
    result = dlm_jax.generate(stubs.sure(*[0.95] * 5, 0.5), ["c"], sampler)[0]
    assert result.commit_step[1:] == [0, 0, 0, 0, 1, 2, 3, 4]
    assert dlm_jax.generate(stubs.sure(0.5), ["c"], sampler)[0].commit_step[1:] == [
        0,
        0,
        1,
        1,
        2,
        2,
        3,
        4,
    ]
    with pytest.raises(UserError, match="2 blocks, and a budget of 1"):
        dlm_jax.generate(
            stubs.sure(0.5), ["c"], Sampler(Threshold(), length=8, block_length=4, budget=1)
        )


def test_remasking_shows_a_growing_share_and_may_take_a_token_back():
    def swayed(table, tokens, slots):
        """The first position is the surest until it is written, and then the least sure."""
        is_written = (tokens != stubs.MASK) & (slots.positions == 1)
        return jnp.where(is_written[..., None], table[9], stubs.by_position(table, tokens, slots))

    rows = [{"a": p, "c": 1 - p} for p in (1 - 1e-9, 0.99, 0.9, 0.8)] + [{"b": 0.6, "c": 0.4}]
    model = stubs.stub(*rows, logits_of=swayed)
    sampler = make_sampler("confidence", {"length": 3, "steps": 3, "remask": True})
    calls = list(dlm_jax.stream(model, [[stubs.C]], sampler))
    assert [model.tokenizer.decode(row.tokens[1:], keep_special=True) for row in calls] == [
        "a__",
        "_aa",
        "aaa",
    ]
    assert calls[-1].commit_step[1:] == [2, 1, 1]
