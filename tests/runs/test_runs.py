import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from scipy.stats import binomtest

import dlm_jax
from dlm_jax.decoding.batch import Batch
from dlm_jax.runs import config_files
from dlm_jax.runs.config import RunConfig
from dlm_jax.runs.intervals import share_interval
from dlm_jax.runs.sweep import points_of
from tests.support.puzzles import FIRST, SECOND
from tests.support.runs import decoded, records, rows, stored_count

QUICK = (
    "run",
    "sudoku_ordering",
    "--config.limit=4",
    "--config.batch_size=2",
    "--config.mesh=(1,1)",
    "--config.methods=vanilla,threshold",
    "--config.thresholds=(0.5,0.99)",
    "--config.settings.steps=3",
)


def test_a_run_folder_holds_records_that_add_up_to_its_summary_and_table(dlm):
    status, out, _ = dlm(*QUICK)
    folder = Path("runs/sudoku_ordering")
    stored = json.loads((folder / "config.json").read_text())

    assert status == 0
    assert out == (folder / "table.md").read_text()
    assert (folder / "frontier.png").read_bytes().startswith(b"\x89PNG")
    assert stored["config"]["thresholds"] == [0.5, 0.99]
    assert stored["fingerprints"].keys() == {"model", "weights of model", "data"}
    assert (stored["dtype"], stored["devices"]["count"]) == ("float32", 1)
    assert "jax" in stored["versions"]
    assert len(rows(folder)) == 4
    for row in rows(folder):
        own = [
            r
            for r in records(folder)
            if (r["method"], r["settings"]) == (row["method"], row["settings"])
        ]
        graded = [dlm_jax.grade("sudoku", r["example"], r["text"]).correct for r in own]
        assert [r["id"] for r in own] == [0, 1, 2, 3]
        assert [r["correct"] for r in own] == graded
        assert (row["n"], row["accuracy"]) == (4, sum(graded) / 4)
        assert row["nfe"] == sum(r["nfe"] for r in own) / 4
        assert row["tokens_per_second"] > 0
    assert rows(folder)[-1]["accuracy"] > rows(folder)[0]["accuracy"]


@pytest.mark.slow
def test_a_killed_run_resumes_with_no_record_lost_doubled_or_redone(dlm, monkeypatch):
    script = """
import os, signal, sys
from dlm_jax.cli.main import main
from dlm_jax.runs.decodes import Decodes
add, stages = Decodes.add, set()
def add_then_die(store, stage, entries):
    add(store, stage, entries)
    stages.add(stage)
    if len(stages) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
Decodes.add = add_then_die
main(sys.argv[1:])
"""
    cached = {"JAX_ENABLE_COMPILATION_CACHE": "true", "XDG_CACHE_HOME": os.path.abspath("cache")}
    environment = os.environ | cached
    del environment["JAX_COMPILATION_CACHE_DIR"]
    words = (*QUICK, "--config.limit=10")  # The devices hold 8 rows, so a stage takes two parts.
    command = [sys.executable, "-c", script, *words, "--out", "killed"]
    assert subprocess.run(command, env=environment).returncode == -9
    assert list(Path("cache/dlm-jax/xla").glob("jit_advance*"))
    assert "resume" in dlm("report", "killed")[2]
    saved = stored_count("killed")
    assert 0 < saved < 40
    dlm(*words, "--out", "whole")

    with decoded() as samplers:
        assert dlm(*words, "--config.batch_size=4", "--config.mesh=(2,1)", "--out=killed")[0] == 0
    assert len(samplers) == 40 - saved
    assert records("killed") == records("whole")
    assert len(list(Path("killed").glob("decodes/*/*"))) == 4  # Each stage ends in one file.


def test_sigterm_saves_every_row_that_the_devices_finished(dlm, monkeypatch):
    launch, collect, finished = Batch.launch, Batch.collect, []

    def signalled(*given, **more):
        os.kill(os.getpid(), signal.SIGTERM)
        launch(*given, **more)

    def counting(batch):
        found = collect(batch)
        finished.append(sum(not row.canvas.unfinished for row in found.rows))
        return found

    monkeypatch.setattr(Batch, "launch", signalled)
    monkeypatch.setattr(Batch, "collect", counting)
    status, _, err = dlm(*QUICK, "--out", "stopped")

    assert (status, "The same command resumes it" in err) == (130, True)
    assert [stored_count("stopped")] == finished != [0]


