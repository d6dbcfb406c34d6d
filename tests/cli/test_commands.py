import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import pytest
from rich.console import Console

import dlm_jax
from dlm_jax.cli import live_view
from dlm_jax.cli.prompt_files import read_prompts
from tests.support import stubs, tiny
from tests.support.puzzles import FIRST, dotted

CHAT = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"}]


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "dlm_jax", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}

    assert "generate" in done.stdout
    assert "dlm_jax.cli.main" in imported
    assert not imported & {"jax", "numpy", "orbax", "transformers", "matplotlib"}


def test_every_public_name_exists():
    assert all(getattr(dlm_jax, name) for name in dlm_jax.__all__)


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("run sudoku_orderin", "Did you mean 'sudoku_ordering'"),
        ("run sudoku_small", "dlm train"),
        ("train sudoku_ordering", "dlm run"),
        ("run sudoku_ordering --config.limt=3", "Did you mean 'limit'"),
        ("run sudoku_ordering --config.limit", "needs a value"),
        ("run sudoku_ordering --config.limit=many", "limit must be a whole number"),
        ("run sudoku_ordering --config.limit=-1", "limit must be a whole number"),
        ("run sudoku_ordering --config.thresholds=(0.5,2)", "threshold must be"),
        ("run sudoku_ordering --config.thresholds=()", "no threshold to sweep"),
        ("run sudoku_ordering --config.settings.temprature=1", "Did you mean 'temperature'"),
        ("run sudoku_ordering --config.methods=margin", "top_margin"),
        ("run sudoku_ordering --config.mesh=(4,4)", "needs 16 devices"),
        ("run sudoku_ordering --config.data=absent.csv", "absent.csv"),
        ("run sudoku_ordering --config.limit=1 --config.model=absent", "No model 'absent'"),
        ("run sudoku_ordering --config.limit=1 --config.settings.defer_end=true", "defer_end"),
        ("run broken.py", "broken.py, line 2: NameError"),
        ("report absent", "not a run folder"),
        ("convert sudoku_small broken.py", "already exists"),
        ("convert sudoku_small broken.py/below", "broken.py"),
        ("generate --model sudoku_small 123", "exactly 81"),
        ("generate --model sudoku_small", "prompt"),
        ("generate --model sudoku_small --threshold 0.9 --steps 4 1", "'steps'"),
        ("frobnicate", "invalid choice"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing_behind(dlm, command, named):
    Path("broken.py").write_text("def get_config():\n    return oops\n")
    status, out, err = dlm(*command.split())

    assert status != 0
    assert (out, err.count("\n")) == ("", 1)
    assert named in err
    assert [path.name for path in Path().iterdir()] == ["broken.py"]


@pytest.fixture
def generate(dlm, checkpoint):
    def run(*words, family="llada"):
        flags = ("--model", checkpoint(family), "--mesh", "1,1", "--dtype", "float32")
        status, out, err = dlm("generate", *flags, *words)
        assert status == 0, err
        return [json.loads(line) for line in out.splitlines()], err

    return run


def prompt_of(record, model):
    return model.tokenizer.decode(record["tokens"][: record["prompt_length"]], keep_special=True)


def test_the_chat_template_is_applied_announced_and_optional(generate, model):
    (templated,), said = generate("--length", 4, "Hi")
    (raw,), silent = generate("--length", 4, "--no-chat-template", "Hi")

    assert (
        prompt_of(templated, model("llada"))
        == "<|im_start|>user\nHi<|im_end|><|im_start|>assistant\n"
    )
    assert prompt_of(raw, model("llada")) == "Hi"
    assert "chat template" in said
    assert "chat template" not in silent


def test_a_chat_file(generate, model):
    Path("chat.json").write_text(json.dumps(CHAT))
    (record,), _ = generate("--length", 4, "--chat", "chat.json")
    assert prompt_of(record, model("llada")) == model("llada").tokenizer.render_chat(CHAT)


def test_a_file_of_prompts_gives_pythons_results_in_order(generate, model):
    prompts = ["a" * 40, "b", "c" * 41]
    Path("prompts.txt").write_text("\n".join(prompts))
    flags = ("--length", 4, "--threshold", 0.5, "--temperature", 1, "--seed", 5, "--no-early-stop")
    records, _ = generate(*flags, "--no-chat-template", "--file", "prompts.txt")

    sampler = dlm_jax.Sampler(dlm_jax.Threshold(0.5), length=4, block_length=32, temperature=1.0)
    expected = dlm_jax.generate(model("llada"), prompts, sampler, 5)
    assert [record["prompt"] for record in records] == prompts
    assert [record["tokens"] for record in records] == [result.tokens for result in expected]


def test_blanks_are_filled_and_no_response_is_added(generate, model):
    (record,), _ = generate("The [MASK] sat on the [mask].", family="modernbert")
    given = [t for t, step in zip(record["tokens"], record["commit_step"], strict=True) if step < 0]

    assert model("modernbert").tokenizer.decode(given) == "The sat on the."
    assert (record["nfe"], len(record["tokens"]) - len(given)) == (2, 2)
    assert tiny.MASK not in record["tokens"]


def test_the_shipped_model_solves_a_puzzle_as_plain_text(dlm):
    puzzle = dotted(FIRST.givens[:54]) + FIRST.solution[54:]
    _, out, _ = dlm("generate", "--model", "sudoku_small", "--mesh", "1,1", "--text", puzzle)
    assert out == FIRST.solution + "\n"


@pytest.mark.parametrize("cache", ["none", "dual"])
@pytest.mark.parametrize(
    ("template", "expected"),
    [(None, ["░a░", "░aa", "aaa"]), ("{1}7{1}", ["░7a", "a7a"])],
)
def test_the_live_view_draws_every_call_and_anchors_as_text(cache, template, expected):
    model, console = stubs.sure(0.9, 0.6, 0.95, 0.8), Console(width=40, color_system=None)
    sampler = dlm_jax.Sampler(dlm_jax.FixedCount(1), length=3, cache=cache)

    with console.capture() as capture:
        for row in dlm_jax.stream(model, [[stubs.B]], sampler, template=template):
            console.print(live_view.draw(model.tokenizer, row))

    lines = capture.get().splitlines()
    assert lines[::2] == expected
    assert lines[1] == f"call 1, {len(expected) - 1} masks left"


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("p.txt", "\ufeffone\r\n\r\ntwo, three\r\n", ["one", "two, three"]),
        (
            "p.JSONL",
            f'"a"\n\n{{"Prompt": "b"}}\n{json.dumps({"messages": CHAT})}\n',
            ["a", "b", CHAT],
        ),
        ("p.json", json.dumps(["a", CHAT]), ["a", CHAT]),
        ("p.json", json.dumps(CHAT), [CHAT]),
    ],
)
def test_prompt_files(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content.encode())
    found = read_prompts(str(tmp_path / name))
    assert [getattr(prompt, "messages", prompt) for prompt in found] == expected


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ('"a"\n\n{"prompt": ', "line 3: not valid JSON"),
        ('{"q": "a"}', "line 1: no prompt"),
        ("\n", "no prompt"),
    ],
)
def test_a_bad_prompt_file_is_reported_by_line(tmp_path, content, named):
    (tmp_path / "p.jsonl").write_text(content)
    with pytest.raises(dlm_jax.UserError, match=named):
        read_prompts(str(tmp_path / "p.jsonl"))


def test_running_out_of_device_memory_gets_one_line(dlm, monkeypatch):
    def exhaust(*arguments, **options):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory\n  allocating 1 TB")

    monkeypatch.setattr("dlm_jax.cli.generate.load", exhaust)
    status, _, err = dlm("generate", "--model", "sudoku_small", "." * 81)
    assert (status, err.count("\n"), "batch size" in err) == (1, 1, True)


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [0.5, 1.5, 3, 6])  # From importing JAX to compiling.
def test_ctrl_c_at_any_moment_exits_with_130(tmp_path, seconds):
    code = "from dlm_jax.cli.main import main; print(flush=True); raise SystemExit(main())"
    command = [sys.executable, "-c", code, "run", "sudoku_ordering", f"--out={tmp_path}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        time.sleep(seconds)
        process.send_signal(signal.SIGINT)
        error = process.communicate(timeout=120)[1]
    assert process.returncode == 130 and b"Traceback" not in error
