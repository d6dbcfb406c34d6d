"""Running generated programs, each in a confined process. docs/tasks.md has the limits."""

import contextlib
import functools
import importlib.metadata
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from dlm_jax.errors import UserError
from dlm_jax.storage import Json
from dlm_jax.tasks.code.assertions import prepare_tests

SECONDS = 30  # One of MBPP's own solutions takes 14 on a slow core.
MEMORY_BYTES = 2**31
OUTPUT_BYTES = 2**24
_DISPOSABLE = "DLM_JAX_DISPOSABLE_MACHINE"


class Program(NamedTuple):
    code: str
    tests: str


def run_all(programs: Sequence[Program], seconds: int = SECONDS) -> list[str | None]:
    """Return why each program failed, or None where it passed its tests."""
    return _run_all(programs, seconds, is_confined=check_can_run())


def check_can_run() -> bool:
    """Return whether programs are confined. If they cannot be, only the user may allow them."""
    if os.name != "posix":
        raise UserError("Generated code can be run only on Linux or macOS. Grade it there.")
    if (obstacle := _obstacle_to_confining()) and os.environ.get(_DISPOSABLE) != "1":
        raise UserError(
            f"This system cannot confine generated code ({obstacle}). Grade on Linux 5.13 or later "
            f"with Landlock and libseccomp or, if this machine is disposable, set {_DISPOSABLE}=1."
        )
    return not obstacle


@functools.cache
def _obstacle_to_confining() -> str | None:
    return _run_all([Program("", "assert True")], SECONDS, is_confined=True)[0]


def _run_all(programs: Sequence[Program], seconds: int, is_confined: bool) -> list[str | None]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = {"seconds": seconds, "memory": MEMORY_BYTES, "output": OUTPUT_BYTES}
    idle: queue.SimpleQueue[subprocess.Popen[str]] = queue.SimpleQueue()

    def run(program: Program) -> str | None:
        job: Json = {"code": program.code, "tests": prepare_tests(program.tests), "limits": limits}
        job["is_confined"] = is_confined
        worker = idle.get()
        assert worker.stdin and worker.stdout
        try:
            with tempfile.TemporaryDirectory(prefix="dlm-", ignore_cleanup_errors=True) as folder:
                print(json.dumps(job | {"folder": folder}), file=worker.stdin, flush=True)
                return str(json.loads(worker.stdout.readline())) or None
        except (BrokenPipeError, json.JSONDecodeError):
            raise UserError("The process that runs generated code ended. Grade again.") from None
        finally:
            idle.put(worker)

    with ThreadPoolExecutor(cores) as pool, contextlib.ExitStack() as workers:
        for _ in programs[: cores or 1]:
            idle.put(workers.enter_context(_start_worker()))
        return list(pool.map(run, programs))


@contextlib.contextmanager
def _start_worker() -> Iterator[subprocess.Popen[str]]:
    """The worker ignores PYTHONPATH and the user's packages, so it is told where pytest is."""
    packages = str(importlib.metadata.distribution("pytest").locate_file(""))
    script = str(Path(__file__).with_name("worker.py"))
    command = [sys.executable, "-I", "-X", "utf8", script, packages]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, text=True, env={}, start_new_session=True
    ) as worker:
        try:
            yield worker
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(worker.pid, signal.SIGKILL)
