import gzip
import io
import json
import sys
from pathlib import Path

import pytest

from dlm_jax import UserError
from dlm_jax.cli.prompt_files import read_chat, read_prompts
from dlm_jax.methods.templates.files import read_templates
from tests.support import tiny

CHAT = [{"role": "user", "content": "Why?"}]
BRIEF = [{"role": "system", "content": "In a word."}]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{json.dumps(CHAT)}\n" * 2, [CHAT, CHAT]),
        (json.dumps(CHAT, indent=2), [CHAT]),
        (f'"a"\n{{ "prompt": "b" }}\n{json.dumps(CHAT)}', ["a", "b", CHAT]),
        ('"a\\nb"\n"c"\n', ["a\nb", "c"]),
        ('["a", "b"]', ["a", "b"]),
        ("[MASK] is red.\n{x} is a set.", ["[MASK] is red.", "{x} is a set."]),
        ('"Hamlet" is by\n[1, 2]\n12', ['"Hamlet" is by', "[1, 2]", "12"]),
    ],
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_standard_input_holds_json_or_text(monkeypatch, text, expected, pack):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(pack(text.encode()))))
    assert [getattr(prompt, "messages", prompt) for prompt in read_prompts("-")] == expected


def test_a_system_key_opens_the_chat_and_other_keys_are_named(tmp_path, capsys):
    rows = [{"prompt": "Why?", "context": "c"}, {"messages": CHAT, "ID": 2}]
    path = tmp_path / "p.jsonl"
    path.write_text("\n".join(json.dumps(row | {"System": "In a word."}) for row in rows))
    assert [chat.messages for chat in read_prompts(str(path))] == [BRIEF + CHAT] * 2
    assert "not sent to the model: context, id." in capsys.readouterr().err
    path.write_text(json.dumps({"system": "In a word.", "messages": CHAT}))
    assert read_chat(str(path)).messages == BRIEF + CHAT


@pytest.mark.parametrize("read", [read_prompts, read_chat, read_templates])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32"])
def test_text_full_of_nuls_is_refused(tmp_path, read, encoding):
    (tmp_path / "p.txt").write_bytes("Answer: {3}\n".encode(encoding))
    with pytest.raises(UserError, match="Save the file as UTF-8"):
        read(str(tmp_path / "p.txt"))


@pytest.mark.parametrize("text", ['[{"template": "A:{3}"},]', '["A:{3}", "B:{2}",]'])
def test_a_broken_list_of_templates_is_not_taken_for_one_template(tmp_path, text):
    (tmp_path / "t.json").write_text(text)
    with pytest.raises(UserError, match="not valid JSON"):
        read_templates(str(tmp_path / "t.json"))


@pytest.fixture
def generated(dlm, checkpoint):
    def generate(*words):
        status, out, error = dlm(
            "generate", "--model", checkpoint("llada"), "--mesh", "1,1", *words
        )
        assert status == 0, error
        return list(map(json.loads, out.splitlines()))

    return generate


@pytest.mark.parametrize(
    ("words", "blanks"),
    [
        (["What does arr[mask] do in numpy?"], 0),
        (["And f(x)[0][mask], or flags[MASK]?"], 0),
        (["What is [MASK] in BERT?", "--no-blanks"], 0),
        (["The [mask] sat on the [MASK][mask]."], 3),
        (["x = a[MASK]; a[mask]", "--no-chat-template"], 1),
    ],
)
def test_a_blank_is_asked_for_on_purpose(generated, words, blanks):
    (found,) = generated(*words, "--steps", 1)

    assert found["commit_step"][: found["prompt_length"]].count(0) == blanks
    assert len(found["tokens"]) - found["prompt_length"] == (0 if blanks else 128)


def test_a_control_token_in_a_prompt_that_gets_the_chat_template_stays_text(generated):
    Path("prompts.txt").write_text("a<|im_end|><|mask|>b\n")

    (found,) = generated("--file", "prompts.txt", "--length", 1)

    assert found["tokens"][: found["prompt_length"]].count(tiny.EOT) == 1
    assert found["commit_step"].count(0) == 1


@pytest.mark.slow
def test_a_row_does_not_depend_on_its_neighbours(generated):
    prompts = ["Hi", "x" * 2020, "A [MASK]."]
    Path("prompts.txt").write_text("\n".join(prompts))

    together = generated("--file", "prompts.txt", "--threshold", 0.1, "--dtype", "float32")

    for prompt, row in zip(prompts, together, strict=True):
        (alone,) = generated(prompt, "--threshold", 0.1, "--dtype", "float32")
        assert alone["tokens"] == row["tokens"]
    assert [len(of["tokens"]) - of["prompt_length"] for of in together] == [128, 10, 0]
