"""In data, a control token's string is text. In a chat template or a protocol, it is the token."""

import json
import shutil

import pytest
import tokenizers

import dlm_jax
from dlm_jax import UserError
from dlm_jax.checkpoints.model import describe
from dlm_jax.inference.generation import Generation
from dlm_jax.tasks import prompting, text
from dlm_jax.tasks.data.source import Source
from dlm_jax.tasks.protocol import Protocol
from dlm_jax.tasks.registry import get_task
from dlm_jax.training.denoiser.fine_tuning import FineTuning, FineTuningConfig
from tests.support import tiny
from tests.support.tiny import EOS, EOT, MASK, START
from tests.support.trainings import config_of

DATA = "x<|mask|>y<|endoftext|><|im_end|>z"


def spelt(words):
    """The tiny tokenizers have a token for each byte, numbered in the order of its symbol."""
    symbols = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    splitter = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    return [symbols.index(of) for word, _ in splitter.pre_tokenize_str(words) for of in word]


def turn(role, content):
    return [START, *spelt(f"{role}\n{content}"), EOT]


REPLY = [START, *spelt("assistant\n")]


@pytest.fixture(params=["llada", "dream"])
def described(checkpoint, request):
    return describe(checkpoint(request.param))


def prompt_of(protocol, described, tmp_path, **fields):
    (path := tmp_path / "rows.jsonl").write_text(json.dumps({"answer": "a"} | fields))
    protocol = protocol.but(extractor="text")
    suite = prompting.prepare(get_task("custom"), protocol, Source(str(path)), 0, described)
    return suite.prompts.tokens[0]


def test_a_tasks_fields_stay_text_beside_the_protocols_own_tokens(described, tmp_path):
    def prompt(**protocol):
        fields = {"question": DATA, "solution": "<|mask|>", "suffix": DATA}
        return prompt_of(Protocol(**protocol), described, tmp_path, **fields)

    assert prompt() == spelt(DATA)
    assert prompt(header="<|endoftext|>{question}") == [EOS, *spelt(DATA * 2)]
    assert prompt(chat="auto", prefill="{question}") == turn("user", DATA) + REPLY + spelt(DATA)
    assert prompt(infill=True) == spelt(DATA) + [MASK] * len("<|mask|>") + spelt(DATA)


def test_shots_stay_text(described):
    protocol = Protocol(chat="turns", shot="{answer}")
    tokens = prompting._encode(
        protocol, {"question": "q"}, [{"question": DATA, "answer": DATA}], described
    )
    assert tokens == turn("user", DATA) + turn("assistant", DATA) + turn("user", "q") + REPLY


def test_a_corpus_stays_text(described, tmp_path):
    (path := tmp_path / "corpus.jsonl").write_text(f"{json.dumps({'text': DATA})}\n" * 30)
    rows = text.windows(Source(str(path), split="train"), described, len(DATA))
    assert rows[0].tolist() == spelt(DATA)


@pytest.mark.parametrize(
    ("row", "chat", "prompt"),
    [
        ({"prompt": DATA, "response": DATA}, False, spelt(DATA)),
        ({"prompt": DATA, "response": DATA}, True, turn("user", DATA) + REPLY),
        (
            {"messages": [{"role": role, "content": DATA} for role in ("user", "assistant")]},
            True,
            turn("user", DATA) + REPLY,
        ),
    ],
)
def test_fine_tuning_data_stay_text(described, tmp_path, row, chat, prompt):
    (path := tmp_path / "rows.jsonl").write_text(f"{json.dumps(row)}\n" * 2)
    tuning = FineTuning(
        config_of(FineTuningConfig, model=str(described.folder), data=str(path), chat=chat)
    )
    held_out = tuning.corpus(1, tmp_path, lambda *_: None).validation
    expected = prompt + spelt(DATA) + [EOT] * chat + [EOS]
    assert held_out.tokens[0][held_out.live[0]].tolist() == expected


def test_added_tokens_that_forge_nothing_keep_their_ids_and_a_mask_needs_no_flag(
    checkpoint, tmp_path
):
    folder = shutil.copytree(checkpoint("llada"), tmp_path / "copy")
    backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    unflagged = tokenizers.AddedToken("<tool>", normalized=False, lstrip=True)
    backend.add_tokens(["word", "    ", unflagged, "[BLANK]"])  # Their ids are 260 to 263.
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        single="<|im_start|> $A", special_tokens=[("<|im_start|>", START)]
    )
    backend.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps(tiny.config("llada") | {"mask_token_id": 263}))
    tokenizer = describe(folder).tokenizer

    found = tokenizer.encode(tokenizer.escape("word    <tool>[BLANK]") + " <tool>[BLANK]")

    assert tokenizer.escape("word    é") == "word    é"
    assert found == [START, 260, 262, *spelt("[BLANK]"), 262, 263]


def test_a_tokenizer_with_no_other_way_to_write_its_mask_refuses_the_data():
    tokenizer = describe("arithmetic_llada").tokenizer
    assert tokenizer.encode(tokenizer.escape("Steps:1")) == [16, 1]
    with pytest.raises(UserError, match=r"'1\+_'.*only as a mask"):
        tokenizer.encode(tokenizer.escape("1+_"))


def test_a_mask_typed_in_a_prompt_is_still_a_blank(model):
    sampler = dlm_jax.Sampler(dlm_jax.FixedCount(1), length=0)
    (result,) = dlm_jax.generate(model("llada"), ["a<|mask|>b"], sampler)
    assert result.commit_step == [-1, 0, -1]


@pytest.mark.parametrize(
    ("stop", "texts"), [("<|im_start|>", ("a", "a")), ("<|im_end|>", ("ab", "abc"))]
)
def test_a_protocols_stop_may_be_a_special_token(described, stop, texts):
    tokens = [*spelt("a"), START, *spelt("b"), EOS, *spelt("c"), EOT, *spelt("d")]
    result = Generation(0, 0, "ab", tokens, [0] * 7, 1, 0, 3, "stop")
    assert prompting.texts_of(result, Protocol(stop=(stop,)), described.tokenizer) == texts
