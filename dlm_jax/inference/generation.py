"""From prompts to text: tokenising, handing rows to the engine, and reading their results."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import jax
import numpy as np

from dlm_jax.checkpoints.model import Model
from dlm_jax.checkpoints.tokenizer import Chat
from dlm_jax.decoding.canvas import Canvas
from dlm_jax.decoding.decoder import shared_by
from dlm_jax.decoding.engine import Engine
from dlm_jax.decoding.loop import UNTRACED
from dlm_jax.errors import UserError, require_flag, require_integer
from dlm_jax.inference.buckets import Bucket, buckets_for
from dlm_jax.inference.request import Request
from dlm_jax.inference.sampler import Sampler
from dlm_jax.methods.call_trace import WithTrace
from dlm_jax.methods.templates import syntax
from dlm_jax.models.config import ModelConfig

Prompt = str | Chat | Sequence[int] | np.ndarray | jax.Array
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
        finish_reason: "stop" if the response holds an end token, else "length".
        tokens_processed: Over all calls: the whole text for a full pass, a cached one's window.
            Under the exact cache, a prefix that prompts share counts for only one of them.
        spans: The text of each span of a template, by its name or else its number from "1".
        span_sizes: Their final lengths, in tokens.
        added_step: With a template, beside `tokens`: the call after which growth added the
            position; -1 if it was there from the start.
        confidence: Beside `tokens`, the probability with which each was committed; 0 where given.
        trace: With `trace=True`, a `Choice` for every call and every mask of that call's block.
        done: False until `stream` yields a row for the last time. Until then, `text` shows each
            mask as a shaded square, and `finish_reason` is empty.
        masked: The indices into `tokens` that are still masked.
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


def generate(
    model: Model,
    prompts: Iterable[Prompt],
    sampler: Sampler,
    seed: int = 0,
    *,
    ids: Iterable[int | str] | None = None,
    num_samples: int = 1,
    batch_size: int | None = None,
    template: str | Iterable[str] | None = None,
    trace: bool = False,
) -> list[Generation]:
    """Decode each prompt `num_samples` times. Results come in order, a prompt's samples together.

    A prompt is raw text, a chat (which gets the chat template) or token ids. Any mask token in it
    is a blank to fill. Noise depends only on the seed, the id (by default the prompt's index), the
    sample, the call and the position, so in float32 a result does not depend on its batch.

    `template`, such as "Step 1:{6} Answer:{4}", lays out the response: one for all, or one each.
    `trace` keeps each call's confidences and choices, which is slower but changes no token.
    """
    requests = _requests(model, prompts, sampler, ids, num_samples, template)
    engine = start(model, requests, sampler, seed, batch_size, require_flag("trace", trace))
    results = {}
    if trace:
        for row, choices in _after_each_call(engine):
            if not row.unfinished:
                results[int(row.number)] = _read_so_far(model, requests[row.number], row, choices)
    while not engine.is_finished:
        for row in engine.step():
            results[int(row.number)] = read_row(model, requests[row.number], row)
    return [results[number] for number in range(len(requests))]


def stream(
    model: Model,
    prompts: Iterable[Prompt],
    sampler: Sampler,
    seed: int = 0,
    *,
    ids: Iterable[int | str] | None = None,
    num_samples: int = 1,
    batch_size: int | None = None,
    template: str | Iterable[str] | None = None,
    trace: bool = False,
) -> Iterator[Generation]:
    """Decode as `generate` does, and yield each row after each of its network calls.

    Rows take turns, so tell them apart by `id` and `sample`. A row's last `Generation` is `done`,
    and equals what `generate` returns. Leaving the loop stops the decoding.
    """
    requests = _requests(model, prompts, sampler, ids, num_samples, template)
    engine = start(model, requests, sampler, seed, batch_size, require_flag("trace", trace))
    rows = _after_each_call(engine)
    return (_read_so_far(model, requests[row.number], row, choices) for row, choices in rows)


def _after_each_call(engine: Engine) -> Iterator[tuple[Canvas, list[Choice]]]:
    """Yield each row that a call has advanced, with its choices so far if it keeps a trace."""
    calls, choices = collections.Counter[int](), collections.defaultdict[int, list[Choice]](list)
    while not engine.is_finished:
        for row in engine.step(max_calls=1) + [of for of in engine.running if of.unfinished]:
            if row.unfinished and row.nfe == calls[int(row.number)]:
                continue  # The call served other rows, as one that refreshes a cache does.
            calls[number := int(row.number)] = int(row.nfe)
            if row.trace is not None and row.trace[0][0] != UNTRACED:
                is_choice, *columns = (field[0] for field in row.trace[1])
                found = zip(*(column[is_choice].tolist() for column in columns), strict=True)
                choices[number] += [Choice(calls[number] - 1, *values) for values in found]
            yield row, choices[number]
        # A row has room for the notes of one call. They have been read, so free it for the next.
        engine.running = [
            row._replace(trace=row.trace and (np.full_like(row.trace[0], UNTRACED), row.trace[1]))
            for row in engine.running
        ]


def _read_so_far(model: Model, request: Request, row: Canvas, choices: list[Choice]) -> Generation:
    result = dataclasses.replace(read_row(model, request, row), trace=list(choices))
    if not row.unfinished:
        return result
    masked, given = row.masked[row.shown], len(request.prompt)
    tokens = np.where(masked, -1, result.tokens).tolist()
    response = itertools.takewhile(lambda token: token not in model.config.end_ids, tokens[given:])
    runs = itertools.groupby(response if tokens[given:] else tokens, lambda token: token < 0)
    text = "".join(
        MASK_SIGN * len(list(run)) if is_masked else model.tokenizer.decode(list(run))
        for is_masked, run in runs
    )
    # Beside a mask, bytes that are no character yet may still become one.
    text = re.sub(f"\ufffd+(?={MASK_SIGN})|(?<={MASK_SIGN})\ufffd+", "", text)
    indices = np.flatnonzero(masked).tolist()
    return dataclasses.replace(result, text=text, finish_reason="", done=False, masked=indices)


def _requests(
    model: Model,
    prompts: Iterable[Prompt],
    sampler: Sampler,
    ids: Iterable[int | str] | None,
    num_samples: int,
    template: str | Iterable[str] | None,
) -> list[Request]:
    if not isinstance(model, Model) or not isinstance(sampler, Sampler):
        raise UserError("Give (model, prompts, sampler), with load(...) and a Sampler.")
    listed = [prompts] if isinstance(prompts, str) else list(prompts)
    names = list(range(len(listed)) if ids is None else ids)
    if len(names) != len(listed):
        raise UserError(f"There are {len(listed)} prompts and {len(names)} ids. Give one id each.")
    samples = range(require_integer("num_samples", num_samples, least=1))

    requests = []
    for id_, prompt, own in zip(names, listed, syntax.one_each(template, len(listed)), strict=True):
        request = Request(id_, encode(model, prompt))
        request = request.with_template(own, model.tokenizer, sampler.length)
        requests += [request._replace(sample=sample) for sample in samples]
    return requests


def encode(model: Model, prompt: Any) -> list[int]:
    tokenizer, mask_id = model.tokenizer, model.config.mask_id
    if isinstance(prompt, str):
        return tokenizer.encode(prompt)
    items = prompt.tolist() if hasattr(prompt, "tolist") else prompt
    if isinstance(items, Sequence) and not isinstance(items, bytes):
        if all(isinstance(item, Integral) for item in items):
            return [int(item) for item in items]
        if all(isinstance(item, Mapping) for item in items):
            blank = "" if mask_id is None else tokenizer.decode([mask_id], keep_special=True)
            return tokenizer.encode_chat(items, blank)
    raise UserError(
        f"A prompt is text, a list of chat messages or a list of token ids, not {prompt!r:.60}. "
        "Put a single chat or list of ids inside a list. Of a task's example, give its tokens."
    )


def start(
    model: Model,
    requests: Sequence[Request],
    sampler: Sampler | Sequence[Sampler],
    seed: int | Sequence[int],
    batch_size: int | None = None,
    trace: bool = False,
) -> Engine:
    """An engine that holds these requests. A row's `number` is the index of its request.

    Each request may have a seed and a sampler of its own, if `batch_key` is equal for all.
    """
    seeds = (
        seed if isinstance(seed, Sequence) else [require_integer("seed", seed, 0)] * len(requests)
    )
    given = [sampler] * max(1, len(requests)) if isinstance(sampler, Sampler) else sampler
    if batch_size is not None:
        require_integer("batch_size", batch_size, least=1)
    config, distinct = model.config, {id(of): of for of in given}
    for key, own in distinct.items():
        own.check_fits(config, model.network)
        distinct[key] = own.for_model(config)
    samplers = [distinct[id(of)] for of in given[: len(requests)]]
    for request, own in zip(requests, samplers, strict=True):
        request.check(config, own)
    decoder, numbers = shared_by([own.decoder(config) for own in distinct.values()])
    numbers_of = dict(zip(map(id, distinct.values()), numbers, strict=True))
    decoder = decoder._replace(method=WithTrace(decoder.method)) if trace else decoder
    engine = Engine(model.network, decoder, batch_size, traced_calls=int(trace))

    def rows(own: Bucket) -> Iterator[Canvas]:
        for at in _slowest_first(engine, own.numbers, samplers):
            row = requests[at].row(at, seeds[at], config, samplers[at], own.layout)
            yield row._replace(numbers=numbers_of[id(samplers[at])])

    for part in buckets_for(model.network, decoder.unpacked(), requests, samplers, batch_size):
        engine.add(part.layout, rows(part), len(part.numbers), part.slots)
    return engine


def batch_key(sampler: Sampler, config: ModelConfig) -> Hashable:
    """Samplers with equal keys differ only in numbers, and so can share a batch."""
    own = sampler.for_model(config)
    return own.decoder(config).structure, own.block_length, own.block_causal


def _slowest_first(engine: Engine, numbers: list[int], samplers: list[Sampler]) -> Iterator[int]:
    """Order the requests with the slowest sampler's first, so that the batch ends on quick rows.

    A batch is nearly empty while its last rows finish. The samplers take turns until the first
    launch has shown how many tokens each of them processes.
    """
    waiting: dict[int, collections.deque[int]] = collections.defaultdict(collections.deque)
    for at in numbers:
        waiting[id(samplers[at])].append(at)
    while not engine.work and any(waiting.values()):
        yield from (queue.popleft() for queue in waiting.values() if queue)
    work = collections.defaultdict(list)
    for at, tokens in engine.work.items():
        work[id(samplers[at])].append(tokens)
    for key in sorted(waiting, key=lambda key: -np.mean(work.get(key, np.inf))):
        yield from waiting[key]


def read_row(model: Model, request: Request, row: Canvas) -> Generation:
    shown = row.shown
    tokens, commit_step = row.tokens[shown].tolist(), row.commit_step[shown].tolist()
    given = len(request.prompt)
    response = tokens[given:]

    def until_end(tokens: list[int]) -> list[int]:
        return list(itertools.takewhile(lambda token: token not in model.config.end_ids, tokens))

    answer, filled = until_end(response), {}
    if request.template:
        names = enumerate(request.template.names)
        filled = {name: row.tokens[row.script.number == at].tolist() for at, name in names}
    return Generation(
        id=request.id,
        sample=request.sample,
        text=model.tokenizer.decode(answer if response else tokens),
        tokens=tokens,
        commit_step=commit_step,
        nfe=int(row.nfe),
        prompt_length=given,
        answer_tokens=sum(step >= 0 for step in commit_step[: given + len(answer)]),
        finish_reason="stop" if len(answer) < len(response) else "length",
        tokens_processed=int(row.processed),
        spans={name: model.tokenizer.decode(until_end(own)) for name, own in filled.items()},
        span_sizes=list(map(len, filled.values())),
        added_step=[] if row.added_step is None else row.added_step[shown].tolist(),
        confidence=row.confidence[shown].tolist(),
    )
