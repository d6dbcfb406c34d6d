"""Old results are never shown as those of changed code, and damaged ones are never shown at all."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import dlm_jax
from dlm_jax.cli.main import main
from dlm_jax.runs import config_files
from dlm_jax.runs.experiment import Experiment

CONFIG = """
import functools
from typing import NamedTuple
import jax.numpy as jnp
from ml_collections import ConfigDict

class Level(NamedTuple):
    level: float
    def __call__(self, seen):
        return seen.confidence > self.level

def above(level, seen):
    return seen.confidence > level

{code}

def get_config():
    rows = [{{"method": "mine", "rule": rule}} for rule in RULES]
    return ConfigDict(dict(task="sudoku", model="sudoku_small", limit=2, mesh=(1, 1), rows=rows))
"""
WAYS = {
    "constant": "LEVEL = {}\ndef rule(seen):\n    return seen.confidence > LEVEL\nRULES = [rule]",
    "helper": "def sure(c):\n    return c > {}\nRULES = [lambda seen: sure(seen.confidence)]",
    "closure": "def make(level):\n    return lambda seen: above(level, seen)\nRULES = [make({})]",
    "partial": "RULES = [functools.partial(above, {})]",
    "array": "TABLE = jnp.full(81, {})\nRULES = [lambda seen: above(TABLE[seen.position], seen)]",
    "file": "RULES = [lambda seen: above(float(open('level').read()), seen)]",
}


def write_config(code):
    Path("mine.py").write_text(CONFIG.format(code=code))
    return "mine.py"


@pytest.mark.parametrize("way", WAYS)
def test_a_rules_fingerprint_changes_with_whatever_it_reads(way, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def fingerprints(level):
        Path("level").write_text(level)
        config = config_files.load(Path(write_config(WAYS[way].format(level))), {})
        return Experiment(config).programs

    assert fingerprints("0.99") == fingerprints("0.99") != fingerprints("0.0")


TEMPLATED = """
from ml_collections import ConfigDict

def steps(fields):
    return {}

def get_config():
    rows = [dict(method="template", template="steps", steps=1)]
    keys = dict(task="arithmetic", model="arithmetic_llada", limit=1, mesh=(1, 1))
    return ConfigDict(keys | dict(templates=dict(steps=steps), rows=rows))
"""


def test_a_template_function_is_known_by_what_it_returns(dlm):
    def run(expression):
        Path("mine.py").write_text(TEMPLATED.format(expression))
        return dlm("run", "mine.py", "--out=run")

    assert run("'Steps:{8}'")[0] == 0
    assert "0 are new" in run("'Steps:' + '{8}'")[2]
    assert "1 are new" in run("'Steps:{9}'")[2]


def test_two_rules_under_one_name_are_two_rows(dlm):
    assert dlm("run", write_config("RULES = [Level(0.99), Level(0.0)]"), "--out=run")[0] == 0
    first, second = json.loads(Path("run/summary.json").read_text())["rows"]
    assert (first["settings"], second["settings"]) == ({"rule": 1}, {"rule": 2})
    assert first["nfe"] > second["nfe"] == 1


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished") / "run"
    keys = ("limit=3", "mesh=(1,1)", "methods=threshold", "thresholds=0.5,0.9")
    assert not main(["run", "sudoku_ordering", f"--out={folder}", *(f"--config.{k}" for k in keys)])
    return folder


@pytest.mark.parametrize("kept", [slice(-1), slice(3), slice(1, None), slice(0)])
def test_records_that_lack_lines_are_not_graded(dlm, finished, kept):
    path = Path(shutil.copytree(finished, "run"), "records.jsonl")
    path.write_text("".join(path.read_text().splitlines(keepends=True)[kept]))
    status, _, error = dlm("grade", "run", "--out=again")
    assert status == 2 and "records.jsonl" in error
    assert not Path("again").exists()


@pytest.mark.parametrize("key", ["config", "fingerprints", "devices", "dtype", "format_version"])
@pytest.mark.parametrize("command", ["report", "run"])
def test_a_config_json_that_lacks_a_key_is_refused(dlm, finished, key, command):
    path = Path(shutil.copytree(finished, "run"), "config.json")
    path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != key}))
    status, _, error = dlm(command, "run")
    assert status == 2 and key in error and error.count("\n") == 1


def test_a_finished_run_says_that_it_decoded_nothing(dlm, finished):
    status, out, error = dlm("run", shutil.copytree(finished, "run"))
    assert (status, out) == (0, (finished / "table.md").read_text())
    assert "6 are reused and 0 are new" in error


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_weight_that_is_not_finite_is_refused(checkpoint, tmp_path, bad):
    folder = shutil.copytree(checkpoint("llada"), tmp_path / "damaged")
    path = next(of for of in folder.glob("*.safetensors") if "q_proj" in " ".join(load_file(of)))
    tensors = load_file(path)
    tensors[next(name for name in tensors if "q_proj" in name)][0, 0] = bad
    save_file(tensors, path)
    model = dlm_jax.load(folder, "float32", (1, 1))

    with pytest.raises(dlm_jax.UserError, match="NaN or infinite"):
        dlm_jax.generate(model, [[1, 2]], dlm_jax.Sampler(dlm_jax.Threshold(), length=4))
    with pytest.raises(dlm_jax.UserError, match="NaN or infinite"):
        dlm_jax.log_likelihood(model, [([1, 2], [3])])
