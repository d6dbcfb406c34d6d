"""What a release stored still opens, whole. Each folder here is named after its commit."""

import csv
import io
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

import dlm_jax
from tests.promises.decodes import DECODES
from tests.promises.jobs import CHAT, HERE, RUNS, TRAININGS, write_inputs
from tests.support import tiny
from tests.support.runs import decoded, rows

STORED = HERE / "f482af1"


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def outcomes(folder):
    keys = ("id", "method", "settings", "text", "correct", "nfe")
    return [{key: record[key] for key in keys} for record in lines(Path(folder, "records.jsonl"))]


def weights(result):
    if files := list(result.glob("*.safetensors")):
        return load_file(*files)
    return jax.device_get(dlm_jax.load(result, mesh=(1, 1)).network.weights)


@pytest.mark.parametrize("name", DECODES)
def test_a_stored_checkpoint_policy_or_adapter_decodes_as_it_did(name):
    assert DECODES[name](STORED) == json.loads((STORED / "decodes.json").read_text())[name]


def test_a_stored_checkpoint_exports_the_files_that_it_was_made_from(tmp_path):
    exported = dlm_jax.export(STORED / "checkpoint", tmp_path / "exported")

    found = {}
    for shard in exported.glob("*.safetensors"):
        found |= load_file(shard)
    jax.tree.map(np.testing.assert_array_equal, found, tiny.weights("llada"))


@pytest.mark.parametrize("name", RUNS)
def test_a_finished_run_is_reported_graded_and_found_again(dlm, name):
    shutil.copytree(finished := HERE / name / "finished", "old")
    write_inputs()
    released = csv.DictReader((finished / "table.csv").read_text().splitlines())

    status, table, _ = dlm("report", "old", "--format", "csv")
    assert status == 0
    for then, now in zip(released, csv.DictReader(table.splitlines()), strict=True):
        assert then.items() <= now.items()
    if "grader" not in name:
        assert dlm("grade", "old", "--out", "regraded")[0] == 0
        assert outcomes("regraded") == outcomes(finished)
    with decoded() as samplers:
        assert dlm(*RUNS[name], "--out", "old")[0] == 0
    assert outcomes("old") == outcomes(finished)
    assert len(samplers) == sum(of["method"] == "above" for of in outcomes(finished))
    for then, now in zip(rows(finished), rows("old"), strict=True):
        assert then["method"] == "above" or now["tokens_per_second"] == pytest.approx(
            then["tokens_per_second"]
        )


@pytest.mark.parametrize("name", ["f482af1/run", "83a3fbe/run_of_a_grader"])
def test_a_finished_run_grows_and_keeps_its_old_files(dlm, name):
    shutil.copytree(finished := HERE / name / "finished", "old")
    write_inputs()

    with decoded() as samplers:
        assert dlm(*RUNS[name], "--config.seeds=0,1,2", "--out", "old")[0] == 0
    with decoded() as fresh:
        assert dlm(*RUNS[name], "--config.seeds=0,1,2", "--out", "fresh")[0] == 0

    assert 0 < len(samplers) < len(fresh) and outcomes("old") == outcomes("fresh")
    assert lines("old/decodes/version_0.1/records.jsonl") == lines(finished / "records.jsonl")


@pytest.mark.parametrize("name", RUNS)
def test_a_stopped_run_resumes_and_keeps_what_it_had_saved(dlm, name):
    shutil.copytree(HERE / name / "stopped", "old")
    write_inputs()
    part = json.loads((path := Path("old/parts/00000000.json")).read_text())
    saved = part["records"][0]
    saved["nfe"] = 77  # No decode gives this, so it shows that the record was kept.
    path.write_text(json.dumps(part))

    status, _, error = dlm(*RUNS[name], "--out", "old")

    assert status == 0, error
    expected = outcomes(HERE / name / "finished")
    same = ("id", "method", "settings", "text")
    if saved["method"] != "above":  # An old folder cannot show that a user's rule is unchanged.
        next(of for of in expected if all(of[key] == saved[key] for key in same))["nfe"] = 77
    assert outcomes("old") == expected


@pytest.mark.parametrize(
    "name",
    [pytest.param(of, marks=[pytest.mark.slow] * ("denoiser" not in of)) for of in TRAININGS],
)
def test_a_stopped_training_resumes_to_the_released_weights(dlm, name):
    shutil.copytree(HERE / name / "stopped", "old")
    write_inputs()

    status, _, error = dlm(*TRAININGS[name], "--out", "old")

    assert status == 0, error
    # The entry holds a speed, so it is equal only if the steps before it were not run again.
    assert lines("old/metrics.jsonl")[0] == lines(HERE / name / "stopped/metrics.jsonl")[0]
    (released,) = (HERE / name / "finished").iterdir()
    jax.tree.map(
        lambda now, then: np.testing.assert_allclose(now, then, atol=1e-4),
        weights(Path("old", released.name)),
        weights(released),
    )


@pytest.mark.parametrize(
    ("name", "base"), [("lora", "checkpoint"), ("lora_of_a_shipped_model", "arithmetic_llada")]
)
def test_a_stored_lora_adds_its_factors_to_the_base_that_it_names(dlm, name, base):
    write_inputs()
    folder = HERE / "83a3fbe" / name / "finished/model"
    merged, factors = {}, weights(folder)
    for shard in dlm_jax.export(base, "by_hand").glob("*.safetensors"):
        merged |= {key: tensor.astype("f4") for key, tensor in load_file(shard).items()}
        shard.unlink()
    for key in merged:
        module = "base_model.model." + key.removesuffix(".weight")
        if f"{module}.lora_A.weight" in factors:
            merged[key] += factors[f"{module}.lora_B.weight"] @ factors[f"{module}.lora_A.weight"]
    tiny.write_shards(Path("by_hand"), merged)

    adapted, expected, plain = (
        dlm_jax.load(of, "float32", (1, 1)).logits([[3, 1, 4, 1, 5]])
        for of in (folder, "by_hand", base)
    )

    np.testing.assert_allclose(adapted, expected, atol=2e-4)
    assert abs(adapted - plain).max() > 0.01


def test_a_stored_chat_goes_on(dlm, monkeypatch):
    write_inputs()
    released = json.loads(Path(shutil.copy(HERE / "83a3fbe/talk.json", ".")).read_text())
    monkeypatch.setattr("sys.stdin", io.StringIO("Once more\n"))

    assert dlm(*CHAT, "--history", "talk.json")[0] == 0

    *earlier, asked, _ = json.loads(Path("talk.json").read_text())
    assert (len(earlier), earlier, asked["content"]) == (5, released, "Once more")
