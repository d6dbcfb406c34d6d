"""Written arithmetic as a task."""

import re
from collections.abc import Iterator
from typing import Any

from dlm_jax.storage import Json
from dlm_jax.tasks import answers, numerals
from dlm_jax.tasks.arithmetic import problems
from dlm_jax.tasks.data.rows import text_of
from dlm_jax.tasks.data.source import Source
from dlm_jax.tasks.protocol import Protocol
from dlm_jax.tasks.task import Example, Grade, Task, graded, to_examples


def check(row: Any) -> Json:
    problem = problems.parse(row if isinstance(row, str) else text_of(row, "question", "problem"))
    steps = len(problems.working(problem))
    return {"question": problem, "answer": problems.answer(problem), "level": f"{steps} steps"}


def examples(source: Source, protocol: Protocol) -> Iterator[Example]:
    if source.is_published:
        return to_examples(("", check(problem)) for problem in problems.listed(source.split))
    return to_examples(source.read(source.files(None), ("question", "problem"), check))


def sound(fields: Json, text: str) -> Grade:
    """Only the final answer counts, as in GSM8K."""
    plain = answers.without_markdown(numerals.normalise(text))
    found = re.findall(problems.CLOSING + r"[\s(\[]*([0-9]+)", plain)
    return graded(found[-1] if found else None, found[-1:] == [fields["answer"]])


ARITHMETIC = Task(
    examples=examples,
    check=check,
    protocols=[Protocol(length=problems.RESPONSE_LENGTH)],
    graders={"sound": sound},
    default_size=2000,
    levels=tuple(f"{steps} steps" for steps in problems.STEPS),
    takes_text=True,
)
