"""No command deletes or spoils a file that it would not have written."""

import io
import json
import shutil
from pathlib import Path

import pytest

import dlm_jax
from tests.promises.jobs import HERE

TURNS = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Grüß Gott"}]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("command", ["convert", "export"])
@pytest.mark.parametrize(
    ("begin", "mine"),
    [
        (None, ["thesis.tex", "stray.safetensors"]),
        (None, ["model.safetensors"]),
        (None, ["thesis.tex", ".unfinished"]),
        (dlm_jax.export, ["notes/results.md"]),
        (dlm_jax.export, ["stray.safetensors"]),
        (dlm_jax.convert, ["weights/notes.txt"]),
    ],
)
def test_overwrite_keeps_a_folder_that_holds_more_than_a_checkpoint(
    dlm, checkpoint, command, begin, mine
):
    if begin:
        begin(checkpoint("llada"), "project")
    for name in mine:
        Path("project", name).parent.mkdir(parents=True, exist_ok=True)
        Path("project", name).write_text("mine")
    before = contents("project")

    status, _, error = dlm(command, checkpoint("dream"), "project", "--overwrite")

    assert status == 2 and "so it is kept" in error and contents("project") == before


def test_a_report_does_not_replace_the_tables_of_another_run(dlm):
    for name, job in (("a", "run"), ("b", "run_of_a_rule")):
        shutil.copytree(HERE / "f482af1" / job / "finished", name)
    before = contents("b")

    for runs in (["a"], ["a", "b"]):
        status, _, error = dlm("report", *runs, "--out", "b")
        assert status == 2 and "holds a run" in error and contents("b") == before


@pytest.mark.slow
def test_a_rehearsal_keeps_what_was_added_to_the_last_one(dlm):
    words = (
        "run",
        "arithmetic_baselines",
        "--rehearse",
        "--config.methods=threshold",
        "--out",
        "x",
    )
    assert dlm(*words)[0] == dlm(*words)[0] == 0
    Path("x-rehearsal/out/notes.txt").write_text("mine")

    assert "holds out/notes.txt" in dlm(*words)[2] and Path("x-rehearsal/out/notes.txt").exists()


@pytest.fixture
def chat(dlm, checkpoint, monkeypatch):
    """The history is a link to a private file, which has a key of the user's own."""
    Path("private.json").write_text(json.dumps({"title": "Mine", "messages": TURNS}))
    Path("private.json").chmod(0o600)
    Path("talk.json").symlink_to("private.json")

    def say(text, *flags):
        monkeypatch.setattr("sys.stdin", io.StringIO(text))
        words = ("--length", 4, "--mesh", "1,1", "--history", "talk.json", *flags)
        assert dlm("chat", "--model", checkpoint("llada"), *words)[0] == 0
        assert Path("talk.json").is_symlink()
        assert {path.stat().st_mode & 0o777 for path in Path().glob("*.json")} == {0o600}
        return json.loads(Path("talk.json").read_text())

    return say


@pytest.mark.parametrize("flags", [(), ("--system", "Be brief.")])
def test_a_chat_without_a_turn_leaves_its_history_untouched(chat, flags):
    before = contents(".")
    chat("/exit\n", *flags)
    assert contents(".") == before


def test_a_turn_is_added_to_all_that_the_history_held(chat):
    saved = chat("And now?\n")
    assert (saved["title"], saved["messages"][:2], len(saved["messages"])) == ("Mine", TURNS, 4)


def test_reset_and_a_new_system_message_keep_the_earlier_text(chat):
    assert chat("/reset\n") == {"title": "Mine", "messages": []}
    first = chat("a\n", "--system", "First.")
    second = chat("b\n", "--system", "Second.")

    assert json.loads(Path("talk.1.json").read_text())["messages"] == TURNS
    assert json.loads(Path("talk.2.json").read_text()) == first
    assert second["messages"][:3] == [
        {"role": "system", "content": "Second."},
        *first["messages"][1:],
    ]
