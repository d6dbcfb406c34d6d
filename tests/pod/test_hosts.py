"""Two real processes, each with two simulated devices, against one process."""

import json
import re
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest

from dlm_jax.cli.main import main
from tests.support.jobs import HUNG_SECONDS, RUN, TRAIN, fail, finish, lines, signal_host, weights
from tests.support.puzzles import FIRST, SECOND
from tests.support.runs import stored_count, stored_files

pytestmark = pytest.mark.pod


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    for name, job in (("run", RUN), ("train", TRAIN)):
        assert main([*job, "--config.mesh=1,1", f"--out={folder / name}"]) == 0
    return folder


def same_run(folder, expected):
    def figures(run):
        rows = json.loads((run / "summary.json").read_text())["rows"]
        return [(row["n"], row["accuracy"], row["nfe"]) for row in rows]

    assert (folder / "records.jsonl").read_text() == (expected / "records.jsonl").read_text()
    assert figures(folder) == figures(expected)
    assert {n for n, _, _ in figures(folder)} == {13}


def same_training(folder, expected):
    def validation(run):
        log = lines((run / "metrics.jsonl").read_text())
        return [entry["validation_loss"] for entry in log if entry["step"] % 5 == 0]

    np.testing.assert_allclose(weights(folder), weights(expected), atol=1e-4)
    np.testing.assert_allclose(validation(folder), validation(expected), atol=1e-4)


def test_an_evaluation_equals_one_process_and_is_printed_once(alone, launch, tmp_path):
    out, err = finish(launch(*RUN))

    same_run(tmp_path / "runs" / "sudoku_ordering", alone / "run")
    assert out == (tmp_path / "runs" / "sudoku_ordering" / "table.md").read_text()
    assert err.count("Saved in") == 1
    assert [path.name for path in (tmp_path / "runs").iterdir()] == ["sudoku_ordering"]


def test_an_evaluation_survives_a_lost_host_then_sigterm_on_other_meshes(alone, launch, tmp_path):
    def saved():
        return stored_count(tmp_path / "run")

    job = launch(*RUN, "--out=run")
    signal_host(job, 1, signal.SIGKILL, once=saved)
    fail(job)
    first = stored_files(tmp_path / "run")
    before = saved()

    job = launch(*RUN, "--out=run", "--config.mesh=1,2", "--config.batch_size=1", devices=1)
    signal_host(job, 1, signal.SIGTERM, once=lambda: saved() > before)
    assert finish(job, status=130)[1].count("The same command resumes it") == 1
    parts = stored_files(tmp_path / "run")
    assert first.keys() < parts.keys() and all(parts[path] == first[path] for path in first)
    assert saved() == len({(path.parent, key) for path in parts for key in parts[path]}) < 3 * 13

    assert main([*RUN, f"--out={tmp_path / 'run'}", "--config.mesh=3,1"]) == 0
    same_run(tmp_path / "run", alone / "run")


def test_training_equals_one_process(alone, launch, tmp_path):
    _, err = finish(launch(*TRAIN, "--out=train"))

    same_training(tmp_path / "train", alone / "train")
    assert err.count("The trained model is in") == 1


def test_training_survives_a_lost_leader_then_sigterm_on_other_meshes(alone, launch, tmp_path):
    def latest():
        steps = (tmp_path / "train" / "checkpoints").glob("*")
        return max((int(path.name) for path in steps if path.name.isdecimal()), default=0)

    job = launch(*TRAIN, "--out=train", "--config.mesh=2,2")
    signal_host(job, 0, signal.SIGKILL, once=latest)
    fail(job)
    before = latest()

    job = launch(*TRAIN, "--out=train", "--config.mesh=1,2", devices=1)
    signal_host(job, 1, signal.SIGTERM, once=lambda: latest() > before)
    finish(job, status=130)
    assert lines((tmp_path / "train" / "metrics.jsonl").read_text())[-1]["step"] == latest() < 60

    assert main([*TRAIN, f"--out={tmp_path / 'train'}", "--config.mesh=3,1"]) == 0
    same_training(tmp_path / "train", alone / "train")


def test_a_cached_decode_of_a_model_split_across_hosts(checkpoint, dlm, launch, tmp_path):
    (tmp_path / "prompts.txt").write_text("".join(f"{'ab' * n}?\n" for n in range(19)))
    job = ("generate", f"--model={checkpoint('dream')}", "--file=prompts.txt", "--dtype=float32")
    job += ("--length=8", "--block-length=4", "--threshold=0.5", "--cache=dual", "--batch-size=2")

    out, _ = finish(launch(*job, "--mesh=1,4"))
    assert len(lines(out)) == 19
    assert out == dlm(*job, "--mesh=1,1")[1]


def test_verify_runs_across_hosts(checkpoint, launch):
    assert "sharded against unsharded: ok" in finish(launch("verify", checkpoint("dream")))[0]


