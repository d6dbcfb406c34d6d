import json
import shutil
import subprocess
import sys

import huggingface_hub
import jax
import numpy as np
import pytest

import dlm_jax
from dlm_jax import UserError
from dlm_jax.checkpoints import orbax_store
from dlm_jax.checkpoints.model import fingerprint, load_as_stored
from tests.support import tiny, tiny_qwen3

SHARD = "model-00002-of-00002.safetensors"
GATE = "model.transformer.blocks.1.ff_proj.weight"


@pytest.fixture
def source(checkpoint, tmp_path):
    return shutil.copytree(checkpoint("llada"), tmp_path / "source")


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.suffix != ".py"}


def same_weights(first, second):
    pair = (jax.device_get(model.network.weights) for model in (first, second))
    return jax.tree.all(jax.tree.map(np.array_equal, *pair))


@pytest.mark.parametrize("family", ["llada", "dream", "llama", "modernbert", "llada2"])
def test_convert_then_export_gives_back_every_file_bit_for_bit(
    checkpoint, model, tmp_path, monkeypatch, family
):
    monkeypatch.setattr(orbax_store, "PART_BYTES", 30_000)
    converted = dlm_jax.convert(checkpoint(family), tmp_path / "converted")
    loaded = load_as_stored(converted, "float32", (2, 4))
    original = load_as_stored(checkpoint(family), "float32", (1, 1))

    assert len(list((converted / "weights").iterdir())) > 1
    assert not list(converted.rglob("*.py"))
    stored = b"".join(path.read_bytes() for path in converted.rglob("*") if path.is_file())
    assert str(tmp_path).encode() not in stored
    assert same_weights(loaded, original)
    assert fingerprint(loaded) == fingerprint(original)
    assert loaded.config == model(family).config
    assert files(dlm_jax.export(converted, tmp_path / "back")) == files(checkpoint(family))


def test_weights_land_sharded_and_each_device_holds_one_whole_key_head(model):
    weights = model("dream", (2, 4)).network.weights

    def piece(array):
        return array.addressable_shards[0].data.shape

    assert piece(weights["layers"]["query"]) == (3, 8, 32)
    assert piece(weights["layers"]["down"]) == (3, 32, 12)
    assert piece(weights["layers"]["key"]) == (3, 8, 32)
    assert piece(weights["shared"]["head"]) == (66, 32)


def test_the_dtype_defaults_to_the_checkpoints(checkpoint):
    assert dlm_jax.load(checkpoint("llada")).dtype == "bfloat16"


def test_one_changed_weight_changes_the_fingerprint(source):
    before = fingerprint(load_as_stored(source, "float32", (1, 1)))
    weights = tiny.weights("llada")
    weights[GATE][3, 4] *= -1
    tiny.write_shards(source, weights)
    assert fingerprint(load_as_stored(source, "float32", (1, 1))) != before


def test_a_stored_head_is_used_even_if_the_config_ties_it(source, model):
    (source / "config.json").write_text(json.dumps(tiny.config("llada") | {"weight_tying": True}))
    assert same_weights(dlm_jax.load(source, "float32", (1, 1)), model("llada"))


def truncate(path):
    path.write_bytes(path.read_bytes()[:-10])


def rewritten(change):
    return lambda folder: tiny.write_shards(folder, change(tiny.weights("llada")))


