"""A folder or a hub id means the model that `transformers` would load, or it is refused."""

import json
import shutil
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import pytest
from safetensors.numpy import save_file

import dlm_jax
from dlm_jax import UserError
from dlm_jax.checkpoints.model import describe
from tests.support import lora, tiny

OLD, NEW, TUNED = "a" * 40, "b" * 40, "c" * 40


@pytest.fixture
def edited(checkpoint, tmp_path):
    def edit(family, name="copy", **changes):
        folder = shutil.copytree(checkpoint(family), tmp_path / name)
        (folder / "config.json").write_text(json.dumps(tiny.config(family) | changes))
        return folder

    return edit


def final_norm(source, **options):
    model = dlm_jax.load(source, "float32", (1, 1), **options)
    return np.asarray(model.network.weights["shared"]["final_norm"])


def with_final_norm(value):
    return tiny.weights("qwen2") | {"model.norm.weight": np.full(tiny.WIDTH, value, "f4")}


def test_an_end_token_counts_whichever_file_names_it(edited):
    folder = edited("llama", eos_token_id=None)
    assert describe(folder).config.end_ids == (tiny.EOS, tiny.EOT)  # These are the tokenizer's.

    (folder / "generation_config.json").write_text('{"eos_token_id": [7, 9, 5000]}')
    assert describe(folder).config.end_ids == (7, 9, tiny.EOS, tiny.EOT)

    (folder / "generation_config.json").write_text('{"eos_token_id": "</s>"}')
    with pytest.raises(UserError, match=r"eos_token_id in generation_config\.json"):
        describe(folder)


@pytest.mark.parametrize(
    ("changes", "theta"),
    [
        ({"rope_scaling": {"rope_type": "default"}}, 500),
        ({"rope_scaling": {"type": "default", "rope_theta": 70}}, 70),
        ({"rope_parameters": {"rope_type": "default", "rope_theta": 90}}, 90),
        ({"rope_scaling": {}, "rope_parameters": None}, 500),
    ],
)
def test_plain_rope_loads_however_it_is_written(edited, changes, theta):
    assert describe(edited("llama", **changes)).config.rope_theta == theta


def test_modernberts_sliding_window_is_its_radius(edited):
    assert describe(edited("modernbert", sliding_window=3)).config.local_radius == 3


@pytest.mark.parametrize(
    ("family", "changes", "named"),
    [
        ("llama", {"rope_parameters": {"type": "longrope", "factor": 2}}, "longrope"),
        ("llada", {"rope_parameters": {"type": "linear", "factor": 2}}, "linear"),
        ("llada", {"rope_scaling": {"type": "dynamic", "factor": 2}}, "dynamic"),
        ("dream", {"rope_scaling": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ("llama", {"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "yarn"),
        ("llama", {"rope_scaling": "linear"}, "rope_scaling"),
        ("modernbert", {"rope_parameters": {"sliding_attention": {"type": "linear"}}}, "linear"),
        ("modernbert", {"rope_scaling": {"rope_type": "yarn"}}, "yarn"),
        ("modernbert", {"layer_types": ["full_attention"]}, "layer_types"),
        ("qwen2", {"is_causal": False}, "is_causal"),
        ("llama", {"transformers_weights": "other.safetensors"}, "transformers_weights"),
    ],
)
def test_a_key_that_would_change_the_model_is_refused_by_name(edited, family, changes, named):
    with pytest.raises(UserError, match=named):
        describe(edited(family, **changes))


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "module._orig_mod."])
def test_a_wrappers_prefix_is_shown(edited, prefix):
    folder = edited("llada")
    tiny.write_shards(folder, {prefix + name: of for name, of in tiny.weights("llada").items()})
    with pytest.raises(UserError, match=f"begin with '{prefix}'"):
        dlm_jax.load(folder)


def test_a_single_file_wins_over_an_index_and_over_our_own_layout(edited, tmp_path):
    sharded = edited("qwen2")
    for folder in (dlm_jax.convert(sharded, tmp_path / "converted"), sharded):
        save_file(with_final_norm(3), folder / "model.safetensors")
        assert (final_norm(folder) == 3).all()


def test_a_checkpoint_wins_over_a_folder_called_model_inside_it(edited):
    outer = edited("qwen2")
    edited("llada", "copy/model")
    assert describe(outer).config.causal


def test_bfloat16_weights_are_widened_if_the_config_names_another_dtype(edited):
    assert dlm_jax.load(edited("llama", dtype="float32"), mesh=(1, 1)).dtype == "float32"


@pytest.fixture
def hub(edited, tmp_path, monkeypatch):
    """The real client, offline, on a cache with two commits of a model and an adapter of one."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    for commit, value in ((OLD, 2), (NEW, 3)):
        folder = edited("qwen2", f"hub/models--lab--base/snapshots/{commit}")
        tiny.write_shards(folder, with_final_norm(value))
    # This repository also holds merged weights, to which the adapter must not be added again.
    tuned = edited("qwen2", f"hub/models--lab--tuned/snapshots/{TUNED}")
    lora.write(tuned, "lab/base", "qwen2", revision="v1")
    for name, ref, commit in (("base", "main", NEW), ("base", "v1", OLD), ("tuned", "main", TUNED)):
        (refs := tmp_path / f"hub/models--lab--{name}/refs").mkdir(exist_ok=True)
        (refs / ref).write_text(commit)
    return tuned


def test_a_hub_id_may_name_a_revision(hub):
    names = ("lab/base", "lab/base@v1", f"lab/base@{OLD}", "lab/tuned")
    assert [final_norm(name)[0] for name in names] == [3, 2, 2, 2]
    assert describe("lab/tuned").revisions == {"lab/base": OLD, "lab/tuned": TUNED}
    with pytest.raises(UserError, match="lab/base@v9 is not on this disk"):
        dlm_jax.load("lab/base@v9")


def test_an_adapter_may_come_from_the_hub(hub):
    models = (dlm_jax.load("lab/base@v1", adapter="lab/tuned"), dlm_jax.load("lab/tuned"))
    first, second, plain = (of.logits([[5, 6, 7]]) for of in (*models, dlm_jax.load("lab/base@v1")))
    assert np.array_equal(first, second) and not np.array_equal(first, plain)


@pytest.mark.slow
def test_a_run_and_a_training_record_the_commit_that_they_read(hub, dlm):
    Path("rows.jsonl").write_text('{"question": "Why?", "answer": "So."}\n' * 2)
    shared = ("model=lab/base@v1", "data=rows.jsonl", "mesh=(1,1)")
    for verb, config, *keys in (
        ("run", "benchmark", "task=custom", "settings.length=4"),
        ("train", "fine_tune", "steps=1", "batch_size=1"),
    ):
        flags = (f"--config.{key}" for key in (*shared, *keys))
        status, _, error = dlm(verb, config, "--out", verb, *flags)
        assert status == 0, error
        stored = json.loads(Path(verb, "config.json").read_text())
        assert stored["fingerprints"]["revision of lab/base"] == OLD
