"""What makes a run or an adapter take a model for the same one, and what does not."""

import dataclasses
import json
import shutil

import jax
import numpy as np
import pytest

import dlm_jax
from dlm_jax import UserError
from dlm_jax.checkpoints.adapters import Adapter
from dlm_jax.checkpoints.identity import Denoiser, TensorSums, layers_checksum
from dlm_jax.checkpoints.model import base_sums, fingerprints, load_as_stored
from dlm_jax.models import adaptation
from dlm_jax.models.config import ModelConfig
from tests.support import lora, tiny

SOUND = "weights of model"
QUERY, KEY = (f"model.transformer.blocks.{{}}.{name}_proj.weight" for name in "qk")


@pytest.fixture
def source(checkpoint, tmp_path):
    return shutil.copytree(checkpoint("llada"), tmp_path / "source")


def prints(source, mesh=(1, 1)):
    return fingerprints(load_as_stored(source, "float32", mesh))


def transposed(folder):
    weights = tiny.weights("llada")
    tiny.write_shards(folder, weights | {QUERY.format(1): weights[QUERY.format(1)].T.copy()})


def swapped(first, second):
    weights = tiny.weights("llada")
    changes = {first: weights[second], second: weights[first]}
    return lambda folder: tiny.write_shards(folder, weights | changes)


def edited(name, **changes):
    def edit(folder):
        old = json.loads((folder / name).read_text()) if (folder / name).exists() else {}
        (folder / name).write_text(json.dumps(old | changes))

    return edit


@pytest.mark.parametrize(
    "change",
    [
        transposed,
        swapped(QUERY.format(0), QUERY.format(2)),
        swapped(QUERY.format(0), KEY.format(0)),
        edited("config.json", rms_norm_eps=1e-3),
        edited("generation_config.json", eos_token_id=7),
        edited("tokenizer_config.json", chat_template="another"),
        lambda folder: lora.write(folder, folder, "llada"),
    ],
)
def test_whatever_changes_the_outputs_changes_the_fingerprint(source, change):
    before = prints(source)[SOUND]
    change(source)
    assert prints(source)[SOUND] != before


def test_no_small_change_or_permutation_of_a_tensor_keeps_its_sum():
    tensor = np.random.default_rng(0).normal(size=(6, 6)).astype("f4")
    variants = [tensor, tensor.T, -tensor, tensor[::-1], tensor[:, ::-1], np.roll(tensor, 1)]
    for first in range(tensor.size):
        variants.append(nudged := tensor.copy())
        nudged.flat[first] = np.nextafter(tensor.flat[first], np.float32(9))
        for second in range(first):
            variants.append(exchanged := tensor.copy())
            exchanged.flat[[first, second]] = tensor.flat[[second, first]]
    assert len({TensorSums.of(variant).exact for variant in variants}) == len(variants)


def test_the_mesh_the_format_and_keys_without_effect_change_nothing(source, tmp_path):
    adapter = lora.write(tmp_path / "adapter", source, "llada")
    before = prints(adapter)
    edited("config.json", use_cache=True)(source)
    lora.write(adapter, shutil.copytree(source, tmp_path / "moved"), "llada")

    assert prints(dlm_jax.convert(adapter, tmp_path / "converted"), (2, 4)) == before
    lora.write(adapter, source, "llada", lora_alpha=1)
    assert not set(prints(adapter).values()) & set(before.values())


def test_a_new_config_field_changes_nothing_while_it_has_its_default(source):
    later = dataclasses.make_dataclass(
        "Later", [("registers", int, 0)], bases=(ModelConfig,), frozen=True, kw_only=True
    )
    model = load_as_stored(source, "float32", (1, 1))

    def with_config(**more):
        network = dataclasses.replace(model.network, config=later(**vars(model.config), **more))
        return fingerprints(dataclasses.replace(model, network=network))

    assert with_config() == fingerprints(model) != with_config(registers=8)


def test_the_shipped_model_keeps_the_fingerprints_that_stored_runs_know_it_by():
    assert prints("sudoku_small") == {"model": "48f503aa40b422f6", SOUND: "ad79da390fa82b7f"}


@pytest.mark.parametrize(
    ("family", "released"),
    [
        ("llada", "d0ba61c22cd90cbb"),
        ("dream", "eb70d90ae3af5d2b"),
        ("llama", "004a3e07c110d37e"),
        ("modernbert", "86eee09ed2b0be4a"),
    ],
)
def test_the_released_fingerprint_is_kept_even_if_more_end_tokens_are_found(
    checkpoint, tmp_path, family, released
):
    folder = shutil.copytree(checkpoint(family), tmp_path / "copy")
    edited("generation_config.json", eos_token_id=7)(folder)
    assert prints(folder)["model"] == released


def test_an_adapter_knows_its_layers_in_either_dtype_and_refuses_others(source, tmp_path):
    model = load_as_stored(source, "float32", (1, 1))
    changes = adaptation.no_change(model.config, 1, jax.random.key(0))
    layers = layers_checksum(base_sums(model))
    Adapter(changes, 1, Denoiser.of("tiny", model.network), {}, layers).save(
        own := tmp_path / "own"
    )

    dlm_jax.load(source, "bfloat16", (2, 2), adapter=own)
    dlm_jax.export(source, tmp_path / "merged", adapter=own)
    transposed(source)
    with pytest.raises(UserError, match="trained on tiny"):
        dlm_jax.load(source, adapter=own)
    with pytest.raises(UserError, match="trained on tiny"):
        dlm_jax.export(source, tmp_path / "wrong", adapter=own)


def test_a_policy_takes_a_model_with_lora_for_its_base(source, tmp_path):
    own = Denoiser.of("tiny", dlm_jax.load(source).network)
    tuned = dlm_jax.load(lora.write(tmp_path / "adapter", source, "llada"))
    assert own.is_same(tuned.config, tuned.network)


@pytest.mark.slow
def test_a_run_is_decoded_again_with_transposed_weights(dlm, source, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"question": "Why?", "answer": "So."}')
    keys = (f"model={source}", "task=custom", "data=rows.jsonl", "mesh=(1,1)", "settings.length=4")
    command = ("run", "benchmark", "--out", "out", *(f"--config.{key}" for key in keys))

    assert dlm(*command)[0] == 0
    assert "2 are reused" in dlm(*command)[2]
    transposed(source)
    assert "0 are reused" in dlm(*command)[2]
