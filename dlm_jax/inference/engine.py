"""The engine takes requests at any time, and decodes together those that share a program."""

import dataclasses
import functools
from collections.abc import Hashable, Iterator
from typing import Any

import jax

from dlm_jax.checkpoints.model import Model
from dlm_jax.decoding.batch import MAX_CALLS
from dlm_jax.errors import UserError, notify, require_flag, require_integer
from dlm_jax.inference.job import Job
from dlm_jax.inference.request import Prompt, Request, encode
from dlm_jax.inference.results import Generation, read
from dlm_jax.inference.running import Running, next_batch
from dlm_jax.inference.sampler import Sampler
from dlm_jax.methods.templates import syntax

_MOST_SAMPLERS = 256

Results = list[tuple[int, Generation]]


@dataclasses.dataclass
class Usage:
    """How well the devices were used. Row-steps beyond the rows' own NFE were wasted."""

    row_steps: int = 0
    calls: int = 0
    launches: int = 0
    seconds: float = 0.0
    """Without compiling."""


class Engine:
    """Decodes requests: `submit` them at any time, and `step` until the engine `is_finished`.

    Requests share a program if their samplers differ only in numbers. One program runs at a time.
    A late request joins it if it fits the batch's width, and otherwise waits until that is empty.

    Args:
        batch_size: How many requests are decoded at once; by default 16 on each data shard.
        expects_more: Keep slots free for late requests. Turn this off if all are submitted first.
    """

    def __init__(
        self, model: Model, batch_size: int | None = None, *, expects_more: bool = True
    ) -> None:
        if not isinstance(model, Model):
            raise UserError(f"Give a model from load(...), not {model!r:.60}.")
        if batch_size is not None:
            require_integer("batch_size", batch_size, least=1)
        self._model, self._batch_size, self._expects_more = model, batch_size, expects_more
        self._count = 0
        self._prepared: dict[Hashable, tuple[Any, ...]] = {}
        self._queues: dict[Hashable, dict[int, Job]] = {}
        """The jobs that no batch has taken, by their program."""
        self._running: Running | None = None
        self.usage = Usage()

    def submit(
        self,
        prompt: Prompt,
        sampler: Sampler,
        seed: int = 0,
        *,
        id: int | str | None = None,
        sample: int = 0,
        template: str | None = None,
        trace: bool = False,
    ) -> int:
        """Queue a prompt, and return its ticket. Tickets count from 0, and `id` defaults to that.

        The result is the one that `generate` gives for the same seed and id.
        """
        request = Request(self._count if id is None else id, encode(self._model, prompt), sample)
        if template is not None:
            (parsed,), length = syntax.one_each(template, 1), _checked(sampler).length
            request = request.with_template(parsed, self._model.tokenizer, length)
        return self.add(request, sampler, seed, trace=trace)

    def add(
        self,
        request: Request,
        sampler: Sampler,
        seed: int,
        *,
        trace: bool = False,
        most_notes: int | None = None,
    ) -> int:
        """Like `submit`, for a prompt and template that are tokenised already."""
        require_integer("seed", seed, least=0)
        own, decoder, numbers = self._prepare(sampler, request, require_flag("trace", trace))
        config, ticket = self._model.config, self._count
        request.check(config, own)
        job = Job(ticket, request, seed, config, own, decoder, numbers, trace, most_notes)
        if not (self._running and self._running.admit(job)):
            self._queues.setdefault(job.program, {})[ticket] = job
        self._count += 1
        return ticket

    def cancel(self, ticket: int) -> None:
        """Forget a request, and free its slot. A finished or unknown ticket is ignored."""
        for queue in self._queues.values():
            queue.pop(ticket, None)
        if self._running:
            self._running.cancel(ticket)
            self._release_if_empty()

    def update(self, model: Model) -> None:
        """Use another model's weights from the next call on. The same shapes compile nothing."""
        is_alike = isinstance(model, Model) and model.config == self._model.config
        if not is_alike or model.network.mesh != self._model.network.mesh:
            raise UserError("update takes a model of the same config, on the same mesh.")
        self._model = model
        if self._running:
            self._running.batch.use(model.network)

    @property
    def is_finished(self) -> bool:
        """Whether every request has finished or been cancelled."""
        return not self._running and not any(self._queues.values())

    def step(self, max_calls: int = MAX_CALLS) -> Results:
        """Make up to `max_calls` network calls. Return the ticket and result of each that finished.

        A request whose logits are NaN or infinite finishes at once, with the reason "diverged".
        """
        require_integer("max_calls", max_calls, least=1)
        if not self.is_finished:
            (self._running or self._start()).launch(max_calls)
        return self._collect()

    def drain(self) -> Iterator[Results]:
        """Step until the engine is finished. The devices work on while the caller reads results."""
        finished: Results = []
        while not self.is_finished:
            (self._running or self._start()).launch(MAX_CALLS)
            yield finished
            finished = self._collect()
        yield finished

    def under_way(self) -> Results:
        """The ticket and the text so far of each request that has a slot."""
        held = self._running.with_jobs(self._running.batch.running) if self._running else []
        return [(job.ticket, read(self._model, job, row)) for job, row in held]

    def _prepare(self, sampler: Sampler, request: Request, trace: bool) -> tuple[Any, ...]:
        """Many requests share a sampler, so this keeps its decoder. Growth reads a template."""
        model, template = self._model, request.template if _checked(sampler).growth else None
        if (key := (id(sampler), trace, template)) not in self._prepared:
            sampler.check_fits(model.config, model.network)
            decoder = sampler.decoder(model.config, template, model.tokenizer.newline_ids, trace)
            if len(self._prepared) >= _MOST_SAMPLERS:
                self._prepared.clear()
            # The sampler itself is kept so that no other gets its `id`.
            self._prepared[key] = sampler, sampler.for_model(model.config), *decoder.split()
        return self._prepared[key][1:]

    def _start(self) -> Running:
        """Begin on the program that has waited longest."""
        self._queues = {program: queue for program, queue in self._queues.items() if queue}
        queue, network = next(iter(self._queues.values())), self._model.network
        jobs, size, slots = next_batch(
            network, queue.values(), self._batch_size, self._expects_more
        )
        for job in jobs:  # If their rule cannot be compiled, the error ends only these requests.
            del queue[job.ticket]
        _say_compiling()
        self._running = Running(network, jobs, size, slots, reorders=not self._expects_more)
        return self._running

    def _collect(self) -> Results:
        if not self._running:
            return []
        finished, launch, seconds = self._running.collect()
        self.usage.row_steps += launch.row_steps
        self.usage.calls += launch.calls
        self.usage.launches += 1
        self.usage.seconds += seconds
        self._release_if_empty()
        return [(job.ticket, read(self._model, job, row)) for job, row in finished]

    def _release_if_empty(self) -> None:
        """This frees the batch's cache."""
        if self._running and not self._running.jobs:
            self._running = None


def _checked(sampler: Sampler) -> Sampler:
    if not isinstance(sampler, Sampler):
        raise UserError(f"Give a Sampler, not {sampler!r:.60}.")
    return sampler


@functools.cache
def _say_compiling() -> None:
    """Said once in a process."""
    is_kept = jax.config.jax_compilation_cache_dir  # type: ignore[attr-defined]
    hint = "" if is_kept else " To keep programs between runs, set JAX_COMPILATION_CACHE_DIR."
    notify(f"Compiling for the first decode. For a large model that takes a minute or more.{hint}")
