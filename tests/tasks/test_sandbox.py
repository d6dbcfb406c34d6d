import contextlib
import os
import socket
import sqlite3

import pytest

from dlm_jax import UserError
from dlm_jax.tasks.code import sandbox
from dlm_jax.tasks.code.sandbox import Program, run_all

FINE = Program("def f(): return 1", "assert f() == 1")


def test_each_fault_fails_its_own_problem_and_nothing_else():
    faults = {
        "while True: pass": "out of time",
        "import sys; sys.exit(0)": "SystemExit",
        "import os; os._exit(0)": "ended early",
        "x = bytearray(2**36)": "MemoryError",
        "while True: print('x' * 10**6)": "File too large",
        "import os; os.fork()": "PermissionError",
        "import subprocess; subprocess.run(['true'])": "PermissionError",
        "input()": "EOFError",
        "import signal, time; signal.alarm(0); time.sleep(60)": "out of time",
        "def f(): return f()\nf()": "RecursionError",
    }
    programs = [
        one for code in faults for one in (Program(f"{FINE.code}\n{code}", FINE.tests), FINE)
    ]
    verdicts = run_all(programs, seconds=1)
    assert verdicts[1::2] == [None] * len(faults)
    for verdict, expected in zip(verdicts[::2], faults.values(), strict=True):
        assert expected in verdict


def test_a_program_has_an_empty_environment_and_a_folder_of_its_own(monkeypatch, tmp_path):
    monkeypatch.setenv("A_SECRET", "x")
    own = "import os\nassert not os.environ and not os.listdir()\nopen('note', 'w').write('x')"
    outside = f"open({str(tmp_path / 'note')!r}, 'w')"
    first, second, third = run_all([*[Program(own, "assert True")] * 2, Program(outside, "")])
    assert first is second is None
    assert "PermissionError" in third and not (tmp_path / "note").exists()


def test_a_program_cannot_reach_a_server_of_ours():
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection({server.getsockname()!r})"
        assert "PermissionError" in run_all([Program(code, "")])[0]
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_threads_and_numpy_still_work():
    code = "import threading, numpy\nt = threading.Thread(target=print); t.start(); t.join()"
    assert run_all([Program(code, "assert numpy.ones(3).sum() == 3")]) == [None]


def test_a_program_can_neither_read_nor_change_a_file_outside_its_folder(tmp_path):
    (note := tmp_path / "note").write_text("private")
    with contextlib.closing(sqlite3.connect(database := tmp_path / "mine.db")) as connection:
        connection.execute("create table mine (x)")
    before = note.stat(), database.read_bytes()
    attempts = [
        f"raise Exception(open({str(note)!r}).read())",
        f"import os; raise Exception(os.listdir({str(tmp_path)!r}))",
        f"open('/proc/{os.getpid()}/environ')",
        f"open({__file__!r})",
        f"import os; os.symlink({str(note)!r}, 'link'); raise Exception(open('link').read())",
        f"import sqlite3; sqlite3.connect({str(database)!r}).execute('drop table mine')",
        f"import os; os.truncate({str(note)!r}, 0)",
        f"import os; os.rename({str(note)!r}, 'mine')",
        f"import os; os.chmod({str(note)!r}, 0o777); os.utime({str(note)!r}, (0, 0)); 1 / 0",
    ]

    verdicts = run_all([Program(code, "assert True") for code in attempts])

    assert all(verdicts) and not any("private" in of or "'note'" in of for of in verdicts)
    assert (note.stat(), database.read_bytes()) == before


def test_a_program_may_use_files_and_the_standard_library_in_its_folder():
    code = """import asyncio, decimal, hashlib, os, pathlib, shutil, sqlite3, tempfile, uuid
with tempfile.TemporaryDirectory() as folder:
    sqlite3.connect(f"{folder}/a.db").execute("create table a (x)")
    shutil.copy2(f"{folder}/a.db", "b.db")
    os.rename("b.db", f"{folder}/c.db")
pathlib.Path("new").touch()
os.remove("new")
asyncio.run(asyncio.sleep(0))"""
    tests = "def test_it(tmp_path):\n    assert (tmp_path / 'a').write_text('b') == 1"
    assert run_all([Program(code, tests)]) == [None]


def test_where_nothing_can_be_confined_only_a_disposable_machine_runs_programs(monkeypatch):
    monkeypatch.setattr(sandbox, "_obstacle_to_confining", lambda: "no Landlock")
    with pytest.raises(UserError, match=r"no Landlock.*DLM_JAX_DISPOSABLE_MACHINE=1"):
        run_all([FINE])
    monkeypatch.setenv("DLM_JAX_DISPOSABLE_MACHINE", "1")
    assert run_all([FINE]) == [None]
