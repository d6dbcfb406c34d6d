"""An adapter's change is small, and must neither be rounded away nor repeated."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

import dlm_jax
from dlm_jax import UserError
from dlm_jax.checkpoints.adapters import load_adapter
from dlm_jax.checkpoints.model import load_as_stored, with_adapter
from dlm_jax.models.arrangement import arrange
from dlm_jax.models.devices import Device
from dlm_jax.models.layers import project
from tests.support import lora, tiny

TOKENS = np.arange(40, 64)[None]
TARGETS = ("q_proj", "v_proj", "up_proj", "o_proj", "down_proj", "query_key_value")


def test_a_change_far_below_bfloat16s_step_reaches_the_outputs(checkpoint, tmp_path):
    """The change is about a tenth of a step, so merging it would change few weights."""
    folder = lora.write(tmp_path / "lora", checkpoint("qwen2"), "qwen2", lora_alpha=0.02)
    layers = load_as_stored(folder, "bfloat16", (1, 1)).network.weights["layers"]
    layer = {name: of[1] for name, of in layers.items()}
    down, up = lora.factors("qwen2", ["q_proj", "v_proj"])["model.layers.1.self_attn.q_proj"]
    inputs = jax.random.normal(jax.random.key(0), (200_000, tiny.WIDTH), "bfloat16")

    adapted = project(Device(None), layer, "query", inputs).astype("f4")
    plain = project(Device(None), {"query": layer["query"]}, "query", inputs).astype("f4")

    wanted = 0.01 * inputs.astype("f4") @ down.T @ up.T
    share = np.vdot(adapted - plain, wanted) / np.vdot(wanted, wanted)
    assert share == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(("mesh", "how"), [((1, 1), False), ((1, 4), True)])
def test_factors_give_the_merged_logits_however_the_layers_are_arranged(
    checkpoint, tmp_path, mesh, how
):
    base = checkpoint("qwen2")
    folder = lora.write(tmp_path / "lora", base, "qwen2", TARGETS)
    exact = dlm_jax.load(lora.merged(tmp_path / "merged", base, "qwen2", TARGETS), None, (1, 1))
    stored = load_as_stored(folder, "bfloat16", mesh)
    network = arrange(stored.network, how)
    widened = jax.tree.map(lambda weight: weight.astype("float32"), network)

    found = dlm_jax.Model("", widened, stored.tokenizer).logits(TOKENS)

    assert any("/up" in name for name in network.weights["layers"])
    change = abs(exact.logits(TOKENS) - dlm_jax.load(base, "float32", (1, 1)).logits(TOKENS)).max()
    assert abs(np.asarray(found) - exact.logits(TOKENS)).max() < 0.02 * change


def test_a_whole_change_is_held_in_float32():
    plain, aligned = (load_as_stored("arithmetic_dream", "bfloat16", (1, 1)) for _ in range(2))
    adapter = load_adapter("arithmetic_dream_aligned")
    aligned = with_adapter(aligned, adapter)

    before, after = (of.network.weights["layers"]["query"][0] for of in (plain, aligned))

    np.testing.assert_allclose(after - before, adapter.changes["whole"]["query"][0], atol=1e-6)
    sampler = dlm_jax.Sampler(dlm_jax.Threshold(0.9), length=48)
    assert dlm_jax.generate(aligned.arranged(), ["3+4*2="], sampler)[0].text.endswith("Answer:4")


@pytest.mark.parametrize("write", [dlm_jax.convert, dlm_jax.export])
def test_a_merged_checkpoint_holds_the_change_exactly_and_refuses_it_again(
    checkpoint, tmp_path, write
):
    base = shutil.copytree(checkpoint("qwen2"), tmp_path / "base")
    folder = lora.write(tmp_path / "lora", base, "qwen2")
    expected = dlm_jax.load(folder, "float32", (1, 1)).logits(TOKENS)

    merged = write(base, tmp_path / "merged", adapter=folder)

    np.testing.assert_allclose(
        dlm_jax.load(merged, mesh=(1, 1)).logits(TOKENS), expected, atol=1e-4
    )
    shutil.rmtree(base)
    merged.rename(base)
    for load_twice in (lambda: dlm_jax.load(folder), lambda: dlm_jax.load(base, adapter=folder)):
        with pytest.raises(UserError, match="applied twice"):
            load_twice()


@pytest.mark.slow
def test_a_lora_that_was_trained_here_knows_its_base(dlm, checkpoint):
    base = shutil.copytree(checkpoint("llada"), Path("base"))
    Path("rows.jsonl").write_text(f"{json.dumps({'prompt': 'a', 'response': 'bc'})}\n" * 4)
    keys = {"steps": 2, "batch_size": 2, "validation": 1, "mesh": (1, 1), "lora.rank": 2}
    result = dlm_jax.train("fine_tune", "lora", model="base", data="rows.jsonl", **keys).result
    assert abs(next(iter(load_file(result / "adapter_model.safetensors").values()))).max() > 0
    dlm_jax.load(result, mesh=(1, 1))

    weights = tiny.weights("llada")
    weights["model.transformer.blocks.2.up_proj.weight"][0, 0] += 1
    tiny.write_shards(base, weights)

    with pytest.raises(UserError, match="its base had other weights"):
        dlm_jax.load(result, mesh=(1, 1))
