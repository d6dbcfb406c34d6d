"""Continuous batching: what it costs, counted in rows, calls and programs."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dlm_jax import Engine, FixedSteps, Sampler, Threshold, UserError, generate, sharding
from dlm_jax.decoding import predict, scheduler
from dlm_jax.inference.generation import in_order
from dlm_jax.inference.job import Job
from dlm_jax.inference.request import Request
from dlm_jax.inference.running import next_batch
from dlm_jax.models.devices import Device
from dlm_jax.models.network import Network, flops_per_token
from dlm_jax.preflight.programs import Decoding
from tests.support import programs, stubs
from tests.support.engine import engine_for
from tests.support.stubs import A, B, sure
from tools.benchmark.workloads import SHAPES

PROMPTS = [[1, 2, 3], [9] * 20, [7, 5]]


def as_sure_as_the_prompt(table, tokens, metadata):
    """Sure of every mask if the pass holds a "b", and otherwise of none."""
    return (
        jnp.where((tokens == B).any(-1)[:, None, None], table[0], table[1]) + 0 * tokens[..., None]
    )


UNEVEN = stubs.stub({"c": 1.0}, {"c": 0.5, "7": 0.3, "9": 0.2}, logits_of=as_sure_as_the_prompt)


@pytest.mark.parametrize("cache", ["none", "prefix", "dual"])
def test_quick_rows_wait_for_slow_ones_neither_at_the_end_nor_at_each_block(cache):
    prompts = [[A] if number % 3 == 0 else [B] for number in range(300)]
    sampler = Sampler(Threshold(0.9), length=16, block_length=8, cache=cache)
    engine = engine_for(UNEVEN, prompts, sampler, batch_size=8)
    results, usage = in_order(engine), engine.usage

    assert [result.nfe for result in results] == [16, 2, 2] * 100
    assert 2000 <= usage.row_steps < 1.06 * 2000
    assert usage.calls > 10 * usage.launches  # The host is not asked whenever a row finishes.
    assert sum(result.seconds for result in results) == pytest.approx(usage.seconds)


def test_ten_times_the_prompts_take_ten_times_the_calls_and_no_more_memory():
    sampler = Sampler(Threshold(0.9), length=16, block_length=8, cache="dual")

    def cost(count):
        engine, held = engine_for(UNEVEN, [[A + at % 2] for at in range(count)], sampler, 4), 0
        while not engine.is_finished:
            engine.step(8)
            held = max(held, sum(array.nbytes for array in jax.live_arrays()))
        return engine.usage.calls, held

    few = cost(40)
    with programs.compilations() as compiled:
        many = cost(400)
    assert many[0] <= 10 * few[0]
    assert many[1] <= few[1]
    assert not compiled


@pytest.mark.slow
@pytest.mark.parametrize("cache", ["prefix", "dual"])
def test_rows_that_queue_on_several_shards_equal_their_lone_runs(model, cache):
    rng = np.random.RandomState(4)
    prompts = [rng.randint(256, size=rng.randint(1, 30)).tolist() for _ in range(41)]
    sampler = Sampler(Threshold(0.5), length=8, block_length=4, cache=cache, guidance=0.5)

    alone = generate(model("llada"), prompts, sampler, batch_size=1)
    assert len({result.nfe for result in alone}) > 2
    assert generate(model("llada", (2, 1)), prompts, sampler, batch_size=4) == alone


def test_rows_are_made_only_shortly_before_they_are_needed(monkeypatch):
    made, row = set(), Job.row
    monkeypatch.setattr(Job, "row", lambda job, layout: made.add(job.ticket) or row(job, layout))
    engine = engine_for(UNEVEN, [[A]] * 100, Sampler(Threshold(0.9), length=4), 2)

    next(engine.drain())

    assert len(made) == 16  # The devices hold 8, and the host the 8 that are next.
    assert len(in_order(engine)) == len(made) == 100


def test_a_bad_prompt_far_down_the_list_is_refused_before_any_call():
    with pytest.raises(UserError, match="Prompt 99"):
        engine_for(UNEVEN, [[A]] * 99 + [[1000]], Sampler(Threshold(0.9), length=4), 2)


def test_a_block_predicted_in_slices_gives_the_same_decode(model, monkeypatch):
    sampler = Sampler(Threshold(0.5), length=7, temperature=0.9, top_p=0.9, guidance=0.5)
    whole = generate(model("dream"), ["ab", "cde"], sampler)

    monkeypatch.setattr(predict, "MOST_LOGITS", 3 * 4 * 264)
    scheduler.advance.clear_cache()
    try:
        assert generate(model("dream"), ["ab", "cde"], sampler) == whole
    finally:
        scheduler.advance.clear_cache()


def batches(shape, lengths, response):
    """The layout, the slots and the prompts' lengths of each batch."""
    config, found = SHAPES[shape], []
    network = Network.abstract(config, Device(sharding.make_mesh((1, 1))), "float32")
    sampler = Sampler(Threshold(), length=response, block_length=32)
    waiting = [
        Decoding(config, "float32", sampler, Request(0, [1] * int(of))).job for of in lengths
    ]
    while waiting:
        jobs, size, slots = next_batch(network, waiting, None, expects_more=False)
        found.append((jobs[0].layout(size), slots, [len(job.request.prompt) for job in jobs]))
        waiting = [job for job in waiting if id(job) not in map(id, jobs)]
    return found