def escaping_index(folder):
    (folder / tiny.INDEX).write_text(json.dumps({"weight_map": {GATE: f"../{SHARD}"}}))


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (lambda folder: (folder / SHARD).unlink(), f"{SHARD} is missing"),
        (lambda folder: truncate(folder / SHARD), f"{SHARD} is truncated"),
        (lambda folder: (folder / SHARD).write_bytes(b""), f"{SHARD} is truncated"),
        (rewritten(lambda w: w | {GATE: w[GATE][:-1]}), rf"{GATE} has shape \(47, 32\)"),
        (rewritten(lambda w: w | {"extra.weight": w[GATE]}), "unknown tensor extra.weight"),
        (
            rewritten(lambda w: {k: v for k, v in w.items() if k != GATE}),
            f"lacks the tensor {GATE}",
        ),
        (rewritten(lambda w: w | {GATE: w[GATE].astype("i1")}), f"{GATE} is stored as I8"),
        (lambda folder: (folder / tiny.INDEX).unlink(), "Pickled weights"),
        (escaping_index, "not a file name inside"),
        (lambda folder: truncate(folder / "config.json"), "config.json is not valid JSON"),
        (lambda folder: truncate(folder / "tokenizer.json"), "tokenizer files .* are damaged"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "has no tokenizer"),
    ],
)
def test_damage_is_named_and_nothing_is_written(source, tmp_path, damage, named):
    damage(source)

    with pytest.raises(UserError, match=named):
        dlm_jax.load(source)
    with pytest.raises(UserError, match=named):
        dlm_jax.convert(source, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


@pytest.mark.parametrize(
    ("family", "change", "named"),
    [
        ("llada", {"num_experts": 64}, "num_experts=64, which means a kind of mixture of experts"),
        ("dream", {"model_type": "illada"}, "'illada' is not implemented"),
        ("dream", {"block_causal": True}, "block-causal"),
        ("sdar_moe", {"decoder_sparse_step": 2}, "decoder_sparse_step"),
        ("sdar", {"attention_bias": True}, "attention_bias"),
        ("llada2", {"architectures": ["LLaDA22MoeModelLM"]}, r"LLaDA2\.2"),
        ("llada2", {"expert_capacity": 48}, "expert_capacity=48"),
        ("llada2", {"score_function": "softmax"}, "score_function"),
        ("llada2", {"norm_topk_prob": False}, "norm_topk_prob"),
        ("llada2", {"rotary_dim": 16}, "rotary_dim"),
        ("llada2", {"use_bias": True}, "use_bias"),
        ("llada2", {"n_group": 5}, "n_group=5"),
        ("llada-moe", {"moe_layer_freq": [0, 1, 1]}, "moe_layer_freq"),
        ("llada-moe", {"moe_router_enable_expert_bias": True}, "expert_bias"),
        ("llada-moe", {"shared_expert_intermediate_size": 8}, "shared_expert"),
        ("llada", {"model_type": "gpt2"}, "'gpt2' is not implemented"),
        ("llada", {"alibi": True}, "alibi=True"),
        ("llada", {"rope": False}, "rope=False"),
        ("llada", {"block_type": "sequential"}, "block_type"),
        ("llada", {"d_model": None}, "d_model"),
        ("llada", {"mask_token_id": 999}, "999 is outside"),
        ("dream", {"use_sliding_window": True}, "use_sliding_window"),
        ("llama", {"rope_scaling": {"rope_type": "llama3"}}, "rope_scaling"),
        ("llama", {"rope_parameters": {"rope_type": "yarn"}}, "yarn"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantised"),
        ("modernbert", {"mlp_bias": True}, "mlp_bias"),
    ],
)
def test_what_we_do_not_implement_is_refused_from_the_config_alone(tmp_path, family, change, named):
    writer = tiny_qwen3 if family in tiny_qwen3.FAMILIES else tiny
    (tmp_path / "config.json").write_text(json.dumps(writer.config(family) | change))
    with pytest.raises(UserError, match=named):
        dlm_jax.load(tmp_path)


def test_the_hub_is_asked_for_weights_only_after_the_config_fits(source, monkeypatch):
    asked = []

    def snapshot_download(repository, revision, allow_patterns, tqdm_class):
        asked.extend(allow_patterns)
        return source

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda repository, name, revision: asked.append(name)
    )
    assert dlm_jax.load("someone/model").config.layers == tiny.LAYERS
    assert SHARD in asked
    assert not any(name.endswith((".py", ".bin")) or "*" in name for name in asked)

    asked.clear()
    (source / "config.json").write_text(json.dumps({"model_type": "llada2_2_moe"}))
    with pytest.raises(UserError, match=r"LLaDA2\.2"):
        dlm_jax.load("someone/model")
    assert SHARD not in asked


def test_no_folder_is_overwritten_unasked(source, tmp_path):
    target = dlm_jax.convert(source, tmp_path / "out")
    (target / "vocab.json").touch()
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / "draft.tex").touch()

    with pytest.raises(UserError, match="already exists"):
        dlm_jax.convert(source, target)
    with pytest.raises(UserError, match="not a checkpoint"):
        dlm_jax.convert(source, tmp_path / "thesis", overwrite=True)
    with pytest.raises(UserError, match="holds the source"):
        dlm_jax.convert(source, source, overwrite=True)
    assert (target / "vocab.json").exists()
    dlm_jax.convert(source, target, overwrite=True)
    assert not (target / "vocab.json").exists()


def test_an_interrupted_overwrite_keeps_the_old_checkpoint(source, tmp_path, model):
    def interrupt(done, total):
        raise KeyboardInterrupt

    target = dlm_jax.convert(source, tmp_path / "out")
    with pytest.raises(KeyboardInterrupt):
        dlm_jax.convert(source, target, overwrite=True, on_progress=interrupt)

    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "source"]
    assert same_weights(dlm_jax.load(target, "float32", (1, 1)), model("llada"))


@pytest.mark.slow
def test_a_killed_conversion_leaves_nothing_that_loads_and_never_imported_torch(source, tmp_path):
    script = """
import os, sys, dlm_jax
from dlm_jax.checkpoints import orbax_store
orbax_store.PART_BYTES = 30_000
sys.modules["torch"] = None
dlm_jax.convert(*sys.argv[1:], on_progress=lambda done, total: done == total and os._exit(9))
"""
    killed = subprocess.run([sys.executable, "-c", script, source, tmp_path / "out"])

    assert killed.returncode == 9
    assert list(tmp_path.glob("*/weights/part-00000"))
    assert [path.parent for path in tmp_path.glob("*/config.json")] == [source]
    dlm_jax.convert(source, tmp_path / "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "source"]


def test_a_damaged_or_newer_converted_folder_is_named(source, tmp_path):
    target = dlm_jax.convert(source, tmp_path / "out")
    largest = max((target / "weights").rglob("d/*"), key=lambda path: path.stat().st_size)
    truncate(largest)
    with pytest.raises(UserError, match=f"{largest.name} is truncated"):
        dlm_jax.load(target)

    (target / orbax_store.MANIFEST).write_text('{"format_version": 99}')
    with pytest.raises(UserError, match="Upgrade dlm-jax"):
        dlm_jax.load(target)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"source": "nowhere"}, "sudoku_small"),
        ({"dtype": "float16"}, "bfloat16"),
        ({"mesh": (4, 4)}, "needs 16 devices"),
        ({"mesh": (8,)}, "two sizes"),
        ({"mesh": (0, 1)}, "two sizes"),
    ],
)
def test_bad_arguments_to_load_are_named(checkpoint, arguments, named):
    with pytest.raises(UserError, match=named):
        dlm_jax.load(**{"source": checkpoint("llada")} | arguments)
