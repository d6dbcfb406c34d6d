"""Any data set, through `config.fields`. The protocol's extractor says how it is graded."""

import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from dlm_jax.storage import Json
from dlm_jax.tasks import answers, harnesses, numerals
from dlm_jax.tasks.code import benchmarks as code
from dlm_jax.tasks.data.rows import Converted, text_of
from dlm_jax.tasks.data.source import Source
from dlm_jax.tasks.maths import gsm8k, math500
from dlm_jax.tasks.protocol import Protocol
from dlm_jax.tasks.task import Example, Grade, Grader, Task, graded, to_examples

_COLUMNS = ("question", "answer", "test", "test_list")
_FULL_STOPS = ".\u3002\u0964\u06d4\u0589\u1362"  # Latin, CJK, Devanagari, Urdu, Armenian, Ethiopic.


def check(row: Any, used: Collection[str] = ()) -> Json:
    """Keep every field that JSON can hold, so that a prompt can name it.

    Converted Parquet values are kept only if they are used: older runs' fingerprints lack them.
    """
    used = {*_COLUMNS, *used}
    return {name: value for name, value in row.items() if _is_plain(value, name in used)}


def _is_plain(value: Any, is_used: bool) -> bool:
    if isinstance(value, list | dict):
        items = value.values() if isinstance(value, dict) else value
        return all(_is_plain(item, is_used) for item in items)
    return is_used if isinstance(value, Converted) else isinstance(value, str | int | float | None)


def examples(source: Source, protocol: Protocol, needs_answers: bool = True) -> Iterator[Example]:
    checked = row_check(protocol, needs_answers)
    return to_examples(source.read(source.files(None), _COLUMNS, checked))


def row_check(protocol: Protocol, needs_answers: bool) -> Callable[[Json], Json]:
    texts = protocol.header, protocol.prompt, protocol.prefill

    def with_question(row: Json) -> Json:
        fields = check(row, re.findall(r"\{(\w+)\}", " ".join(texts)))
        if "{question}" in protocol.prompt:
            text_of(fields, "question")
        if needs_answers:
            GRADERS[protocol.extractor](fields, "")  # A row that cannot be graded fails now.
        return fields

    return with_question


def _text(fields: Json, text: str) -> Grade:
    """Compare the whole output or its stated answer, ignoring case, spacing and full stops."""

    def plain(words: str) -> str:
        words = " ".join(answers.without_markdown(numerals.normalise(words)).casefold().split())
        bare = answers.unbracketed(words.lstrip("*").rstrip("*" + _FULL_STOPS))
        return bare.rstrip(_FULL_STOPS) or words

    gold, text = plain(text_of(fields, "answer")), answers.clean_output(text)
    answer = answers.boxed_or_tagged(text) or next(iter(answers.stated_answers(text)), text)
    return graded(answer or None, gold in (plain(answer), plain(text)))


GRADERS: dict[str, Grader] = {
    "text": _text,
    "number": lambda fields, text: gsm8k.sound(gsm8k.check(fields), text),
    "maths": lambda fields, text: math500.sound(math500.check(fields), text),
    "code": lambda fields, text: code.sound(code.check(fields), text),
}

CUSTOM = Task(
    examples=examples,
    check=check,
    protocols=[harnesses.default("{question}", extractor=name).but(name=name) for name in GRADERS],
    graders=GRADERS,
    code_graders=("code",),
    number_graders=("number", "maths"),
    sound_graders=tuple(GRADERS),
)
