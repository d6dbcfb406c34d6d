import json
import os
import signal
import subprocess
import sys

import jax
import numpy as np
import pytest

import dlm_jax
from dlm_jax.runs import config_files
from dlm_jax.runs.train import train
from dlm_jax.training.registry import recipe_for

SMALL = {
    "steps": "12",
    "batch_size": "8",
    "log_every": "2",
    "save_every": "4",
    "mesh": "(1, 1)",
    "sudoku.puzzles": "8",
    "sudoku.validation_puzzles": "4",
    "model.width": "16",
    "model.heads": "2",
    "model.layers": "1",
    "model.mlp_width": "16",
    "optimizer.warmup_steps": "2",
}


def run(folder, at_step=None, action=None, **changes):
    def progress(stage, done, total, remark):
        if stage == "training" and done == at_step:
            action()

    config = config_files.load(config_files.find("sudoku_small"), SMALL | changes)
    return train(config, "test", folder, progress)


def weights(folder):
    loaded = jax.device_get(dlm_jax.load(folder, mesh=(1, 1)).network.weights)
    return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(loaded)])


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return run(tmp_path_factory.mktemp("unbroken")).parent


def test_training_lowers_the_logged_validation_loss(unbroken):
    log = metrics(unbroken)
    assert [entry["step"] for entry in log] == [2, 4, 6, 8, 10, 12]
    assert log[-1]["validation_loss"] < log[0]["validation_loss"]


@pytest.mark.slow
def test_a_signal_then_a_crash_then_resuming_gives_the_unbroken_weights(unbroken, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, 2, lambda: os.kill(os.getpid(), signal.SIGTERM))
    assert (tmp_path / "checkpoints" / "3").is_dir()
    with pytest.raises(dlm_jax.UserError, match="has not finished"):
        dlm_jax.load(tmp_path)
    with pytest.raises(ZeroDivisionError):
        run(tmp_path, 7, lambda: 1 / 0)
    run(tmp_path)

    np.testing.assert_array_equal(weights(tmp_path), weights(unbroken))
    assert [entry["step"] for entry in metrics(tmp_path)] == [2, 3, 4, 6, 8, 10, 12]


@pytest.mark.slow
def test_resuming_on_another_mesh_without_microbatches_gives_the_same_weights(unbroken, tmp_path):
    with pytest.raises(ZeroDivisionError):
        run(tmp_path, 5, lambda: 1 / 0)
    run(tmp_path, mesh="(3, 2)", microbatch_size="0", rematerialize="True")  # 8 rows on 3 shards.
    np.testing.assert_allclose(weights(tmp_path), weights(unbroken), atol=1e-4)


def test_a_changed_config_is_refused(unbroken):
    with pytest.raises(dlm_jax.UserError, match=r"optimizer\.learning_rate=0\.003, not 0\.1"):
        run(unbroken, **{"optimizer.learning_rate": "0.1"})


def test_a_trained_model_exports_and_loads_again(unbroken, tmp_path):
    exported = dlm_jax.export(unbroken, tmp_path / "exported")
    assert (exported / "model.safetensors").is_file()
    np.testing.assert_array_equal(weights(exported), weights(unbroken))


@pytest.mark.exhaustive
def test_the_papers_config_trains_and_its_model_runs_the_table(dlm, tmp_path):
    overrides = [f"--config.{key}={value}" for key, value in SMALL.items()]
    assert dlm("train", "sudoku_paper_6m", *overrides, "--out", "paper")[0] == 0

    flags = ("--config.limit=2", "--config.methods=top_margin", "--config.mesh=1,1")
    assert dlm("run", "sudoku_ordering", "--config.model=paper", *flags, "--out", "table")[0] == 0
    record = json.loads((tmp_path / "table" / "records.jsonl").read_text().splitlines()[0])
    assert record["nfe"] == 50


def test_the_papers_config_has_about_six_million_weights():
    from dlm_jax.checkpoints.families import identify, native_settings

    recipe = recipe_for(config_files.load(config_files.find("sudoku_paper_6m"), {}))
    places = identify(native_settings(recipe.model)).places().values()
    assert 5.3e6 < sum(np.prod(place.shape) for place in places) < 6e6


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("mesh=(1,3)", "These meshes can: (3, 1)."),
        ("dtype=float16", "bfloat16"),
        ("model.heads=5", "multiple of model.heads"),
        ("sudoku.layout=prompted", "position_groups"),
        ("optimizer.decay=sudden", "cosine"),
        ("steps=0", "steps"),
    ],
)
def test_a_bad_config_is_refused_before_any_work(dlm, tmp_path, override, named):
    status, _, err = dlm("train", "sudoku_small", "--config.mesh=1,1", f"--config.{override}")
    assert (status, named in err) == (2, True)
    assert not list(tmp_path.iterdir())


def test_a_damaged_checkpoint_and_log_give_way_to_the_last_whole_ones(unbroken, tmp_path, capsys):
    with pytest.raises(ZeroDivisionError):
        run(tmp_path, 9, lambda: 1 / 0)
    for path in [tmp_path / "metrics.jsonl", *(tmp_path / "checkpoints" / "8").rglob("*")]:
        if path.is_file():
            os.truncate(path, max(0, path.stat().st_size - 20))
    run(tmp_path)

    assert "is damaged. Going on from step 4." in capsys.readouterr().err
    np.testing.assert_array_equal(weights(tmp_path), weights(unbroken))
    assert [entry["step"] for entry in metrics(tmp_path)] == [2, 4, 6, 8, 10, 12]


@pytest.mark.slow
def test_a_disk_that_refuses_a_checkpoint_gets_one_line_and_training_resumes(unbroken, tmp_path):
    keys = [f"--config.{key}={value}" for key, value in SMALL.items()]
    command = [sys.executable, "-m", "dlm_jax", "train", "sudoku_small", f"--out={tmp_path}", *keys]
    limited = ["bash", "-c", 'ulimit -f 6; exec "$@"', "bash", *command]
    failed = subprocess.run(limited, capture_output=True, text=True)
    assert failed.returncode == 1 and "Traceback" not in failed.stderr
    assert "File too large" in failed.stderr.splitlines()[-1]

    run(tmp_path)
    np.testing.assert_array_equal(weights(tmp_path), weights(unbroken))
