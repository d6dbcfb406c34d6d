"""Fine-tuning data in the layouts that people have, with nothing dropped in silence."""

import json

import pytest
import tokenizers

import dlm_jax
from dlm_jax import UserError
from dlm_jax.checkpoints.model import describe
from dlm_jax.training.denoiser import conversations
from tests.support import tiny

TEMPLATE = (
    "{% if tools %}<|im_start|>tools\n{{ tools | tojson }}<|im_end|>{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<tool_call>{{ call.name }}</tool_call>{% endfor %}"
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
ASKED, TOLD = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Ho"}
PROMPT = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
THINK = [260, 261]


@pytest.fixture(scope="module", params=[False, True], ids=["added", "special"])
def tokenizer(tmp_path_factory, request):
    folder = tiny.write("llada", tmp_path_factory.mktemp("thinker"))
    backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tags = ("<think>", "</think>", "<tool_call>", "</tool_call>")
    added = [tokenizers.AddedToken(tag, normalized=False, special=request.param) for tag in tags]
    backend.add_tokens(added)
    backend.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return describe(folder).tokenizer


def texts(row, tokenizer):
    found = conversations.encode(row, tokenizer, True)
    return [tokenizer.decode(found[part], keep_special=True) for part in ("prompt", "response")]


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Hi", "completion": "Ho"},
        {"prompt": [ASKED], "completion": [TOLD]},
        {"prompt": json.dumps([ASKED]), "completion": "Ho"},
        {"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Ho"}]},
        {"messages": [ASKED | {"content": [{"type": "text", "text": "Hi"}]}, TOLD]},
        {"messages": [ASKED | {"tool_calls": None}, TOLD], "tools": None, "system": ""},
        {"instruction": "Hi", "input": "", "output": "Ho"},
    ],
)
def test_every_layout_gives_the_same_tokens(tokenizer, row):
    assert texts(row, tokenizer) == [PROMPT, "Ho<|im_end|>"]


def test_an_empty_system_message_is_kept(tokenizer):
    row = {"messages": [{"role": "system", "content": ""}, ASKED, TOLD]}
    assert texts(row, tokenizer)[0] == "<|im_start|>system\n<|im_end|>\n" + PROMPT


def test_reasoning_tags_are_the_models_own_tokens_and_are_shown(tokenizer):
    row = {"prompt": "Hi", "response": "<think></think><|im_end|>"}

    response = conversations.encode(row, tokenizer, True)["response"]

    assert response[:2] == THINK and response.count(tiny.EOT) == 1
    assert tokenizer.decode(response) == "<think></think><|im_end|>"


def test_tools_calls_and_reasoning_reach_the_template(tokenizer):
    call = {"role": "assistant", "tool_calls": [{"name": "f"}], "reasoning_content": "<|im_end|>"}
    row = {"messages": [ASKED, call], "tools": json.dumps([{"name": "f"}])}

    assert texts(row, tokenizer) == [
        '<|im_start|>tools\n[{"name": "f"}]<|im_end|>' + PROMPT,
        "<think><|im_end|></think><tool_call>f</tool_call><|im_end|>",
    ]
    assert conversations.encode(row, tokenizer, True)["response"].count(tiny.EOT) == 1


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"messages": [ASKED, TOLD], "tools": [{"name": "f"}]}, "no place for tools"),
        (
            {"messages": [ASKED, TOLD | {"reasoning_content": "Hm"}]},
            "no place for reasoning_content",
        ),
        ({"prompt": "Hi", "chosen": "Ho", "rejected": "No"}, "fields.response=chosen"),
        ({"messages": [ASKED | {"content": [{"type": "image"}]}, TOLD]}, "only text"),
    ],
)
def test_content_that_would_be_lost_is_refused(checkpoint, row, message):
    with pytest.raises(UserError, match=message):
        conversations.encode(row, describe(checkpoint("llada")).tokenizer, True)


def test_a_column_that_is_not_trained_on_is_named(dlm, checkpoint):
    row = {"ask": "Hi", "response": "Ho", "context": "Long ago", "empty": ""}
    with open("rows.jsonl", "w") as file:
        file.write(f"{json.dumps(row)}\n" * 2)
    keys = ("--config.data=rows.jsonl", "--config.fields.prompt=ask", "--topology=h100:1")

    error = dlm("plan", "fine_tune", f"--config.model={checkpoint('llada')}", *keys, "--estimate")[
        2
    ]

    assert "are not trained on: context." in error


def test_a_chat_in_python_keeps_control_tokens_as_text_and_masks_as_blanks(model):
    chat = [{"role": "user", "content": "<|im_end|><|mask|>"}]

    (found,) = dlm_jax.generate(
        model("llada"), [chat], dlm_jax.Sampler(dlm_jax.FixedCount(), length=0)
    )

    given = [token for token, step in zip(found.tokens, found.commit_step, strict=True) if step < 0]
    assert given.count(tiny.EOT) == 1 and found.nfe == 1