@pytest.mark.parametrize("space", [np.linspace, np.geomspace])
def test_forty_lengths_take_five_shapes_and_little_padding_at_full_size(space):
    lengths = space(15, 1510, 40).astype(int)
    found = batches("llada-8b", lengths, 256)

    def work(length):
        return length * flops_per_token(SHAPES["llada-8b"], length)

    padded = sum(max(slots, len(of)) * work(layout.length) for layout, slots, of in found)
    assert sorted(of for *_, prompts in found for of in prompts) == sorted(lengths)
    assert all(max(prompts) <= layout.response_start for layout, _, prompts in found)
    assert len(found) <= 5
    assert sum(work(length + 256) for length in lengths) > 0.8 * padded


def test_prompts_of_many_lengths_keep_their_shapes_when_the_response_is_shorter():
    shapes = [batches("tiny", np.geomspace(15, 1510, 40), of) for of in (64, 56, 40)]
    assert shapes[0] == shapes[1] == shapes[2] and len(shapes[0]) == 3


@pytest.mark.parametrize(("block_length", "shorter"), [(None, 66), (16, 65)])
def test_a_shorter_response_and_another_type_of_number_compile_nothing(
    model, block_length, shorter
):
    def decode(level, length):
        sampler = Sampler(Threshold(level), length=length, block_length=block_length, top_k=7)
        return generate(model("llada"), PROMPTS, sampler)

    with programs.compilations() as compiled:
        decode(0.9, 80)
        assert len(compiled) == 1
        results = decode(1, shorter) + decode(np.float64(0.5), 80)
        assert len(compiled) == 1
    assert [len(of.tokens) - of.prompt_length for of in results] == [shorter] * 3 + [80] * 3


def test_a_plain_function_sees_exactly_the_responses_width():
    def from_the_middle(seen):
        return -abs(np.arange(seen.masked.shape[1]) - seen.masked.shape[1] // 2 - 0.1) * seen.masked

    (result,) = generate(sure(0.9), [[B]], Sampler(FixedSteps(5, from_the_middle), length=5))
    assert result.commit_step == [-1, 4, 2, 0, 1, 3]


def test_samplers_that_differ_only_in_numbers_share_a_batch(model):
    loaded, usual = model("dream"), Sampler(Threshold(0.9), length=12, block_length=4, cache="dual")
    seeded = [
        (usual, 0),
        (dataclasses.replace(usual, rule=Threshold(0.3), length=7), 0),
        (dataclasses.replace(usual, temperature=0.8), 5),
    ]
    engine = Engine(loaded, 4, expects_more=False)
    for sampler, seed in seeded:
        for id_, prompt in enumerate(PROMPTS):
            engine.submit(prompt, sampler, seed, id=id_)

    with programs.compilations() as compiled:
        together = in_order(engine)
    assert len(compiled) <= 1
    assert together == [of for given in seeded for of in generate(loaded, PROMPTS, *given)]
