"""A model carries its own sampler, attention pattern and block length wherever it is written."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import dlm_jax
from dlm_jax import FixedCount, Sampler, UserError
from dlm_jax.checkpoints.model import describe
from tests.support import tiny, tiny_qwen3

FLAGS = ("--length", 40, "--mesh", "1,1", "--dtype", "float32", "--json")
TUNING = {"steps": 1, "batch_size": 2, "validation": 1, "mesh": (1, 1), "dtype": "float32"}
PROMPT = list(range(40, 51))


def named(checkpoint, family, name):
    return shutil.copytree(checkpoint(family), Path(name))


def fine_tuned(model, out="tuned", **keys):
    rows = [{"prompt": f"{n} and one", "response": f"is {n + 1}, I would say"} for n in range(6)]
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return dlm_jax.train("fine_tune", out, model=str(model), data="rows.jsonl", **TUNING | keys)


def blocks_of(model):
    config = describe(model).config
    return config.block_length, config.block_causal


@pytest.mark.parametrize(
    ("family", "name", "shown"),
    [
        ("a2d-qwen3", "Qwen3-0.6B-diffusion-bd3lm-v0.1", "block_length=32"),
        ("llada2", "LLaDA2.1-mini", "token_editing"),
    ],
)
def test_a_converted_model_decodes_as_its_source_did(dlm, checkpoint, family, name, shown):
    dlm_jax.export(dlm_jax.convert(named(checkpoint, family, name), "mine"), "again")

    found = [dlm("generate", "--model", of, *FLAGS, "Hi") for of in (name, "mine", "again")]

    assert found[0] == found[1] == found[2] and shown in found[0][2]
    assert found[0][1] != dlm("generate", "--model", checkpoint(family), *FLAGS, "Hi")[1]


@pytest.mark.parametrize("write", [dlm_jax.convert, dlm_jax.export])
@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("a2d-qwen3", "to-compare-with-bd3lm"),
        ("llada2", "before-llada2.1"),
        ("llada", "against-fast-dllm-v2-and-llada2.2"),
        ("llada", "llada-8b-base"),
    ],
)
def test_the_name_of_a_folder_that_we_write_changes_nothing(dlm, checkpoint, write, family, name):
    assert describe(write(checkpoint(family), name)).usage == describe(checkpoint(family)).usage


def test_a_hub_snapshot_is_known_by_its_repository(dlm, checkpoint):
    folder = named(checkpoint, "a2d-qwen3", "models--dllm-hub--Qwen3-bd3lm/snapshots/0123abc")
    assert blocks_of(folder) == (32, "from_response")


def test_python_decodes_a_block_diffusion_model_in_its_own_blocks(dlm, checkpoint, model):
    own = dlm_jax.load(named(checkpoint, "a2d-qwen3", "bd3lm"), "float32", (1, 1))
    spelt_out = Sampler(FixedCount(4), length=40, block_length=32, block_causal="from_response")

    found = dlm_jax.generate(own, [PROMPT], Sampler(FixedCount(4), length=40))

    assert found == dlm_jax.generate(model("a2d-qwen3"), [PROMPT], spelt_out)


def test_its_likelihood_counts_blocks_from_the_continuation(dlm, checkpoint):
    own = dlm_jax.load(named(checkpoint, "a2d-qwen3", "bd3lm"), "float32", (1, 1))
    (decoded,) = dlm_jax.generate(own, [PROMPT], Sampler(FixedCount(1), length=1))

    (found,) = dlm_jax.log_likelihood(own, [(PROMPT, decoded.tokens[-1:])])

    assert np.exp(found.value) == pytest.approx(decoded.confidence[-1], abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{}, {"lora.rank": 2}])
def test_a_fine_tuned_model_keeps_the_blocks_that_it_was_trained_in(dlm, checkpoint, keys):
    result = fine_tuned(checkpoint("sdar"), block_length=16, **keys).result

    assert blocks_of(result) == blocks_of(dlm_jax.convert(result, "mine")) == (16, "from_prompt")
    if keys:
        assert dlm_jax.load(checkpoint("sdar"), adapter=result).config.block_length == 16
        merged = dlm_jax.export(checkpoint("sdar"), "merged", adapter=result)
        assert blocks_of(merged) == (16, "from_prompt")


@pytest.mark.slow
def test_a_block_diffusion_model_is_trained_as_it_is_decoded(dlm, checkpoint):
    own = fine_tuned(named(checkpoint, "a2d-qwen3", "bd3lm"), "own")
    spelt_out = fine_tuned(checkpoint("a2d-qwen3"), "spelt_out", block_length=32)
    bidirectional = fine_tuned(checkpoint("a2d-qwen3"), "bidirectional")

    losses = [of.metrics[0]["loss"] for of in (own, spelt_out, bidirectional)]
    assert losses[0] == losses[1] != losses[2]
    assert blocks_of(own.result) == blocks_of(spelt_out.result) == (32, "from_response")


def test_a_merged_alignment_keeps_its_flow(dlm):
    merged = dlm_jax.convert("arithmetic_dream", "merged", adapter="arithmetic_dream_control")
    assert describe(merged).config.flow_strength == 0
    assert "flow: " in dlm("generate", "--model", merged, "--length", 4, "--mesh", "1,1", "1+1=")[2]


def test_a_base_model_gets_no_chat_template_unless_it_is_given_a_chat(dlm, checkpoint):
    base = dlm_jax.convert(named(checkpoint, "llada", "LLaDA-8B-Base"), "mine")
    Path("rows.jsonl").write_text('{"question": "Hi", "answer": "a"}')

    _, out, _ = dlm("generate", "--model", base, *FLAGS, "Hi")

    assert json.loads(out)["prompt_length"] == 2
    assert dlm_jax.examples("custom", base, data="rows.jsonl")[0].prompt == "Hi"


@pytest.mark.parametrize("family", ["sdar", "llada2", "a2d-qwen3", "llada-moe"])
def test_the_mask_that_config_json_names_is_used(tmp_path, family):
    settings = tiny_qwen3.config(family) | {"mask_token_id": 261}
    assert describe(tiny.write(family, tmp_path, settings, {"a": np.ones(1)})).config.mask_id == 261


@pytest.mark.parametrize("key", ["_moe_implementation", "_experts_implementation"])
def test_a_choice_of_kernel_in_config_json_is_ignored(tmp_path, checkpoint, key):
    settings = tiny_qwen3.config("llada2") | {key: "fused"}
    written = tiny.write("llada2", tmp_path, settings, {"a": np.ones(1)})
    assert describe(written).config == describe(checkpoint("llada2")).config


def test_a_tied_checkpoint_may_store_its_head_and_no_embedding(tmp_path, model):
    weights = tiny.weights("llama")
    weights["lm_head.weight"] = weights.pop("model.embed_tokens.weight")

    loaded = dlm_jax.load(tiny.write("llama", tmp_path, tensors=weights), "float32", (1, 1))

    np.testing.assert_array_equal(loaded.logits([PROMPT]), model("llama").logits([PROMPT]))


def test_a_mistake_in_the_file_is_named(dlm, checkpoint):
    folder = named(checkpoint, "sdar", "mine")
    (folder / "dlm_usage.json").write_text('{"format_version": 1, "block_length": -4}')
    with pytest.raises(UserError, match=r"dlm_usage\.json, block_length must be"):
        describe(folder)
