"""`--rehearse`, on every config of a paper's size."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from dlm_jax.checkpoints.model import describe
from dlm_jax.preflight import rehearsal, stand_ins
from dlm_jax.runs import config_files
from dlm_jax.runs.experiment import Experiment
from dlm_jax.tasks.sudoku.generator import generate_puzzle
from dlm_jax.tasks.zebra import solver, task
from dlm_jax.training.registry import recipe_for
from tests.support import benchmarks, hub, tiny, tiny_qwen3
from tests.support.puzzles import published_row

CONFIGS = {name: config_files.load(path, {}) for name, path in config_files.shipped().items()}
PAPER_SIZE = [
    name
    for name, config in CONFIGS.items()
    if "_paper" in name or re.fullmatch(r"(?!.*ModernBERT).+/.+", str(config["model"]))
]


@pytest.fixture
def overrides(monkeypatch, tmp_path, tmp_path_factory, checkpoint):
    """Serve the models and the data, and give the keys that point a config at them."""
    monkeypatch.chdir(tmp_path)
    hub.serve(monkeypatch, tmp_path_factory.getbasetemp() / "hub", checkpoint)
    benchmarks.write(tmp_path / "data")

    def of(name):
        config = CONFIGS[name]
        for split in ("train", "test"):
            if name == "sudoku_paper":
                rows = [published_row(generate_puzzle(split, at)) for at in range(4)]
                np.save(f"Sudoku-{split}-data.npy", rows)
            if name == "zebra_paper":
                rows = [task.fields_of(*solver.generate_puzzle(split, n, 3, 4)) for n in range(4)]
                Path(f"zebra-{split}-data.jsonl").write_text("\n".join(map(json.dumps, rows)))
        if "_paper" in name:
            return {}
        return {"allow_code": "True"} | ({} if config.get("data") else {"data": "data"})

    return of


def rehearse(dlm, name, keys):
    command = "train" if "train" in CONFIGS[name] else "run"
    status, out, error = dlm(
        command, name, "--rehearse", *(f"--config.{k}={keys[k]}" for k in keys)
    )
    assert (status, "Every stage ran" in out) == (0, True), error
    assert not Path("runs", name).exists()
    if command == "run":
        rows = json.loads(Path(f"runs/{name}-rehearsal/out/summary.json").read_text())["rows"]
        assert {row["method"] for row in rows} == {row["method"] for row in CONFIGS[name]["rows"]}
        assert {row["n"] for row in rows} == {2}
    return out


@pytest.mark.parametrize("family", [*tiny.FAMILIES, *tiny_qwen3.FAMILIES])
def test_a_stand_in_keeps_all_but_the_sizes(checkpoint, family):
    real = describe(checkpoint(family)).config
    small = stand_ins.shrunk(real)
    small.check()
    changed = {key for key, value in vars(small).items() if value != getattr(real, key)}
    assert changed and all(key.endswith(("width", "layers", "heads")) for key in changed)


def test_a_mistake_in_the_last_row_of_the_data_is_found(dlm, overrides):
    Path("mine.jsonl").write_text('{"question": "1?", "answer": "#### 1"}\n' * 50 + "{}")
    status, _, error = dlm("run", "templates_steps", "--rehearse", "--config.data=mine.jsonl")
    assert (status, "mine.jsonl, line 51" in error) == (2, True)


def test_a_folder_that_no_rehearsal_made_is_kept(dlm, overrides):
    Path("a-rehearsal").mkdir()
    Path("a-rehearsal/notes").write_text("mine")
    status, _, error = dlm("run", "templates_steps", "--rehearse", "--out=a")
    assert (status, "is kept" in error, Path("a-rehearsal/notes").exists()) == (2, True, True)


@pytest.mark.slow
def test_a_model_that_the_hub_refuses_fails_the_rehearsal(dlm):
    status, out, _ = dlm("run", "templates_critique", "--rehearse")
    assert (status, "NOT REHEARSED" in out, "LLaDA-8B-Instruct" in out) == (1, True, True)
    assert Path("runs/templates_critique-rehearsal/out/replies.md").read_text().count("###") == 6


@pytest.mark.slow
@pytest.mark.parametrize("name", PAPER_SIZE)
def test_every_stage_of_a_config_and_of_its_miniature_is_prepared(overrides, name):
    config = config_files.load(config_files.find(name), overrides(name))
    if name == "contraction_sizes":  # Drawing the weights of this one alone takes 20 seconds.
        config["policies"]["size_300M"]["policy"]["width"] = 128
    small = rehearsal.prepare(config, Path("rehearsal").resolve(), lambda *_: None)

    assert not small.refusals
    if "train" in config:
        assert recipe_for(small.config).config.steps == 2
    else:
        job = Experiment(small.config)
        assert {of.method for of in job.points} == {row["method"] for row in config["rows"]}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["llada_rl", "templates_order"])
def test_a_whole_rehearsal_runs(dlm, overrides, name):
    assert re.search(r"\d\d prompts of up to \d+ tokens", rehearse(dlm, name, overrides(name)))


@pytest.mark.slow
def test_fine_tuning_is_rehearsed_on_the_users_own_rows(dlm, overrides):
    keys = {"model": "JetLM/SDAR-8B-Chat", "data": "data/gsm8k/train.jsonl"}
    assert "every row of its data" in rehearse(dlm, "fine_tune", keys)


@pytest.mark.tables
@pytest.mark.parametrize("name", PAPER_SIZE)
def test_every_config_is_rehearsed_on_the_real_files_at_hand(dlm, external, overrides, name):
    keys = overrides(name)
    for folder in external("data").iterdir():
        for file in folder.glob("*.*"):
            for made_up in Path("data", folder.name).glob(file.name.split(".")[0] + ".*"):
                made_up.unlink()
            Path("data", folder.name).mkdir(exist_ok=True)
            shutil.copyfile(file, Path("data", folder.name, file.name))
    if Path("data/natural_plan/trip_planning_100.json.gz").exists():
        Path("data/natural_plan/trip_planning.json").unlink()
    print(rehearse(dlm, name, keys))
