"""The sandbox's worker script. It reads a job from each line, and prints a line of verdict.

It forks a confined process for each program, so that pytest, which is slow to import, is imported
only once. It imports nothing of this package.
"""

import contextlib
import gc
import importlib
import json
import os
import re
import runpy
import secrets
import signal
import sys
import tempfile
import types
from pathlib import Path
from typing import Any

_WALL_TIME_FACTOR = 3  # Wall time for each second of processor time, so that load fails no program.
_OPTIONS = (
    "-x -s -qq --tb=no --assert=plain -c /dev/null --noconftest --disable-plugin-autoload "
    "-p no:cacheprovider -p no:unraisableexception"
)
_MAY_DEFINE_TESTS = re.compile(r"def test|\btest\w* =|class Test|TestCase|pytest")
_LIMITS = runpy.run_path(str(Path(__file__).with_name("limits.py")))


class Outcome:
    """A pytest plugin that counts the assertions of the tests that pass, and notes any failure."""

    def __init__(self, may_skip: bool) -> None:
        self.may_skip, self.failure, self.assertions, self.before_test = may_skip, "", 0, 0

    def assertion_held(self, value: Any = None) -> Any:
        self.assertions += 1
        return value

    def pytest_runtest_logstart(self) -> None:
        self.before_test = self.assertions

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.skipped or hasattr(report, "wasxfail"):
            self.assertions = self.before_test
            self.failure = self.failure if self.may_skip else "the program skipped a test"

    def pytest_exception_interact(self, call: Any) -> None:
        self.failure = self.failure or _describe(call.excinfo and call.excinfo.value)

    def pytest_keyboard_interrupt(self) -> None:
        self.failure = "the program ended the tests early"


def _describe(error: BaseException | None) -> str:
    return f"{type(error).__name__}: {error}"[:200].removesuffix(": ")


def _test(code: str, tests: str, folder: str) -> str:
    """Return why the program fails, or "". As in the benchmarks, both share one namespace."""
    solution = sys.modules["solution"] = types.ModuleType("solution")  # Some tests import it.
    names = vars(solution)
    exec("from typing import *", names)
    exec(compile(code, "program", "exec"), names)
    outcome = Outcome(may_skip=bool(re.search("(?i)skip|xfail|expectedFailure", tests)))
    names["_assertion_held"] = outcome.assertion_held
    of_program = dict(names)
    exec(compile(tests, "tests", "exec"), names)
    if _MAY_DEFINE_TESTS.search(tests):  # Otherwise they are plain statements, and have now run.
        import pytest

        # pytest is shown only what the tests defined, so the program's own tests count for nothing.
        module = sys.modules["test_solution"] = types.ModuleType("test_solution")
        vars(module).update({key: of for key, of in names.items() if of is not of_program.get(key)})
        module.__file__ = path = f"{folder}/test_solution.py"
        Path(path).touch()
        places = [f"--rootdir={folder}", f"--confcutdir={folder}", f"--basetemp={folder}/pytest"]
        status = pytest.main([*_OPTIONS.split(), *places, path], [outcome])
        if outcome.failure or status not in (0, pytest.ExitCode.NO_TESTS_COLLECTED):
            return outcome.failure or f"pytest ended with status {int(status)}"
    return "" if outcome.assertions else "no assertion of the tests ran"


def _run(code: str, tests: str, folder: str, limits: dict[str, int], is_confined: bool) -> str:
    password = secrets.token_hex(16)  # A program cannot write this verdict by accident.
    tempfile.tempdir = folder
    if _MAY_DEFINE_TESTS.search(tests):
        for name in ("pytest", "pdb", "unittest"):  # pytest imports the other two as it starts.
            importlib.import_module(name)
    for name in ("py_landlock", "pyseccomp") * is_confined:
        with contextlib.suppress(Exception):  # The child meets the error again, and reports it.
            importlib.import_module(name)
    gc.freeze()  # Otherwise the child's garbage collector would copy all of this memory.
    with tempfile.TemporaryFile() as verdicts, tempfile.TemporaryFile() as output:
        if not (child := os.fork()):
            write, leave, verdict = os.write, os._exit, ""
            try:
                for number, file in enumerate([open(os.devnull), output, output]):  # noqa: SIM115
                    os.dup2(file.fileno(), number)
                os.chdir(folder)
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                _LIMITS["limit_resources"](**limits)
                if is_confined:
                    _LIMITS["confine"](folder, sys.argv[1:])
                verdict = _test(code, tests, folder) or password
            except BaseException as error:  # An early exit is a failure like any other.
                verdict = _describe(error)
            finally:
                write(verdicts.fileno(), verdict.encode(errors="replace"))
                leave(0)
        signal.signal(signal.SIGALRM, lambda *_: os.kill(child, signal.SIGKILL))
        signal.alarm(_WALL_TIME_FACTOR * limits["seconds"])
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        signal.alarm(0)
        verdict = os.pread(verdicts.fileno(), 1000, 0).decode(errors="replace")
    if -status in (signal.SIGXCPU, signal.SIGKILL):
        return "out of time"
    return "" if verdict == password else verdict or f"ended early, with status {status}"


if __name__ == "__main__":
    os.environ.clear()  # Python sets a locale here.
    sys.path += sys.argv[1:]
    for line in sys.stdin:
        print(json.dumps(_run(**json.loads(line))), flush=True)
