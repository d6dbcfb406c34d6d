"""MATH (Hendrycks et al. 2021, MIT licence): Lightman et al.'s 500 test problems, or all 5,000."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

from dlm_jax import storage
from dlm_jax.errors import UserError
from dlm_jax.storage import Json
from dlm_jax.tasks import answers, harnesses, numerals
from dlm_jax.tasks.data.published import Published
from dlm_jax.tasks.data.rows import text_of
from dlm_jax.tasks.data.source import Source
from dlm_jax.tasks.maths import latex, shots
from dlm_jax.tasks.maths.gsm8k import D1_INSTRUCTION, STEP_BY_STEP
from dlm_jax.tasks.protocol import Protocol
from dlm_jax.tasks.task import Example, Grade, Task, divide_training_file, graded, to_examples

_FOLDER = (
    "https://media.githubusercontent.com/media/openai/prm800k/"
    "7ecc794703b2877f63226f2477a49b34f9b25163/prm800k/math_splits"
)
TEST, TRAIN = (
    Published(f"math500/{name}.jsonl", f"{_FOLDER}/{name}.jsonl", sha256, "problem")
    for name, sha256 in (
        ("test", "35dc41080a3680858b27fa7e0533d2d547825316fc5dafe5d316f4ccc5a06132"),
        ("train", "90d96daeac3fe343ebb1e22ce93dd99690f75983e957f88de42f87cffe1e8076"),
    )
)
_COLUMNS = ("problem", "question", "solution", "answer")
_MATHS = re.compile(r"\$\$?(.+?)\$|\\\((.+?)\\\)|\\\[(.+?)\\\]", re.DOTALL)


def check(row: Any) -> Json:
    solution = str(row.get("solution") or "")
    names = ("answer", "gt", "ground_truth")
    if any(str(row.get(name, "")).strip() for name in names) or not solution:
        gold = text_of(row, *names)
    elif not (gold := ", ".join(answers.final_boxes(solution))):
        raise UserError("there is no answer, and no \\boxed{} in the solution. Add one.")
    return {
        "id": row.get("unique_id", row.get("id")),
        "level": str(row.get("level") or "").lower().removeprefix("level").strip(),
        "question": row.get("problem", row.get("question", "")),
        "solution": solution,
        "answer": gold.strip(),
    }


def _with_question(row: Json) -> Json:
    return check(row) | {"question": text_of(row, "problem", "question")}


def examples(source: Source, protocol: Protocol) -> Iterator[Example]:
    files = source.files(TEST if source.split == "test" else TRAIN)
    found = to_examples(source.read(files, _COLUMNS, _with_question))
    if source.split != "test" and source.is_published:  # That file holds 4,500 test problems too.
        found = (example for example in found if not str(example.id).startswith("test/"))
    return divide_training_file(found, source)


def _with_other_tests(source: Source, protocol: Protocol) -> Iterator[Example]:
    """Lightman et al. moved the other 4,500 test problems into their training file."""
    yield from examples(source, protocol)
    if source.split == "test" and source.is_published and not _lacks_other_tests(source):
        rows = source.read(source.files(TRAIN), _COLUMNS, _if_test_problem)
        yield from to_examples(row for row in rows if row.fields)


def _if_test_problem(row: Json) -> Json:
    return _with_question(row) if str(row.get("unique_id")).startswith("test/") else {}


def _lacks_other_tests(source: Source) -> str:
    if source.split != "test" or not source.is_folder:
        return ""
    path = TRAIN.find(storage.as_path(source.data))
    if path and '"test/' in storage.read_text(path):
        return ""
    return f"the data lack Lightman et al.'s {TRAIN.name}, so these are only MATH-500's problems"


def sound(fields: Json, text: str) -> Grade:
    gold, text = fields["answer"], answers.clean_output(text)
    final = answers.final_boxes(text)
    if not final and (unboxed := _unboxed_answer(text.replace("\\$", ""))):
        final = [unboxed]
    if final and all(latex.same_value(gold, answer) for answer in final):
        return graded(final[-1], True)
    every = [box for box in dict.fromkeys(answers.boxes(text)) if box.strip(". ")]
    for items in (final, every):  # Models often box a list item by item.
        if len(items) > 1 and latex.same_value(gold, r",\quad ".join(items)):
            return graded(", ".join(items), True)
    return graded(", ".join(final) or None, False)


def _unboxed_answer(text: str) -> str | None:
    """Find the mathematics that is stated as the answer, or that the text ends with."""
    text = re.sub(r"(?<=\S)\$(?:,? and|,? or|,) \$(?=\S)", ", ", text)  # "$1$ and $2$" is one list.
    tagged = answers.tagged(text)
    if claims := answers.stated_answers(tagged or text):
        claim = re.split(r"\.(?:\s|$)|,? (?:because|since|which) ", claims[0])[0]
        return _stated_mathematics(claim.strip(" *")) or None
    ending = (tagged or text).strip()
    sentence = re.split(r"\.\s+(?=[A-Z])|\n\n", ending)[-1]
    if maths := _MATHS.findall(sentence):
        is_finished = tagged or re.search(r"(?:\.|\$|\\[\])])$", ending)
        return "".join(maths[-1]).strip(" .\n") if is_finished else None
    words = re.findall(r"[A-Za-z]{2,}", re.sub(r"\\[A-Za-z]+(?:\{[^{}]*\})?", "", sentence))
    if not words or " " not in sentence:  # Not prose.
        return sentence.removesuffix(".") or None
    is_whole = tagged or ending.endswith(".") or ending[-1].isdigit()
    return numerals.as_text(answers.final_number(sentence)) if is_whole else None


def _stated_mathematics(claim: str) -> str:
    """Read the claim up to the first word outside its mathematics, as in "3$\\sqrt{2}$ metres"."""
    if not (first := _MATHS.search(claim)):
        return claim
    outside = _MATHS.sub(lambda found: " " * len(found[0]), claim)
    words = [found.span() for found in re.finditer(r"\\?[A-Za-z]{2,}\W?", outside)]
    start = max((end for _, end in words if end <= first.start()), default=0)
    end = min((begin for begin, _ in words if begin >= first.end()), default=len(claim))
    whole = _MATHS.sub(lambda found: "".join(found.groups("")), claim[start:end])
    return whole.lstrip(" :").rstrip(" ,;:([")


def _minerva(fields: Json, text: str) -> Grade:
    statement = r"Final Answer: The final answer is(.*?)\.\s*(?:I hope it is correct|$)"
    if not (found := re.search(statement, text)):
        return graded(None, False)
    gold, answer = latex.without_words(fields["answer"]), latex.without_words(found[1])
    return graded(answer, latex.same_by_math_verify(gold, answer))


def _opencompass(fields: Json, text: str) -> Grade:
    sentences = text.split(".")
    claims = (part for part in sentences if re.search("final answer|answer is", part.lower()))
    answer = "".join(answers.boxes(text)[-1:]) or latex.without_words(next(claims, sentences[0]))
    pair = fields["answer"], answer
    is_right = latex.same_spelling(*pair) or latex.same_spelling(*map(latex.without_words, pair))
    return graded(answer or None, is_right)


def d1_answer(text: str) -> str | None:
    """d1 takes the last box, or the answer tags if that box is unclosed or empty."""
    if "\\boxed" not in text:
        return text or None
    if last := "".join(answers.boxes(text[text.rindex("\\boxed") :])):
        return last
    tag = re.search(r"<answer>(.*?)</answer>", text, re.DOTALL)
    return tag[1].strip() if tag else None


def _d1(fields: Json, text: str) -> Grade:
    answer = d1_answer(text)
    is_right = answer is not None and latex.same_spelling(fields["answer"], answer)
    return graded(answer if is_right or "\\boxed" in text else None, is_right)


_LM_EVAL = Protocol(
    name="lm_eval",
    prompt="Problem:\n{question}\n\nSolution:",
    shot=" {solution}",
    shots=4,
    shots_from="minerva",
    length=512,
    stop=("Problem:",),
)
_OPENCOMPASS = Protocol(prompt=STEP_BY_STEP, extractor="opencompass", wording="opencompass_math")
_D1 = harnesses.d1("d1_math", D1_INSTRUCTION, "{question}")

MATH500 = Task(
    examples=examples,
    check=check,
    protocols=[
        harnesses.default(STEP_BY_STEP, 512).but(shot=" {solution}", shots_from="minerva"),
        _LM_EVAL,
        harnesses.llada_base(_LM_EVAL.but(extractor="minerva")),
        harnesses.llada_chat(_OPENCOMPASS, "llada_instruct", 512, 0, harnesses.DEFER),
        harnesses.llada_chat(_OPENCOMPASS, "llada_instruct_blocks", 512, 64, {}),
        harnesses.llada_chat(_OPENCOMPASS, "llada_1_5", 1024, 128, harnesses.DEFER),
        harnesses.dream_base(_LM_EVAL, 512),
        harnesses.dream_instruct(_LM_EVAL, 512),
        *harnesses.fastdllm(_LM_EVAL),
        *_D1,
        *harnesses.rl_maths(_D1[0], "math", "d1"),
    ],
    graders={"sound": sound, "minerva": _minerva, "opencompass": _opencompass, "d1": _d1},
    number_graders=("sound", "opencompass"),
    shots={"minerva": shots.minerva, "stand_in": shots.algebra},
    levels=tuple("12345"),
)
MATH = dataclasses.replace(MATH500, examples=_with_other_tests, data_note=_lacks_other_tests)
