"""What a user's own method can count on: its state, its `Needs` and its `Decision`."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pytest

import dlm_jax
from dlm_jax import Decision, Needs, Sampler
from dlm_jax.inference.request import Request
from dlm_jax.preflight.programs import Decoding
from tests.support import stubs
from tests.support.stubs import A, B, C, sure
from tests.support.tiny import MASK, ROWS

RNG = np.random.RandomState(3)
PROMPTS = [RNG.randint(256, size=length).tolist() for length in (3, 9, 17, 30, 5, 12, 21)]


class Steady(NamedTuple):
    level: float = 0.3
    needs = Needs(probabilities=True)

    def init(self, seen):
        return jnp.zeros_like(seen.probabilities)

    def step(self, before, seen):
        moved = jnp.abs(seen.probabilities - before).sum(-1)
        return Decision((moved < 0.9) & (seen.confidence > self.level)), seen.probabilities


class Doubling:
    """Commits 1, 2, 4 and so on positions, from the left."""

    def init(self, seen):
        return jnp.ones_like(seen.step)

    def step(self, count, seen):
        return seen.best(-seen.position, count), 2 * count


def rule_of(function, **needs):
    function.needs = Needs(**needs)
    return function


def decode(rule, model=None, prompt=(B,), **settings):
    template = settings.pop("template", None)
    sampler = Sampler(rule, **{"length": 4} | settings)
    return dlm_jax.generate(model or sure(0.9), [list(prompt)], sampler, template=template)[0]


def test_the_state_is_carried_between_calls_and_starts_afresh_in_each_block():
    result = decode(Doubling(), length=14, block_length=7)
    assert result.commit_step[1:] == [0, 1, 1, 2, 2, 2, 2, 3, 4, 4, 5, 5, 5, 5]


def test_a_state_goes_with_a_template_and_a_budget():
    assert decode(Doubling(), template="{2}c{5}").commit_step[1:] == [0, 1, -1, 1, 2, 2, 2, 2]
    assert decode(Doubling(), length=7, budget=2, quota=False).commit_step[1:] == [0] + [1] * 6


@pytest.mark.parametrize("cache", ["none", "dual", pytest.param("prefix", marks=pytest.mark.slow)])
def test_a_rows_state_is_its_own_in_a_batch_that_is_refilled_on_a_mesh(model, cache):
    sampler = Sampler(Steady(), length=8, block_length=4, cache=cache)
    alone = [
        dlm_jax.generate(model("llada"), [prompt], sampler, ids=[id_])[0]
        for id_, prompt in enumerate(PROMPTS)
    ]
    assert dlm_jax.generate(model("llada", (2, 2)), PROMPTS, sampler, batch_size=2) == alone
    assert len({result.nfe for result in alone}) > 1


def test_a_written_token_can_be_replaced_but_a_given_one_cannot():
    def edit(seen):
        token = jnp.where(seen.written, C, seen.token)
        return Decision(seen.best(-seen.position, 1) | ~seen.masked, token)

    result = decode(rule_of(edit, revealed=True), prompt=(stubs.MASK, B), length=2)
    assert (result.tokens, result.commit_step) == ([C, B, C, A], [0, -1, 1, 2])


def test_a_written_token_can_be_masked_again():
    def once(seen):
        return Decision(seen.best(-seen.position, 1), remask=(seen.current != 0) & (seen.step == 1))

    assert decode(rule_of(once, revealed=True), length=3).commit_step == [-1, 2, 1, 3]


def test_finish_fills_every_block():
    def hasty(seen):
        return Decision(seen.best(-seen.position, 1), finish=seen.call[:, 0] == 2)

    result = decode(rule_of(hasty, response=True), length=8, block_length=2)
    assert (result.commit_step[1:], result.text) == ([0, 1] + [2] * 6, "a" * 8)


@pytest.mark.parametrize(
    "decide",
    [
        lambda seen: Decision(jnp.zeros_like(seen.masked)),
        lambda seen: Decision(seen.masked, remask=seen.written, hold=seen.step[:, 0] >= 0),
        lambda seen: Decision(seen.best(seen.confidence, 1), remask=seen.written),
        lambda seen: Decision(seen.own, jnp.full_like(seen.token, stubs.MASK)),
        lambda seen: Decision(seen.own, jnp.full_like(seen.token, 99), hold=seen.step[:, 0] >= 0),
    ],
)
def test_every_decode_ends_with_no_mask_whatever_the_rule_decides(decide):
    result = decode(rule_of(decide, revealed=True), block_length=2)
    assert result.text == "aaaa"
    assert result.nfe <= 2 * (4 * 2 + 16)


def test_only_a_rule_that_asks_for_distributions_has_them_kept(model):
    loaded = model("llada")

    def state_sizes(rule):
        program = Decoding(loaded.config, "float32", Sampler(rule, length=8), Request(0, [1, 2]))
        traced = program.trace(loaded.network.mesh, 2)
        return {of.shape[-1] for of in traced.jaxpr.out_avals if of.shape}

    assert ROWS in state_sizes(Steady()) - state_sizes(lambda seen: seen.masked)
    assert loaded.config.mask_id == MASK


class Shapeless(Doubling):
    def init(self, seen):
        return 0


class Forgetful(Doubling):
    def step(self, count, seen):
        return seen.masked


@pytest.mark.parametrize(
    ("rule", "named"),
    [
        (Shapeless(), "batch as its first axis"),
        (Forgetful(), "its decision and its next state"),
        (Doubling, "an instance"),
        (lambda seen: Decision(seen.masked, remask=seen.masked), r"Needs\(revealed=True\)"),
        (lambda seen: Decision(seen.masked, finish=seen.masked[:, 0]), r"Needs\(response=True\)"),
        (lambda seen: Decision(seen.masked, seen.confidence), "integers shaped like"),
        (
            lambda seen: seen.probabilities.max(-1) > 0,
            r"seen.probabilities.*Needs\(probabilities=True\)",
        ),
        (lambda seen: seen.logits.max(-1) > 0, r"Needs\(logits=True\)"),
        (lambda seen: seen.top[..., 0] > 0, r"Needs\(top=k\)"),
        (lambda seen: seen.target[..., 0] > 0, r"Needs\(mixture=0\)"),
        (lambda seen: seen.branch(1).masked, r"Needs\(branches=k\)"),
        (lambda seen: seen.with_block_length(2).masked, r"Needs\(longest_block=n\)"),
        (lambda seen: Decision(seen.masked, insert=seen.token), r"Needs\(room=n\)"),
        (lambda seen: Decision(seen.masked, branches=[seen]), r"Needs\(branches=k\)"),
        (lambda seen: Decision(seen.masked, notes=seen.masked.any()), "notes must have the batch"),
    ],
)
def test_a_mistake_in_a_rule_is_named(rule, named):
    with pytest.raises(dlm_jax.UserError, match=named):
        decode(rule)
