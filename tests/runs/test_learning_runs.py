"""PoliciesAndAdapters of policies and alignments, and runs that use them, through the commands."""

import json
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

import dlm_jax
from dlm_jax.checkpoints.adapters import load_adapter
from dlm_jax.runs import config_files, timing
from dlm_jax.runs.train import train
from dlm_jax.training.contraction import objective, trajectories

pytestmark = pytest.mark.slow

SMALL = {"prompts": "24", "validation": "4", "seats": "4", "mesh": "(1,1)", "policy.width": "8"}
TEACHING = SMALL | {"steps": "6", "batch_size": "4", "log_every": "2", "teacher.shard_prompts": "8"}


def trained(name, out, overrides, stop_at=None):
    def progress(stage, done, total, remark):
        if (stage, done) == stop_at:
            raise KeyboardInterrupt

    return train(config_files.load(config_files.find(name), overrides), name, Path(out), progress)


def test_a_stopped_rl_training_resumes_on_another_mesh_to_the_same_policy(tmp_path):
    keys = SMALL | {"steps": "4", "batch_size": "2", "rl.group": "4", "save_every": "2"}
    keys |= {"rl.experts": "1", "rl.expert_block_length": "16", "policy.prior": "0.5"}
    whole = dlm_jax.load_policy(trained("arithmetic_llada_rl", tmp_path / "whole", keys))
    with pytest.raises(KeyboardInterrupt):
        trained("arithmetic_llada_rl", tmp_path / "parts", keys, ("training", 3))
    parts = trained("arithmetic_llada_rl", tmp_path / "parts", keys | {"mesh": "(2,1)"})

    assert whole.parameters["head"]["kernel"].any()
    resumed = dlm_jax.load_policy(parts).parameters
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3), whole.parameters, resumed
    )
    last = json.loads((tmp_path / "parts/metrics.jsonl").read_text().splitlines()[-1])
    assert last.keys() >= {"reward", "expert_pull", "validation_accuracy", "validation_nfe"}


@pytest.mark.exhaustive
def test_shards_are_collected_once_streamed_and_an_adapter_leaves_the_body_alone(
    tmp_path, monkeypatch, dlm
):
    monkeypatch.setattr(objective, "RESIDENT_BYTES", 1)
    collected, real = [], trajectories.references
    monkeypatch.setattr(
        trajectories, "references", lambda *a: collected.append(len(a[2])) or real(*a)
    )
    with pytest.raises(KeyboardInterrupt):
        trained(
            "arithmetic_llada_contraction", "first", TEACHING, ("decoding the train prompts", 16)
        )
    first = dlm_jax.load_policy(trained("arithmetic_llada_contraction", "first", TEACHING))
    assert collected == [8, 8, 6, 2]

    moved = TEACHING | {"start": "first", "model": "arithmetic_dream"}
    with pytest.raises(dlm_jax.UserError, match="trained on arithmetic_llada"):
        trained("arithmetic_llada_contraction", "second", moved)
    second = dlm_jax.load_policy(
        trained("arithmetic_llada_contraction", "second", moved | {"transfer": "adapter"})
    )
    chex.assert_trees_all_equal(first.zero_shot().parameters, second.zero_shot().parameters)
    assert second.parameters["hidden"]["kernel"].shape == (80, 8)
    assert second.parameters["hidden"]["kernel"].any()

    words = (
        "generate",
        "--model",
        "arithmetic_dream",
        "--mesh",
        "1,1",
        "--theta",
        2,
        "--text",
        "3+4*2=",
    )
    assert dlm(*words, "--policy", "second")[1] == "Steps:3+4=7,7*2=4 Answer:4\n"
    assert "zero_shot" in dlm(*words, "--policy", "first")[2]


CONFIG = """
from _contraction_recipes import small_contraction_recipe
from _flow_recipes import lora_alignment_recipe, step_size_recipe
from ml_collections import ConfigDict

def get_config():
    aligned = lora_alignment_recipe(strength=0.2, task="arithmetic", protocol="")
    steps = step_size_recipe(adapter="aligned", budget=3, task="arithmetic", protocol="")
    learn2pd, teacher, student = (
        small_contraction_recipe(task="arithmetic", prompts=8, steps=2) for _ in range(3)
    )
    for training in (aligned, steps, learn2pd, teacher, student):
        training.update(prompts=8, validation=2, steps=2, batch_size=2, microbatch_size=0)
        training.settings.block_length = 16
    for policy in (learn2pd, teacher, student):
        policy.features = "confidence"
    learn2pd.update(train="learn2pd", teacher={"labels": "final", "states": "matching"})
    learn2pd.policy = {}
    student.update(start="teacher", teacher={"states": "student"})
    return ConfigDict({
        "task": "arithmetic", "model": "arithmetic_llada", "limit": 4, "batch_size": 4,
        "mesh": (1, 1), "break_even": True, "settings": {"block_length": 16},
        "adapters": {"aligned": aligned},
        "policies": {"learn2pd": learn2pd, "teacher": teacher, "student": student, "steps": steps},
        "rows": (
            {"method": "learn2pd", "policy": "learn2pd", "theta": 2.0},
            {"method": "contraction", "policy": "student", "theta": 2.0},
            {"method": "flow", "adapter": "aligned", "policy": "steps", "budget": 12},
        ),
    })
"""


def test_a_run_trains_the_adapter_and_the_policies_that_its_rows_name(dlm, monkeypatch):
    monkeypatch.setattr(timing, "_REPEATS", 1)
    Path("mine.py").write_text(CONFIG)
    status, out, error = dlm("run", "mine.py", "--out", "out")
    assert status == 0, error
    rows = json.loads(Path("out/summary.json").read_text())["rows"]
    assert [row["accuracy"] for row in rows] == [1, 1, 1] and "Break-even" in out
    assert rows[0]["nfe"] == 48 and rows[2]["nfe"] <= 12
    assert all(
        Path("out", name).is_file() for name in ("progress.png", "adapters/aligned/curves.png")
    )

    adapter = load_adapter("out/adapters/aligned")
    assert adapter.changes.keys() == {"down", "up"} and adapter.changes["up"]["gate"].any()
    base, merged = (
        dlm_jax.load("arithmetic_llada", mesh=(1, 1), adapter=of)
        for of in (None, "out/adapters/aligned")
    )
    chex.assert_trees_all_equal(base.network.weights["shared"], merged.network.weights["shared"])


ALIGNMENTS = """
from _flow_recipes import lora_alignment_recipe
from ml_collections import ConfigDict

def get_config():
    adapters = {}
    for name, strength, blocks in (("flow", 0.2, 16), ("control", 0.0, 16), ("other", 0.0, 24)):
        adapters[name] = lora_alignment_recipe(strength=strength, task="arithmetic", protocol="")
        adapters[name].update(prompts=8, validation=2, steps=1, batch_size=2, microbatch_size=0)
        adapters[name].settings.block_length = blocks
    return ConfigDict({
        "task": "arithmetic", "model": "arithmetic_llada", "limit": 2, "mesh": (1, 1),
        "adapters": adapters,
        "rows": ({"method": "threshold", "threshold": 0.9, "adapter": tuple(adapters)},),
    })
"""


@pytest.mark.exhaustive
def test_alignments_share_the_models_responses_only_if_they_decode_alike(dlm):
    Path("mine.py").write_text(ALIGNMENTS)
    status, _, error = dlm("run", "mine.py", "--out", "out")
    assert status == 0, error
    assert len(list(Path("out").glob("adapters/*/adapter"))) == 3
    assert len(list(Path("out/adapters/shards").iterdir())) == 2
