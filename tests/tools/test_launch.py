"""The launcher's commands, run through real shells by stand-ins for gcloud and Slurm."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest

from dlm_jax import hosts

LAUNCH = Path(__file__).parents[2] / "tools" / "launch.py"
WORDS = ["run", "my config.py", "--config.mesh=(2,4)", '--config.note=it\'s $(touch x) `y` "z"; *']
STAND_INS = {
    "gcloud": 'for last; do :; done; exec sh -c "${last#--command=}"',
    "sbatch": 'for last; do :; done; SLURM_JOB_NODELIST="n[7-8]" exec sh -c "${last#--wrap=}"',
    "srun": 'shift; for id in 0 1; do SLURM_PROCID=$id "$@"; done',
    "scontrol": '[ "$*" = "show hostnames n[7-8]" ] && printf "n7\\nn8\\n"',
    "dlm": f'exec "{sys.executable}" -c "import json, sys; print(json.dumps(sys.argv[1:]))" "$@"',
}


@pytest.fixture
def shell(tmp_path):
    for name, script in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "my checkout").mkdir()
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    return lambda *command: subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("place", "added"),
    [
        (["tpu", "--name=a", "--zone=b", "--directory=my checkout"], [["--tpu-slice=gce"]]),
        (
            ["slurm", "--nodes=2", "--gpus-per-node=8", "--sbatch=--time=60"],
            [["--coordinator=n7:29500", "--hosts=2", f"--host-id={id_}"] for id_ in (0, 1)],
        ),
    ],
)
def test_every_host_gets_the_words_as_typed_and_a_dry_run_prints_the_same(shell, place, added):
    launch = (sys.executable, LAUNCH, *place, "--program=dlm")
    received = shell(*launch, "--", *WORDS).stdout
    printed = shell(*launch, "--dry-run", "--", *WORDS).stdout

    assert list(map(json.loads, received.splitlines())) == [WORDS + flags for flags in added]
    assert printed.startswith(("gcloud compute tpus tpu-vm ssh a --zone=b --worker=all", "sbatch"))
    assert shell("sh", "-c", printed).stdout == received


def test_local_processes_meet_on_loopback(shell):
    lines = shell(sys.executable, LAUNCH, "local", "--processes=3", "--dry-run", "--", "run", "x")
    assert lines.stdout.count("run x --coordinator=127.0.0.1:") == 3


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--hosts=2", "together"),
        ("--coordinator=127.0.0.1 --hosts=2 --host-id=0", "HOST:PORT"),
        ("--coordinator=127.0.0.1:1 --hosts=2 --host-id=2", "less than --hosts"),
        ("--tpu-slice=gce --hosts=2", "Leave out"),
    ],
)
def test_host_flags_are_checked_before_anything_connects(dlm, monkeypatch, flags, named):
    monkeypatch.setattr(jax.distributed, "initialize", lambda **_: pytest.fail("it connected"))
    status, _, err = dlm("run", "sudoku_ordering", *flags.split())
    assert (status, named in err) == (2, True)


def test_a_job_is_joined_only_when_and_how_it_is_asked_for(dlm, monkeypatch):
    asked = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda **given: asked.append(given))
    for name in ("SLURM_JOB_ID", "SLURM_NTASKS", "TPU_WORKER_ID", "JAX_COORDINATOR_ADDRESS"):
        monkeypatch.setenv(name, "2")
    assert dlm("generate", "--model=sudoku_small", "--mesh=1,1", "123456789" * 9)[0] == 0
    assert asked == []

    hosts.start("127.0.0.1:9", 2, 1)
    hosts.start_on_tpu_slice("gke")
    assert [each["cluster_detection_method"] for each in asked] == ["deactivate", "gketpu"]
    assert asked[0]["coordinator_bind_address"] == "127.0.0.1:9"
