"""A record is one line of records.jsonl. It holds all that is needed to grade it again."""

import re
from collections.abc import Sequence

import numpy as np

from dlm_jax.checkpoints.tokenizer import Tokenizer
from dlm_jax.inference.history import history_of
from dlm_jax.inference.results import Generation
from dlm_jax.runs.stages import Stage
from dlm_jax.storage import Json
from dlm_jax.tasks.grading import grade_all
from dlm_jax.tasks.prompting import texts_of
from dlm_jax.tasks.protocol import Protocol
from dlm_jax.tasks.registry import get_task
from dlm_jax.tasks.task import Task

ORDER_PARTS = 32
KEPT_HISTORIES = 3
"""Each row keeps the histories of this many first examples."""
_FROM_DECODING = ("nfe", "tokens_processed", "answer_tokens", "finish_reason")
_OPTIONAL = ("spans", "span_sizes", "final_length", "order", "history")
_FROM_GRADING = ("text", "until_end", "whole", "answer", "correct", "score", "reason", "measures")


def entry_of(stage: Stage, index: int, result: Generation) -> Json:
    """What the store keeps of a decode. It is neither cut nor graded."""
    entry = {name: getattr(result, name) for name in (*_FROM_DECODING, "seconds")}
    until_end, whole = texts = texts_of(result, stage.suite.protocol, stage.tokenizer)
    entry |= {"until_end": until_end} | ({"whole": whole} if whole != until_end else {})
    entry["order"] = relative_order(result.commit_step[result.prompt_length :])
    if result.spans:
        entry |= {"spans": result.spans, "span_sizes": result.span_sizes}
        entry["final_length"] = len(result.tokens) - result.prompt_length
        bare = tuple(without_anchor_digits(text, result, stage.tokenizer) for text in texts)
        if bare != texts:
            entry["without_anchor_digits"] = bare
    if index < KEPT_HISTORIES:
        entry["history"] = history_of(result, stage.tokenizer)
    return entry


def record_of(stage: Stage, index: int, entry: Json, with_order: bool) -> Json:
    example, protocol = stage.suite.examples[index], stage.suite.protocol
    record: Json = {"id": example.id} | stage.point.record_fields
    record |= {"label": stage.point.label, "seed": stage.seed}
    record |= {name: entry[name] for name in _FROM_DECODING}
    record |= {"level": example.level, "example": example.row}
    shown = {"order": with_order, "history": index < KEPT_HISTORIES and not stage.is_validation}
    record |= {name: entry[name] for name in _OPTIONAL if name in entry and shown.get(name, True)}
    until_end, whole = entry["until_end"], str(entry.get("whole", entry["until_end"]))
    if protocol.extractor in get_task(stage.point.task).number_graders:
        until_end, whole = entry.get("without_anchor_digits", (until_end, whole))
    return _with_text(record, until_end, whole, protocol)


def relative_order(commit_step: list[int]) -> list[float]:
    """Say how early each equal part of a response was written, from 0 (first) to 1 (last).

    A template's anchors are there from the start, and so count as first.
    """
    steps = np.array(commit_step or [-1])
    order = (steps + 1) / max(1, steps.max() + 1)
    parts = order.repeat(ORDER_PARTS).reshape(ORDER_PARTS, -1)
    return [round(float(part.mean()), 3) for part in parts]


def _with_text(record: Json, until_end: str, whole: str, protocol: Protocol) -> Json:
    """Return the record ungraded. The uncut texts are kept only if they differ from the cut one."""
    text = protocol.cut(until_end, whole)
    kept = {key: value for key, value in record.items() if key not in _FROM_GRADING}
    kept |= {"protocol": protocol.name, "text": text, "answer": None, "correct": None}
    kept |= {"until_end": until_end} if until_end != text else {}
    return kept | ({"whole": whole} if whole != until_end else {})


def recut(record: Json, protocol: Protocol) -> Json:
    until_end = str(record.get("until_end", record["text"]))
    return _with_text(record, until_end, record.get("whole", until_end), protocol)


def graded(records: Sequence[Json], task: Task, protocol: Protocol, seconds: int) -> list[Json]:
    outputs = ((record["example"], record["text"]) for record in records)
    grades = grade_all(task.grader(protocol.extractor), outputs, seconds)
    return [
        record | {key: value for key, value in grade._asdict().items() if value is not None}
        for record, grade in zip(records, grades, strict=True)
    ]


def without_anchor_digits(text: str, result: Generation, tokenizer: Tokenizer) -> str:
    """A grader may fall back on the last number, and an anchor's "Step 3" is no answer."""
    response = list(zip(result.tokens, result.commit_step, strict=True))[result.prompt_length :]
    pieces = [(tokenizer.decode([token]), step < 0) for token, step in response]
    kinds = [is_anchor for piece, is_anchor in pieces for _ in re.findall("[0-9]", piece)]
    kinds = kinds[: len(re.findall("[0-9]", text))]
    if not kinds or not kinds[-1]:
        return text
    is_anchors = iter(kinds)
    return re.sub("[0-9]", lambda digit: "" if next(is_anchors, False) else digit[0], text)
