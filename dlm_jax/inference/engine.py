"""The engine takes requests at any time, and decodes together those that share a program."""

import collections
import dataclasses
import functools
import itertools
import time
from collections.abc import Hashable, Iterator
from typing import Any

import jax
import numpy as np

from dlm_jax.checkpoints.model import Model
from dlm_jax.decoding.batch import MAX_CALLS, Batch, Launch, slots_for
from dlm_jax.decoding.canvas import bucket
from dlm_jax.decoding.scheduler import NO_TICKET
from dlm_jax.errors import UserError, notify, require_flag, require_integer
from dlm_jax.inference.job import Job
from dlm_jax.inference.request import Prompt, Request, Size, encode
from dlm_jax.inference.results import Generation, read
from dlm_jax.inference.sampler import Sampler
from dlm_jax.methods.templates import syntax
from dlm_jax.models.network import flops_per_token

# A batch takes the requests that are at most this many times narrower than its widest.
_SPREAD, _SPREAD_OF_LITTLE_WORK = 1.5, 3
_LITTLE_WORK = 2e10  # Below so many FLOPs for one call on all requests, compiling costs the most.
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
        self._batch: Batch | None = None
        self._program: tuple[Hashable, Size] | None = None
        self._jobs: dict[int, Job] = {}
        """The batch's jobs."""
        self._unsent: collections.deque[Job] = collections.deque()
        """Those of them that have not been laid out as rows yet."""
        self._launched_at: float | None = None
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
            (parsed,) = syntax.one_each(template, 1)
            request = request.with_template(
                parsed, self._model.tokenizer, self._checked(sampler).length
            )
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
        key = (
            id(sampler),
            require_flag("trace", trace),
            request.template if self._checked(sampler).growth else None,
        )
        if key not in self._prepared:
            self._prepare(key, sampler, request, trace)
        _, own, decoder, numbers = self._prepared[key]
        request.check(self._model.config, own)
        ticket, self._count = self._count, self._count + 1
        job = Job(
            ticket, request, seed, self._model.config, own, decoder, numbers, trace, most_notes
        )
        program = job.program
        if (
            self._program
            and self._program[0] == program
            and min(np.subtract(self._program[1], job.size)) >= 0
        ):
            self._jobs[ticket] = job
            self._unsent.append(job)
        else:
            self._queues.setdefault(program, {})[ticket] = job
        return ticket

    def cancel(self, ticket: int) -> None:
        """Forget a request, and free its slot. A finished or unknown ticket is ignored."""
        for jobs in (self._jobs, *self._queues.values()):
            jobs.pop(ticket, None)
        if self._batch and self._launched_at is None:
            self._batch.drop(ticket)

    def update(self, model: Model) -> None:
        """Use another model's weights from the next call on. The same shapes compile nothing."""
        if not isinstance(model, Model) or (model.config, model.network.mesh) != (
            self._model.config,
            self._model.network.mesh,
        ):
            raise UserError("update takes a model of the same config, on the same mesh.")
        self._model = model
        if self._batch:
            self._batch.use(model.network)

    @property
    def is_finished(self) -> bool:
        return not self._jobs and not any(self._queues.values())

    def step(self, max_calls: int = MAX_CALLS) -> Results:
        """Make up to `max_calls` network calls. Return the ticket and result of each that finished.

        A request whose logits are NaN or infinite finishes at once, with the reason "diverged".
        """
        require_integer("max_calls", max_calls, least=1)
        if self.is_finished:
            return []
        self._launch(max_calls)
        return self._collect()

    def drain(self) -> Iterator[Results]:
        """Step until the engine is finished. The devices work on while the caller reads results."""
        finished: Results = []
        while not self.is_finished:
            self._launch(MAX_CALLS)
            yield finished
            finished = self._collect()
        yield finished

    def under_way(self) -> Results:
        """The ticket and the text so far of each request that has a slot."""
        rows = (
            [row for row in self._batch.running if int(row.ticket) in self._jobs]
            if self._batch
            else []
        )
        return [
            (int(row.ticket), read(self._model, self._jobs[int(row.ticket)], row)) for row in rows
        ]

    def _checked(self, sampler: Sampler) -> Sampler:
        if not isinstance(sampler, Sampler):
            raise UserError(f"Give a Sampler, not {sampler!r:.60}.")
        return sampler

    def _prepare(self, key: Hashable, sampler: Sampler, request: Request, trace: bool) -> None:
        """Many requests share a sampler. It is kept here too, so that its `id` is not reused."""
        model = self._model
        sampler.check_fits(model.config, model.network)
        decoder = sampler.decoder(
            model.config, request.template, model.tokenizer.newline_ids, trace
        )
        if len(self._prepared) >= _MOST_SAMPLERS:
            self._prepared.clear()
        self._prepared[key] = sampler, sampler.for_model(model.config), *decoder.split()

    def _start_batch(self) -> Batch:
        """Take the oldest program's widest requests, and those that waste little beside them."""
        self._batch = self._program = None  # This frees the last batch's cache.
        self._queues = {program: queue for program, queue in self._queues.items() if queue}
        program, queue = next(iter(self._queues.items()))
        jobs, network = list(queue.values()), self._model.network
        widest = max(sum(job.size) for job in jobs)
        is_little = len(jobs) * widest * flops_per_token(network.config, 0) < _LITTLE_WORK
        if not self._expects_more:
            spread = _SPREAD_OF_LITTLE_WORK if is_little else _SPREAD
            jobs = [job for job in jobs if sum(job.size) * spread >= widest]
        for job in jobs:  # If their rule cannot be compiled, the error ends only these requests.
            del queue[job.ticket]
        size = Size(*map(max, zip(*(job.size for job in jobs), strict=True)))
        if self._expects_more and not network.config.position_groups:
            size = size._replace(prompt=bucket(size.prompt, 64))
        rows = 1 << (len(jobs) - 1).bit_length() if is_little else bucket(len(jobs), 1)
        slots = slots_for(network.mesh, self._batch_size, 2**30 if self._expects_more else rows)
        layout = jobs[0].layout(size)
        _say_compiling()
        self._batch = Batch(network, jobs[0].decoder, layout, jobs[0].row(layout), slots)
        self._program, self._jobs = (program, size), {job.ticket: job for job in jobs}
        self._unsent = collections.deque(jobs if self._expects_more else _in_turns(jobs))
        self._is_sorted = self._expects_more
        return self._batch

    def _launch(self, max_calls: int) -> None:
        if self._launched_at is not None:  # A caller has left `drain` in the middle of a launch.
            return
        batch = self._batch if self._batch and self._jobs else self._start_batch()
        self._launched_at = time.perf_counter()
        self._lay_out_rows(batch)
        batch.launch(max_calls, has_more=bool(self._unsent))
        self._lay_out_rows(batch)

    def _lay_out_rows(self, batch: Batch) -> None:
        while batch.wanted and self._unsent:
            if (job := self._unsent.popleft()).ticket in self._jobs:
                batch.waiting.append(job.row(batch.layout))

    def _collect(self) -> Results:
        assert self._batch is not None and self._launched_at is not None
        launch = self._batch.collect()
        self._keep_books(launch, time.perf_counter() - self._launched_at)
        self._launched_at, finished = None, []
        for row in launch.rows:
            if (ticket := int(row.ticket)) not in self._jobs:
                self._batch.drop(ticket)
            elif row.has_diverged or not row.canvas.unfinished:
                finished.append((ticket, read(self._model, self._jobs.pop(ticket), row)))
        if not self._jobs:
            self._batch = self._program = None
        return finished

    def _keep_books(self, launch: Launch, seconds: float) -> None:
        """Divide a launch's time among its jobs, by the tokens that it processed for each."""
        tickets, notes = launch.noted
        self.usage.row_steps += launch.row_steps
        self.usage.calls += launch.calls
        self.usage.launches += 1
        self.usage.seconds += seconds
        held = [
            (self._jobs[int(row.ticket)], int(row.processed))
            for row in launch.rows
            if int(row.ticket) in self._jobs
        ]
        total, work = (
            max(1, sum(processed - job.processed for job, processed in held)),
            collections.defaultdict(list),
        )
        for job, processed in held:
            job.seconds += seconds * (processed - job.processed) / total
            job.processed = processed
            work[id(job.sampler)].append(processed)
            if (
                notes is not None
                and (is_own := (tickets == job.ticket) & (tickets != NO_TICKET)).any()
            ):
                job.add_notes(
                    jax.tree.map(lambda of, own=is_own: of[own], notes), int(is_own.sum())
                )
        if not self._is_sorted:
            # A batch is nearly empty while its last rows finish, so it should end on quick ones.
            pace = {sampler: np.mean(tokens) for sampler, tokens in work.items()}
            slowest_first = sorted(self._unsent, key=lambda job: -pace.get(id(job.sampler), np.inf))
            self._unsent, self._is_sorted = collections.deque(slowest_first), True


def _in_turns(jobs: list[Job]) -> list[Job]:
    """Let the samplers take turns, so that the first launch shows how slow each of them is."""
    turns = collections.defaultdict[int, Iterator[int]](itertools.count)
    return sorted(jobs, key=lambda job: next(turns[id(job.sampler)]))


@functools.cache
def _say_compiling() -> None:
    """Said once in a process."""
    is_kept = jax.config.jax_compilation_cache_dir  # type: ignore[attr-defined]
    hint = "" if is_kept else " To keep programs between runs, set JAX_COMPILATION_CACHE_DIR."
    notify(f"Compiling for the first decode. For a large model that takes a minute or more.{hint}")
