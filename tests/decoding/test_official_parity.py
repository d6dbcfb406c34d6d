"""Against the outputs of the official LLaDA, Dream and Fast-dLLM code."""

import functools
import json

import jax
import numpy as np
import pytest

import dlm_jax
from dlm_jax.checkpoints.families import identify
from tests.support import passes

pytestmark = pytest.mark.parametrize("family", ["llada", "dream"])


@functools.cache
def load(folder):
    return dlm_jax.load(folder, "float32", (1, 1))


@pytest.fixture
def reference(external, family):
    folder = external(f"reference/{family}-tiny")
    return load(folder), folder / "expected"


@pytest.mark.slow
def test_tokens_commit_steps_and_nfe_match_exactly(reference):
    model, expected = reference
    cases = json.loads((expected / "cases.json").read_text())["cases"]
    cases = [case for case in cases if case["sampler"] != "fastdllm_dream"]
    assert len(cases) >= 19
    for case in cases:
        sampler = dlm_jax.official(case["sampler"], **case["settings"])
        results = dlm_jax.generate(model, case["prompts"], sampler)
        for row, result in enumerate(results):
            assert model.config.mask_id not in result.tokens, case["name"]
            if not case["quirks"]:
                padding = case["attention_mask"][row].count(0)
                assert result.tokens == case["tokens"][row][padding:], case["name"]
                assert result.commit_step == case["commit_step"][row][padding:], case["name"]
                assert result.nfe == case["nfe"], case["name"]


def test_logits_and_hidden_states(reference):
    model, expected = reference
    stored = np.load(expected / "logits.npz")
    ids, live = stored["padded_input_ids"], stored["padded_attention_mask"] == 1
    hidden, _ = jax.jit(lambda n: n.forward(n.embed(ids), passes.unmasked(live)))(model.network)

    assert abs(model.logits(stored["input_ids"]) - stored["logits"]).max() < 3e-4
    assert abs(model.logits(ids, live) - stored["padded_logits"])[live].max() < 3e-4
    assert abs(hidden - stored["padded_hidden"])[live].max() < 5e-5
    last = model.logits(stored["long_input_ids"])[:, -4:]
    assert abs(last - stored["long_logits_last4"]).max() < 2e-3


@pytest.mark.parametrize("cache", ["prefix", "dual"])
def test_cached_logits(reference, cache):
    model, expected = reference
    stored = np.load(expected / "logits.npz")
    first, second = stored["cache_fill_ids"], stored["cache_step_ids"]
    start, end = stored["cache_block"]
    window = slice(start, end if cache == "dual" else None)
    cached = jax.jit(lambda network: network.head(passes.cached(network, first, second, window)))

    logits = cached(model.network)[:, : end - start]
    assert abs(logits - stored[f"cache_{cache}_logits"]).max() < 3e-4


def test_tokenization(reference):
    model, expected = reference
    stored = json.loads((expected / "tokenization.json").read_text())
    ids = stored["special_ids"]

    assert (model.config.mask_id, model.config.end_ids) == (ids["mask"], (ids["eos"], ids["eot"]))
    for case in stored["encode"]:
        assert model.tokenizer.encode(case["text"]) == case["ids"]
        assert model.tokenizer.decode(case["ids"], keep_special=True) == case["decoded"]
        without_special = case["decoded_skip_special"].replace("<|im_end|>", "")
        assert model.tokenizer.decode(case["ids"]) == without_special
    chats = [chat for chat in stored["chat"] if chat.get("add_generation_prompt", True)]
    assert chats
    for chat in chats:
        assert model.tokenizer.render_chat(chat["messages"]) == chat["text"]
        assert model.tokenizer.encode_chat(chat["messages"]) == chat["ids"]


def test_the_real_config_implies_exactly_the_real_tensors(external, family):
    folder = (
        external("reference/real-configs") / {"llada": "llada-8b", "dream": "dream-v0-7b"}[family]
    )
    places = identify(json.loads((folder / "config.json").read_text())).places()
    shapes = json.loads((folder / "tensors.json").read_text())["shapes"]

    assert {name: list(place.shape) for name, place in places.items()} == shapes
