"""`dlm_jax.Engine`: requests come and go at any time, and never affect each other."""

import dataclasses

import jax
import numpy as np
import pytest

from dlm_jax import Engine, FixedCount, Sampler, Threshold, UserError, generate
from dlm_jax.inference import engine as engines
from tests.support import programs
from tests.support.stubs import A, B, sure

PROMPTS = [np.random.RandomState(size).randint(200, size=size).tolist() for size in (3, 9, 40, 30)]
ONE_A_CALL = Sampler(FixedCount(1), length=6)
CACHED = Sampler(Threshold(0.6), length=8, block_length=4, cache="dual", temperature=0.5)


def finish(engine):
    """Each ticket's result, and the number of the call that finished it."""
    found = {}
    while not engine.is_finished:
        found |= {ticket: (of, engine.usage.calls) for ticket, of in engine.step(max_calls=1)}
    return found


def test_a_late_request_takes_the_next_free_slot():
    engine = Engine(sure(0.9), batch_size=2)
    first = engine.submit([B], ONE_A_CALL)
    engine.step(max_calls=2)
    second = engine.submit([B] * 50, Sampler(FixedCount(2), length=4))
    third = engine.submit([A], ONE_A_CALL)

    ends = {ticket: call for ticket, (_, call) in finish(engine).items()}
    assert ends == {first: 6, second: 4, third: 10}


@pytest.mark.parametrize("family", ["dream", "sdar"])
def test_a_result_is_that_of_generate_whenever_it_was_submitted(model, family):
    engine, found = Engine(model(family), batch_size=2), {}
    for at, prompt in enumerate(PROMPTS):
        assert engine.submit(prompt, CACHED, seed=3, id=7 + at) == at
        found |= engine.step(max_calls=2)
    found |= {ticket: of for ticket, (of, _) in finish(engine).items()}

    expected = generate(model(family), PROMPTS, CACHED, 3, ids=range(7, 11), batch_size=2)
    assert [found[at] for at in range(4)] == expected


def test_requests_of_another_program_or_width_wait_their_turn():
    engine = Engine(sure(0.9), batch_size=2)
    engine.submit([B], ONE_A_CALL)
    engine.step(max_calls=1)
    engine.submit([B] * 100, ONE_A_CALL)
    engine.submit([B], Sampler(Threshold(0.5), length=3))

    found = finish(engine)
    assert [(found[at][0].nfe, found[at][1]) for at in range(3)] == [(6, 6), (6, 12), (1, 13)]


def test_a_cancelled_request_gives_no_result_and_frees_its_slot():
    engine = Engine(sure(0.9), batch_size=1)
    running, queued, kept = (engine.submit([B], ONE_A_CALL) for _ in range(3))
    other = engine.submit([B], Sampler(Threshold(), length=2))
    engine.step(max_calls=2)
    assert [(ticket, of.nfe, of.done) for ticket, of in engine.under_way()] == [(running, 2, False)]

    for ticket in (running, queued, other, running, 99):
        engine.cancel(ticket)

    assert {ticket: call for ticket, (_, call) in finish(engine).items()} == {kept: 8}
    assert engine.step() == []


def test_an_engine_whose_last_request_was_cancelled_takes_new_ones():
    engine = Engine(sure(0.9), batch_size=1)
    ticket = engine.submit([B], ONE_A_CALL)
    engine.step(max_calls=2)
    engine.cancel(ticket)
    assert engine.is_finished

    ticket = engine.submit([B], ONE_A_CALL)
    assert finish(engine)[ticket][0].commit_step == [-1, *range(6)]


def with_weights(model, change):
    weights = change(jax.tree.map(lambda weight: weight, model.network.weights))
    return dataclasses.replace(model, network=dataclasses.replace(model.network, weights=weights))


@pytest.mark.parametrize("family", ["dream", "sdar"])
def test_a_row_that_diverges_fails_alone_and_leaves_its_slot_clean(model, family):
    def poisoned(weights):
        weights["shared"]["embedding"] = weights["shared"]["embedding"].at[250].set(np.nan)
        return weights

    sound = model(family)
    assert not sound.config.tied_head
    engine = Engine(with_weights(sound, poisoned), batch_size=2)
    for at, prompt in enumerate([PROMPTS[0], [5] * 60 + [250], *PROMPTS[1:]]):
        engine.submit(prompt, CACHED, seed=3, id=[7, "bad", 8, 9, 10][at])
    found = [of for _, (of, _) in sorted(finish(engine).items())]

    failed = found.pop(1)
    assert (failed.finish_reason, failed.done) == ("diverged", True)
    assert found == generate(sound, PROMPTS, CACHED, 3, ids=range(7, 11), batch_size=2)


@pytest.mark.parametrize("family", ["dream", "sdar"])
def test_new_weights_compile_nothing_and_leave_nothing_of_the_old_in_the_cache(model, family):
    old = model(family)
    new = with_weights(
        old, lambda of: of | {"layers": jax.tree.map(lambda w: w * 1.5, of["layers"])}
    )
    expected = generate(new, PROMPTS[2:3], CACHED, batch_size=2, ids=[1])
    engine = Engine(old, batch_size=2)
    engine.submit(PROMPTS[2], CACHED)
    engine.step(max_calls=2)
    engine.update(old)  # The first update compiles the clearing of a cache.

    with programs.compilations() as compiled:
        engine.update(new)
        ticket = engine.submit(PROMPTS[2], CACHED)
        found = finish(engine)

    assert not compiled
    assert (
        [found[ticket][0]] == expected != generate(old, PROMPTS[2:3], CACHED, batch_size=2, ids=[1])
    )
    assert found[0][0].done
    with pytest.raises(UserError, match="same config"):
        engine.update(model("llada"))


def test_a_faulty_rule_ends_only_its_own_requests():
    engine = Engine(sure(0.9), batch_size=1)
    engine.submit([B], Sampler(lambda seen: seen.confidence, length=2))
    ticket = engine.submit([B], ONE_A_CALL)

    with pytest.raises(UserError, match="booleans"):
        engine.step()
    assert finish(engine).keys() == {ticket}


def test_the_first_decode_says_that_it_is_compiling(capsys):
    engines._say_compiling.cache_clear()
    for _ in range(2):
        generate(sure(0.9), [[B]], ONE_A_CALL)
    assert capsys.readouterr().err.count("Compiling") == 1
