"""Against the outputs of the official LLaDA2, SDAR, LLaDA-MoE, dllm and Fast-dLLM v2 code."""

import functools
import json

import jax
import numpy as np
import pytest

import dlm_jax
from tests.support import passes

FAMILIES = ["llada2", "sdar", "llada-moe", "a2d-qwen3", "a2d-qwen2"]
with_every_family = pytest.mark.parametrize("family", [*FAMILIES, "fast-dllm-v2"])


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


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "is_whole",
    [pytest.param(False, marks=pytest.mark.slow), pytest.param(True, marks=pytest.mark.exhaustive)],
)
def test_tokens_commit_steps_and_calls_match_in_a_mixed_batch(reference, is_whole):
    model, expected = reference
    cases = json.loads((expected / "cases.json").read_text())["cases"]
    cases = [case for case in cases if not case["quirks"]]
    assert len(cases) >= 8
    for case in cases[:: 1 if is_whole else 3]:
        settings = {key: value for key, value in case["settings"].items() if key != "variant"}
        sampler, prompts = dlm_jax.official(case["sampler"], **settings), case["prompts"]
        others = [other["prompts"][0] for other in cases[:3]]
        mixed = dlm_jax.generate(model, [*prompts, *others], sampler, batch_size=3)
        for row, result in enumerate(mixed[: len(prompts)]):
            assert not is_whole or [result] == dlm_jax.generate(
                model, [prompts[row]], sampler, ids=[row], batch_size=3
            )
            assert len(result.tokens) == result.prompt_length + settings["gen_length"]
            wanted, calls = expected_row(case, row, model.config.mask_id), case["denoise_calls"]
            if (case["name"], row) == ("bd3lm-batch", 0):  # Officially it goes on after its end.
                wanted, calls = {at: of for at, of in wanted.items() if of[1] < 4}, 4
            found = {at: (result.tokens[at], result.commit_step[at]) for at in wanted}
            assert (found, result.nfe) == (wanted, calls), case["name"]
            assert model.config.mask_id not in result.tokens


@pytest.mark.slow
@pytest.mark.parametrize("family", ["fast-dllm-v2"])
def test_fast_dllm_v2s_tokens_and_their_order(reference):
    """Our calls also count those that write a block's first token, which are marked -2 there."""
    model, expected = reference
    cases = json.loads((expected / "cases.json").read_text())["cases"]
    assert len(cases) == 9
    for case in cases:
        sampler = dlm_jax.official(case["sampler"], **case["settings"])
        prompts = [case["prompts"][0], case["prompts"][0][3:], case["prompts"][0][:-2]]
        result = dlm_jax.generate(model, prompts, sampler, batch_size=2)[0]
        (tokens,), (steps,) = case["tokens"], case["commit_step"]
        end, eos = min(len(tokens), len(result.tokens)), model.config.end_ids[0]
        if eos in tokens[result.prompt_length :]:
            end = tokens.index(eos, result.prompt_length) + 1
        assert end > result.prompt_length + 10 and result.tokens[:end] == tokens[:end], case["name"]
        ours, theirs = np.array(result.commit_step[:end]), np.array(steps[:end])
        denoised = ours - np.cumsum(theirs == -2)
        assert denoised[theirs >= 0].tolist() == theirs[theirs >= 0].tolist(), case["name"]


@with_every_family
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


@with_every_family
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
