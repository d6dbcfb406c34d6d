"""`generate` and `stream`, which are short loops over the engine."""

import collections
from collections.abc import Iterable, Iterator

from dlm_jax.checkpoints.model import Model
from dlm_jax.errors import UserError, require_integer
from dlm_jax.inference.engine import Engine
from dlm_jax.inference.request import Prompt, Request, encode
from dlm_jax.inference.results import Generation, unless_diverged
from dlm_jax.inference.sampler import Sampler
from dlm_jax.methods.templates import syntax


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
    engine = Engine(model, batch_size, expects_more=False)
    for request in _requests(model, prompts, sampler, ids, num_samples, template):
        engine.add(request, sampler, seed, trace=trace)
    return in_order(engine)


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
    engine = Engine(model, batch_size, expects_more=False)
    for request in _requests(model, prompts, sampler, ids, num_samples, template):
        engine.add(request, sampler, seed, trace=trace)
    return after_each_call(engine)


def in_order(engine: Engine) -> list[Generation]:
    """Finish all of an engine's requests, and give their results in the order of their tickets."""
    found = {ticket: unless_diverged(of) for results in engine.drain() for ticket, of in results}
    return [found[ticket] for ticket in sorted(found)]


def after_each_call(engine: Engine) -> Iterator[Generation]:
    calls = collections.Counter[int]()
    while not engine.is_finished:
        for ticket, result in engine.step(max_calls=1) + engine.under_way():
            # A call may have served only other rows, as one that refreshes a cache does.
            if result.done or result.nfe > calls[ticket]:
                calls[ticket] = result.nfe
                yield unless_diverged(result)


def _requests(
    model: Model,
    prompts: Iterable[Prompt],
    sampler: Sampler,
    ids: Iterable[int | str] | None,
    num_samples: int,
    template: str | Iterable[str] | None,
) -> list[Request]:
    if not isinstance(sampler, Sampler):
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
