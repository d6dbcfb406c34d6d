"""A prompt's result does not depend on its batch, its bucket or the devices."""

import itertools

import numpy as np
import pytest

from dlm_jax import Sampler, Threshold, Vanilla, generate, scores
from dlm_jax.inference.request import Request
from dlm_jax.inference.shapes import Size, bucket

RNG = np.random.RandomState(2)
PROMPTS = [RNG.randint(256, size=length).tolist() for length in (3, 17, 30, 9, 24)]


def sampling(cache):
    rule = Threshold(0.7, scores.Noisy(scores.confidence, 0.2))
    return Sampler(rule, length=8, block_length=4, cache=cache, temperature=0.8, top_p=0.95)


@pytest.mark.parametrize(
    ("family", "cache"),
    [("llada", "none"), ("llada", "prefix"), ("dream", "dual"), ("modernbert", "dual")],
)
def test_alone_batched_refilled_and_rebucketed(model, monkeypatch, family, cache):
    sampler = sampling(cache)
    alone = [generate(model(family), [p], sampler, 3, ids=[i])[0] for i, p in enumerate(PROMPTS)]

    assert len({result.nfe for result in alone}) > 1
    monkeypatch.setattr(Request, "size", lambda *_: Size(96, 16))
    backwards = generate(model(family), PROMPTS[::-1], sampler, 3, ids=range(5)[::-1], batch_size=2)
    assert backwards[::-1] == alone


ALWAYS = [
    ("llada", "none", (8, 1)),
    ("llada", "prefix", (1, 8)),
    ("dream", "dual", (8, 1)),
    ("dream", "none", (2, 4)),
    ("modernbert", "dual", (4, 2)),
]
EVERY = itertools.product(("llada", "dream"), ("none", "prefix", "dual"), ((8, 1), (2, 4), (1, 8)))


@pytest.mark.parametrize(
    ("family", "cache", "mesh"),
    ALWAYS
    + [pytest.param(*case, marks=pytest.mark.exhaustive) for case in EVERY if case not in ALWAYS],
)
def test_any_mesh_gives_one_devices_tokens(model, family, cache, mesh):
    alone = generate(model(family), PROMPTS, sampling(cache), 3, batch_size=1)
    assert generate(model(family, mesh), PROMPTS, sampling(cache), 3) == alone


def test_seed_id_and_sample_each_change_the_noise(model):
    def tokens(seed, id_):
        sampler = Sampler(Vanilla(4), length=8, temperature=1.0)
        results = generate(model("llada"), ["a"], sampler, seed, ids=[id_], num_samples=2)
        return [tuple(result.tokens) for result in results]

    assert tokens(0, "x") == tokens(0, "x")
    assert len({*tokens(0, "x"), *tokens(1, "x"), *tokens(0, "y")}) == 6


def test_buckets_are_few_and_waste_little():
    lengths = range(128, 4097)
    assert len({bucket(length) for length in lengths}) == 21
    assert all(length <= bucket(length) <= 1.25 * length for length in lengths)
