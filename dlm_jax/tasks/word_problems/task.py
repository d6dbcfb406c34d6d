"""Word problems as a task."""

import itertools
from collections.abc import Iterator
from typing import Any

from dlm_jax.storage import Json
from dlm_jax.tasks.arithmetic import task as arithmetic
from dlm_jax.tasks.data.rows import text_of
from dlm_jax.tasks.data.source import Source
from dlm_jax.tasks.protocol import Protocol
from dlm_jax.tasks.task import Example, Grade, Task, to_examples
from dlm_jax.tasks.word_problems import problems, solutions

_DEFAULT_SIZE = 1000


def check(row: Any) -> Json:
    problem = problems.parse(row if isinstance(row, str) else text_of(row, "question", "problem"))
    answer, level = str(problem.counts[-1]), f"{len(problem.events)} steps"
    return {"question": problem.question, "answer": answer, "level": level}


def examples(source: Source, protocol: Protocol) -> Iterator[Example]:
    if source.is_published:
        is_fresh = protocol.variant == "fresh" and source.split == "test"
        listed = itertools.islice(problems.listed(source.split), _DEFAULT_SIZE * is_fresh, None)
        return to_examples(("", check(of.question)) for of in listed)
    return to_examples(source.read(source.files(None), ("question", "problem"), check))


def sound(fields: Json, text: str) -> Grade:
    """A solution is right only if every word and number of it agrees with all the others."""
    final = arithmetic.sound(fields, text)
    measures = {"final_answer": float(final.correct)}
    return final._replace(correct=_is_flawless(fields, text), measures=measures)


def answer(fields: Json, text: str) -> Grade:
    """Grade only the final answer, which the shipped model can give in a single call."""
    measures = {"flawless": float(_is_flawless(fields, text))}
    return arithmetic.sound(fields, text)._replace(measures=measures)


def _is_flawless(fields: Json, text: str) -> bool:
    lines = "\n".join(text.strip().splitlines())
    return solutions.is_flawless(problems.parse(fields["question"]), lines)


_WHOLE = Protocol(length=solutions.RESPONSE_LENGTH)
WORD_PROBLEMS = Task(
    examples=examples,
    check=check,
    protocols=[
        _WHOLE,
        _WHOLE.but(name="answer", extractor="answer"),
        _WHOLE.but(name="fresh", variant="fresh"),  # Its test problems follow the default ones.
    ],
    graders={"sound": sound, "answer": answer},
    sound_graders=("sound", "answer"),
    default_size=_DEFAULT_SIZE,
    levels=tuple(f"{steps} steps" for steps in problems.STEPS),
    takes_text=True,
)
