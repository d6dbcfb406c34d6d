"""What a decode gives back, and reading that from a row."""

import dataclasses
import itertools
import re
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import PyTree

from dlm_jax.checkpoints.model import Model
from dlm_jax.decoding.canvas import GIVEN
from dlm_jax.decoding.scheduler import Row
from dlm_jax.errors import NON_FINITE_LOGITS
from dlm_jax.hosts import SharedError
from dlm_jax.inference.job import Job
from dlm_jax.methods.call_trace import Choices

MASK_SIGN = "\N{LIGHT SHADE}"


class Choice(NamedTuple):
    """What one network call predicted at one position, and whether that was committed.

    Attributes:
        call: The call's number, from 0.
        position: The index into `tokens` at the time of the call.
        token: The token that was written, or else the candidate.
        confidence: The candidate's probability.
        entropy: That of the predicted distribution, in nats.
    """

    call: int
    position: int
    token: int
    confidence: float
    entropy: float
    committed: bool


@dataclasses.dataclass(frozen=True)
class Generation:
    """One decode: finished or, from `stream`, still under way.

    Attributes:
        text: The response, cut at its first end token; with a length of 0, the filled prompt.
        tokens: Prompt and response ids, without padding.
        commit_step: Beside `tokens`, the call (from 0) that filled each position; -1 where given.
        nfe: Network calls. A cached call and a guided call each count once.
        answer_tokens: Blanks filled in the prompt, plus response tokens before the first end token.
        finish_reason: "stop" if the response holds an end token, else "length". An `Engine` also
            gives "diverged", for a request whose logits were NaN or infinite.
        tokens_processed: Over all calls: the whole text for a full pass, a cached one's window.
            Under the exact cache, a prefix that prompts share counts for only one of them.
        spans: The text of each span of a template, by its name or else its number from "1".
        span_sizes: Their final lengths, in tokens.
        added_step: With a template or a rule that inserts, beside `tokens`: the call after which
            the position was added; -1 if it was there from the start.
        confidence: Beside `tokens`, the probability with which each was committed; 0 where given.
        trace: With `trace=True`, a `Choice` for every call and every mask of that call's block.
        done: False until `stream` yields a row for the last time. Until then, `text` shows each
            mask as a shaded square, and `finish_reason` is empty.
        masked: The indices into `tokens` that are still masked.
        notes: What the rule gave as `Decision.notes`, with the calls along each array's first axis.
        noted_calls: The numbers of those calls.
        seconds: Its share of the engine's time, without compiling.
    """

    id: int | str
    sample: int
    text: str
    tokens: list[int]
    commit_step: list[int]
    nfe: int
    prompt_length: int
    answer_tokens: int
    finish_reason: str
    tokens_processed: int = dataclasses.field(default=0, compare=False)
    spans: dict[str, str] = dataclasses.field(default_factory=dict)
    span_sizes: list[int] = dataclasses.field(default_factory=list)
    added_step: list[int] = dataclasses.field(default_factory=list)
    confidence: list[float] = dataclasses.field(default_factory=list, compare=False, repr=False)
    trace: list[Choice] = dataclasses.field(default_factory=list, compare=False, repr=False)
    done: bool = True
    masked: list[int] = dataclasses.field(default_factory=list, repr=False)
    notes: PyTree = dataclasses.field(default=None, compare=False, repr=False)
    noted_calls: list[int] = dataclasses.field(default_factory=list, compare=False, repr=False)
    seconds: float = dataclasses.field(default=0.0, compare=False, repr=False)


def unless_diverged(result: Generation) -> Generation:
    """For callers that must not pass on a failed result. Every host raises alike."""
    if result.finish_reason == "diverged":
        raise SharedError(NON_FINITE_LOGITS)
    return result


def read(model: Model, job: Job, row: Row) -> Generation:
    request, canvas, given = job.request, row.canvas, len(job.request.prompt)
    length = given + request.response_length(job.sampler) + int((canvas.added_step >= 0).sum())
    shown = np.flatnonzero(canvas.live)[: None if request.shows_whole_blocks else length]
    tokens, masked = canvas.tokens[shown].tolist(), canvas.masked[shown]
    commit_step, added_step = np.maximum(canvas.commit_step[shown], GIVEN), canvas.added_step[shown]

    def until_end(tokens: list[int]) -> list[int]:
        return list(itertools.takewhile(lambda token: token not in model.config.end_ids, tokens))

    marked = np.where(masked, -1, tokens).tolist()
    answer, spans = until_end(marked[given:]), {}
    if request.template:
        spans = request.template.spans_in(np.array(tokens[given:], int), added_step[given:] >= 0)
    reason = "stop" if given + len(answer) < length else "length"
    reason = "diverged" if row.has_diverged else "" if canvas.unfinished else reason
    notes, choices = job.notes if job.is_traced and job.notes else (job.notes, None)
    return Generation(
        id=request.id,
        sample=request.sample,
        text=_text(model, answer if length > given else marked),
        tokens=tokens,
        commit_step=commit_step.tolist(),
        nfe=int(canvas.nfe),
        prompt_length=given,
        answer_tokens=int((commit_step[: given + len(answer)] >= 0).sum()),
        finish_reason=reason,
        tokens_processed=int(row.processed),
        spans={name: model.tokenizer.decode(until_end(own)) for name, own in spans.items()},
        span_sizes=list(map(len, spans.values())),
        added_step=added_step.tolist() if request.template or job.decoder.needs.room else [],
        confidence=canvas.confidence[shown].tolist(),
        trace=_trace(choices) if choices else [],
        done=bool(reason),
        masked=np.flatnonzero(masked).tolist(),
        notes=notes,
        noted_calls=[] if notes is None else job.noted_calls.tolist(),
        seconds=job.seconds,
    )


def _text(model: Model, tokens: list[int]) -> str:
    """A negative token stands for a mask."""
    text = "".join(
        MASK_SIGN * len(list(run)) if is_masked else model.tokenizer.decode(list(run))
        for is_masked, run in itertools.groupby(tokens, lambda token: token < 0)
    )
    if min(tokens, default=0) >= 0:
        return text
    # Beside a mask, bytes that are no character yet may still become one.
    return re.sub(f"\ufffd+(?={MASK_SIGN})|(?<={MASK_SIGN})\ufffd+", "", text)


def _trace(choices: Choices) -> list[Choice]:
    calls, columns = np.nonzero(choices.is_choice)
    fields: list[Any] = [calls, *(field[calls, columns] for field in choices[1:])]
    return list(map(Choice, *(field.tolist() for field in fields)))
