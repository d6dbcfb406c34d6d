"""gs:// paths, through the real client libraries, against a stand-in."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from dlm_jax.cli.main import main
from tests.support import bucket as stand_in
from tests.support.jobs import RUN, TRAIN, fail, finish, signal_host, weights

pytestmark = pytest.mark.pod


@pytest.fixture
def bucket(offline, request):
    with stand_in.serving() as served:
        if request.param == "folder markers":
            served.marks_folders = True
            for folder in ("model/", "run/", "train/"):  # Made in the console beforehand.
                served.mark(folder)
        yield served
    assert served.unsupported == []


@pytest.fixture
def start(bucket, launch):
    def start(*words, processes=2):
        return launch(*words, processes=processes, devices=1, environment=bucket.environment)

    return start


@pytest.fixture
def one(bucket, tmp_path):
    def run(*words):
        environment = os.environ | bucket.environment | {"JAX_NUM_CPU_DEVICES": "1"}
        command = [sys.executable, "-m", "dlm_jax", *words]
        ended = subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True
        )
        return ended.returncode, ended.stderr

    return run


@pytest.mark.parametrize("bucket", ["folder markers"], indirect=True)
def test_a_model_and_a_run_that_is_killed_live_in_a_bucket(bucket, start, one, tmp_path):
    bucket.objects |= {"model/.unfinished": (1, b""), "model/weights/part-00000/x": (1, b"stale")}
    assert one("convert", "sudoku_small", "gs://bucket/model")[0] == 0
    assert not {"model/.unfinished", "model/weights/part-00000/x"} & bucket.objects.keys()
    status, err = one("convert", "sudoku_small", "gs://bucket/model", "--overwrite")
    assert (status, "Choose another folder" in err) == (2, True)

    job = (*RUN, "--config.model=gs://bucket/model", "--out=gs://bucket/run")
    first = start(*job)
    signal_host(first, 0, signal.SIGKILL, lambda: "00000000.json" in " ".join(list(bucket.objects)))
    fail(first)
    assert json.loads(bucket.text("run/config.json"))["devices"]["count"] == 2
    status, err = one(*job)
    assert status == 0 and "are reused" in err and " 0 are reused" not in err

    assert main([*RUN, "--config.mesh=1,1", f"--out={tmp_path / 'local'}"]) == 0
    assert bucket.text("run/records.jsonl") == (tmp_path / "local" / "records.jsonl").read_text()
    stored = {name.removeprefix("run/") for name in bucket.objects if name.startswith("run/")}
    assert {name.partition("/")[0] for name in stored} - {""} == {
        path.name for path in (tmp_path / "local").iterdir()
    }


@pytest.mark.parametrize("bucket", ["no markers"], indirect=True)
def test_training_that_is_killed_resumes_from_a_bucket(bucket, start, one, tmp_path):
    short = (*TRAIN, "--config.steps=20")
    first = start(*short, "--out=gs://bucket/train")
    saved = "train/checkpoints/5/commit_success.txt"
    signal_host(first, 1, signal.SIGKILL, lambda: saved in bucket.objects)
    fail(first)
    early = bucket.text("train/metrics.jsonl").splitlines()[0]
    finish(start(*short, "--out=gs://bucket/train", "--config.mesh=1,2"))

    assert bucket.text("train/metrics.jsonl").startswith(early)  # Its timing is not made again.
    assert one("export", "gs://bucket/train", "exported")[0] == 0
    assert main([*short, "--config.mesh=1,1", f"--out={tmp_path / 'local'}"]) == 0
    np.testing.assert_allclose(
        weights(tmp_path / "exported"), weights(tmp_path / "local"), atol=1e-4
    )


@pytest.mark.parametrize("bucket", ["no markers"], indirect=True)
def test_a_bucket_that_is_not_there_gets_one_line(one):
    status, err = one(*RUN, "--out=gs://absent/run")
    assert (status, err.count("\n"), "absent" in err) == (1, 1, True)


@pytest.mark.parametrize("bucket", ["folder markers"], indirect=True)
def test_a_marker_is_no_entry_but_a_subfolder_of_the_same_name_is(bucket):
    bucket.objects |= {"run/run/file": (1, b"abc"), "run/empty/": (1, b"")}
    code = (
        "from dlm_jax.storage import *; import gcsfs; print(gcsfs.GCSFileSystem.__name__)\n"
        "run, model = as_path('gs://bucket/run'), as_path('gs://bucket/model/')\n"
        "print(names_in(run), file_sizes(run), names_in(model), is_vacant(model))"
    )
    environment = os.environ | bucket.environment
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed == "ExtendedGcsFileSystem\n['empty', 'run'] {'run/file': 3} [] True\n"


@pytest.mark.parametrize("bucket", ["no markers"], indirect=True)
def test_compiled_programs_can_be_kept_in_a_bucket(bucket, one, monkeypatch):
    monkeypatch.setenv("JAX_ENABLE_COMPILATION_CACHE", "true")
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "gs://bucket/compilation-cache")
    assert one("generate", "--model=arithmetic_llada", "--length=16", "1+2=")[0] == 0
    assert any(name.startswith("compilation-cache/jit_advance") for name in bucket.objects)
