"""Against the outputs of the official LLaDA2, SDAR, LLaDA-MoE and dllm code."""

import functools
import json

import jax
import numpy as np
import pytest

import dlm_jax
from tests.support import passes

FAMILIES = ["llada2", "sdar", "llada-moe", "a2d-qwen3", "a2d-qwen2"]
pytestmark = pytest.mark.parametrize("family", FAMILIES)


@functools.cache
def load(folder):
    return dlm_jax.load(folder, "float32", (1, 1))


@pytest.fixture
def reference(external, family):
    folder = external(f"reference/{family}-tiny")
    return load(folder), folder / "expected"


def expected_row(case, row, mask):
    """The official canvas has a layout of its own, and may hold masks or end early after a stop."""
    length = sum(case["attention_mask"][row])
    start = len(case["attention_mask"][row]) - length
    if case["sampler"] == "dllm_mdlm":
        start = 0
    elif case["sampler"] == "dllm_bd3lm":
        start += -(start + length) % case["settings"]["block_length"]
    own = slice(start, start + length + case["settings"]["gen_length"])
    pairs = zip(case["tokens"][row][own], case["commit_step"][row][own], strict=True)
    return {at: pair for at, pair in enumerate(pairs) if pair[0] != mask}


@pytest.mark.slow
def test_tokens_commit_steps_and_calls_match_alone_and_in_a_mixed_batch(reference):
    model, expected = reference
    cases = json.loads((expected / "cases.json").read_text())["cases"]
    cases = [case for case in cases if not case["quirks"]]
    assert len(cases) >= 8
    for case in cases:
        settings = {key: value for key, value in case["settings"].items() if key != "variant"}
        sampler, prompts = dlm_jax.official(case["sampler"], **settings), case["prompts"]
        others = [other["prompts"][0] for other in cases[:3]]
        mixed = dlm_jax.generate(model, [*prompts, *others], sampler, batch_size=3)
        for row, result in enumerate(mixed[: len(prompts)]):
            assert [result] == dlm_jax.generate(
                model, [prompts[row]], sampler, ids=[row], batch_size=3
            )
            assert len(result.tokens) == result.prompt_length + settings["gen_length"]
            wanted, calls = expected_row(case, row, model.config.mask_id), case["denoise_calls"]
            if (case["name"], row) == ("bd3lm-batch", 0):  # Officially it goes on after its end.
                wanted, calls = {at: of for at, of in wanted.items() if of[1] < 4}, 4
            found = {at: (result.tokens[at], result.commit_step[at]) for at in wanted}
            assert (found, result.nfe) == (wanted, calls), case["name"]
            assert model.config.mask_id not in result.tokens


def test_logits_and_hidden_states(reference):
    model, expected = reference
    stored = dict(np.load(expected / "logits.npz"))

    @jax.jit
    def run(network, ids, block):
        metadata = passes.unmasked(ids >= 0)
        hidden, _ = network.forward(
            network.embed(ids), metadata._replace(blocks=metadata.positions // block)
        )
        return network.head(hidden), hidden

    logits, hidden = run(model.network, stored["input_ids"], stored.get("block_length", 10**6))
    assert abs(logits - stored["logits"]).max() < 3e-4
    assert abs(hidden - stored["hidden"]).max() < 1e-4
    for block in (4, 8):
        if (other := stored.get(f"block{block}_logits")) is not None:
            assert abs(run(model.network, stored["input_ids"], block)[0] - other).max() < 3e-4
    last, _ = run(model.network, stored["long_input_ids"], stored.get("long_block_length", 10**6))
    assert abs(last[:, -4:] - stored["long_logits_last4"]).max() < 2e-3
    if "padded_logits" in stored:
        ids, live = stored["padded_input_ids"], stored["padded_attention_mask"] == 1
        assert abs(model.logits(ids, live) - stored["padded_logits"])[live].max() < 3e-4


def test_tokenization(reference):
    model, expected = reference
    stored = json.loads((expected / "tokenization.json").read_text())
    ids = stored["special_ids"]

    assert (model.config.mask_id, model.config.end_ids[0]) == (ids["mask"], ids["eos"])
    assert ids["eot"] in model.config.end_ids
    for case in stored["encode"]:
        assert model.tokenizer.encode(case["text"]) == case["ids"]
        assert model.tokenizer.decode(case["ids"], keep_special=True) == case["decoded"]
    chats = [chat for chat in stored["chat"] if chat.get("add_generation_prompt", True)]
    assert chats
    for chat in chats:
        assert model.tokenizer.encode_chat(chat["messages"]) == chat["ids"]