def test_thresholds_share_a_batch_and_each_is_charged_for_its_own_calls(dlm, monkeypatch):
    launch, launches = Batch.launch, []
    monkeypatch.setattr(Batch, "launch", lambda *of, **more: launches.append(launch(*of, **more)))
    command = (*QUICK, "--config.methods=threshold", "--config.limit=2")
    assert dlm(*command, "--out", "shared")[0] == 0
    assert len(launches) == 1
    assert dlm(*command, "--config.thresholds=(0.99,)", "--out", "alone")[0] == 0

    quick, slow = rows("shared")
    assert records("shared")[2:] == records("alone")
    assert quick["nfe"] < slow["nfe"]
    seconds = quick["metrics"]["seconds"] / slow["metrics"]["seconds"]
    assert seconds == pytest.approx(quick["nfe"] / slow["nfe"])


def test_a_changed_file_gets_a_new_folder_and_the_old_run_is_kept(dlm):
    Path("mine.txt").write_text(f"{FIRST.givens}\n{SECOND.givens}\n")
    command = (*QUICK, "--config.data=mine.txt")
    assert dlm(*command)[0] == 0
    before = records("runs/sudoku_ordering")

    Path("mine.txt").write_text(f"{SECOND.givens}\n{FIRST.givens}\n")
    assert "runs/sudoku_ordering-2" in dlm(*command)[2]
    assert "runs/sudoku_ordering-2" in dlm(*command)[2]
    assert records("runs/sudoku_ordering") == before


def test_a_folder_of_other_files_is_left_alone(dlm):
    Path("notes").mkdir()
    Path("notes/table.md").write_text("mine")

    assert dlm(*QUICK, "--out", "notes")[0] == 2
    assert [path.read_text() for path in Path("notes").iterdir()] == ["mine"]


@pytest.mark.slow
def test_the_documented_extension_runs_as_written(dlm):
    page = (Path(__file__).parents[2] / "docs" / "extending.md").read_text()
    for name, code in re.findall(r"as `(\w+\.py)`:\n\n```python\n(.*?)```", page, re.DOTALL):
        Path(name).write_text(code)
    command = re.search(r"```sh\ndlm (.*)\n", page)[1].split()

    assert dlm(*command, "--config.mesh=(1,1)")[0] == 0
    careful, hasty, *pairs, two, eight = rows("runs/near_best")
    for documented, built_in in (pairs[:2], pairs[2:]):
        assert (documented["nfe"], documented["accuracy"]) == (
            built_in["nfe"],
            built_in["accuracy"],
        )
    assert two["nfe"] > 25 > eight["nfe"]  # A puzzle has over 50 blanks.
    assert (careful["method"], careful["settings"]) == ("near_best", {"factor": 3.0})
    assert careful["nfe"] > hasty["nfe"]
    assert careful["accuracy"] > 0.5


def cells(**overrides):
    overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    config = config_files.load(config_files.find("sudoku_ordering"), overrides)
    return points_of(RunConfig.of(config))


def test_tuples_sweep_every_combination_of_the_settings_that_a_method_takes():
    swept = cells(
        methods="threshold", thresholds="0.5,1", settings__cache="none,dual", settings__steps="9"
    )
    assert [cell.settings for cell in swept] == [
        {"cache": cache, "threshold": level} for cache in ("none", "dual") for level in (0.5, 1)
    ]


def test_a_single_value_stands_for_a_tuple_of_one():
    assert [cell.settings for cell in cells(methods="threshold", thresholds="0.7")] == [
        {"threshold": 0.7}
    ]


@pytest.mark.parametrize(("successes", "trials"), [(0, 10), (10, 10), (81, 263), (1, 1)])
def test_intervals_are_wilsons(successes, trials):
    expected = binomtest(successes, trials).proportion_ci(method="wilson")
    assert share_interval([1] * successes + [0] * (trials - successes)) == pytest.approx(
        list(expected)
    )