def on_two_hosts(tmp_path, program, *words):
    """Each in a folder of its own, as on machines that share no disk."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        flags = [f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--hosts=2"]
    hosts = []
    for host in "01":
        (tmp_path / host).mkdir(exist_ok=True)
        command = ["env", "JAX_NUM_CPU_DEVICES=1", sys.executable, *program, *words, *flags]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        hosts.append(
            subprocess.Popen([*command, f"--host-id={host}"], cwd=tmp_path / host, **pipes)
        )
    try:
        return [(*host.communicate(timeout=HUNG_SECONDS), host.returncode) for host in hosts]
    finally:
        for host in hosts:
            host.kill()


@pytest.mark.parametrize(
    ("job", "second", "named"),
    [
        ((*RUN, "--config.data=mine.txt"), None, "On host 1: Cannot read mine.txt"),
        ((*RUN, "--config.data=mine.txt"), SECOND, "Hosts 0 and 1 have different examples"),
        ((*RUN, "--config.mesh=1,1"), None, "These meshes use them all: (2, 1), (1, 2)."),
        (TRAIN, None, "shared disk"),
    ],
)
def test_a_mistake_on_one_host_ends_all_with_one_line(tmp_path, job, second, named):
    for host, puzzle in (("0", FIRST), ("1", second)):
        (tmp_path / host).mkdir()
        if puzzle:
            (tmp_path / host / "mine.txt").write_text(puzzle.givens)

    leader, follower = on_two_hosts(tmp_path, ["-m", "dlm_jax"], *job)
    assert (named in leader[1], leader[1].count("\n"), leader[2]) == (True, 1, 2)
    assert follower == ("", "", 2)


def test_each_host_reads_only_its_shards_and_feeds_only_its_rows(checkpoint, tmp_path):
    program = """
import json, sys, jax
from dlm_jax.cli.main import main
make, seen = jax.make_array_from_callback, {}
def spy(shape, sharding, read):
    def noting(index):
        seen.setdefault(str(tuple(shape)), set()).add(read(index).shape)
        return read(index)
    return make(shape, sharding, noting)
jax.make_array_from_callback = spy
assert main(sys.argv[1:]) == 0
print(json.dumps({whole: list(parts) for whole, parts in seen.items()}), file=sys.stderr)
"""
    job = ("generate", f"--model={checkpoint('llada')}", "--length=4", "--num-samples=4", "a")

    def parts(mesh):
        hosts = on_two_hosts(tmp_path, ["-c", program], *job, f"--mesh={mesh}")
        return [json.loads(err.splitlines()[-1]) for _, err, _ in hosts]

    for read in parts("1,2"):
        assert (read["(48, 32)"], read["(264, 32)"]) == ([[24, 32]], [[132, 32]])
    for fed in parts("2,1"):
        widths = [int(found[1]) for whole in fed if (found := re.fullmatch(r"\(4, (\d+)\)", whole))]
        assert max(widths) >= 36
        assert all(fed[f"(4, {width})"] == [[2, width]] for width in widths)


LEARNING = """
from _contraction_recipes import small_contraction_recipe
from _flow_recipes import small_alignment_recipe
from _rl_recipes import small_rl_recipe
from ml_collections import ConfigDict

def get_config():
    aligned = small_alignment_recipe(strength=0.2, steps=2, block_steps=(2, 3, 4, 6))
    aligned.update(batch_size=3, arithmetic={"validation_problems": 3})
    rl = small_rl_recipe(task="arithmetic", alpha=3.0, prior=0.7, steps=2)
    rl.update(prompts=8, validation=2, batch_size=3, rl={"group": 3})
    teacher = small_contraction_recipe(task="arithmetic", prompts=8, steps=2)
    teacher.update(validation=2, batch_size=3)
    return ConfigDict({
        "task": "arithmetic", "model": "arithmetic_llada", "limit": 3, "batch_size": 4,
        "adapters": {"aligned": aligned},
        "policies": {"rl": rl, "teacher": teacher},
        "rows": (
            {"method": "rl_policy", "policy": "rl"},
            {"method": "contraction", "policy": "teacher"},
            {"method": "flow", "adapter": "aligned", "budget": 4},
        ),
    })
"""


@pytest.mark.exhaustive
def test_policies_and_an_alignment_train_as_in_one_process(launch, tmp_path):
    (tmp_path / "learning.py").write_text(LEARNING)
    job = launch("run", "learning.py", "--out=two", devices=1)
    assert (
        main(["run", str(tmp_path / "learning.py"), f"--out={tmp_path}/one", "--config.mesh=1,1"])
        == 0
    )
    finish(job)

    for name in ("policies/rl", "policies/teacher", "adapters/aligned"):
        one, two = (
            lines((tmp_path / run / name / "metrics.jsonl").read_text())[-1]
            for run in ("one", "two")
        )
        del one["steps_per_second"], two["steps_per_second"]
        assert two == pytest.approx(one, abs=2e-3)
