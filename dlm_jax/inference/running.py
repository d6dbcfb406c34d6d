"""The jobs that share the batch which is running: choosing them, feeding them, and their books."""

import collections
import itertools
import operator
import time
from collections.abc import Collection, Iterator

import jax
import numpy as np

from dlm_jax.decoding.batch import Batch, Launch
from dlm_jax.decoding.scheduler import Row
from dlm_jax.inference.job import Job
from dlm_jax.inference.shapes import Size, bucket, power_of_two, slots_for
from dlm_jax.models.network import Network, flops_per_token

_SPREADS = 2**0.5, 8
"""A batch takes the jobs that are at most so many times narrower than its widest."""
# These are FLOPs for one call on all the jobs. Little work gets a round number of slots.
_WORTH_COMPILING, _LITTLE_WORK = 1e11, 2e9
_LATE_PROMPT_STEP = 64


def next_batch(
    network: Network, waiting: Collection[Job], batch_size: int | None, expects_more: bool
) -> tuple[list[Job], Size, int]:
    """Choose some jobs of one program, with the size and the number of slots for them."""
    widest = max(sum(job.size) for job in waiting)
    work_per_row = widest * flops_per_token(network.config, widest)
    # The less work there is, the more padding it is worth to spare a compilation.
    spread = np.clip(_WORTH_COMPILING / (len(waiting) * work_per_row), *_SPREADS)
    jobs = [job for job in waiting if expects_more or sum(job.size) * spread >= widest]
    size = Size(max(job.size.prompt for job in jobs), max(job.size.response for job in jobs))
    is_little = len(jobs) * work_per_row < _LITTLE_WORK
    rows = power_of_two(len(jobs)) if is_little else bucket(len(jobs), 1)
    if expects_more:
        rows = 2**30
        if not jobs[0].exact_size.prompt:
            size = size._replace(prompt=bucket(size.prompt, _LATE_PROMPT_STEP))
    return jobs, size, slots_for(network.mesh, batch_size, rows)


class Running:
    def __init__(
        self, network: Network, jobs: list[Job], size: Size, slots: int, reorders: bool
    ) -> None:
        """With `reorders`, the jobs need not begin in the order in which they came."""
        first, layout = jobs[0], jobs[0].layout(size)
        self._program, self._size, self._reorders = first.program, size, reorders
        self.batch = Batch(network, first.decoder, layout, first.row(layout), slots)
        self.jobs = {job.ticket: job for job in jobs}
        self._unsent = collections.deque(_in_turns(jobs) if reorders else jobs)
        """The jobs that have not been laid out as rows yet."""
        self._launched_at: float | None = None

    def admit(self, job: Job) -> bool:
        """Take a late job, if it fits."""
        fits = job.program == self._program and job.size.fits_in(self._size)
        if fits:
            self.jobs[job.ticket] = job
            self._unsent.append(job)
        return fits

    def cancel(self, ticket: int) -> None:
        if self.jobs.pop(ticket, None) and self._launched_at is None:
            self.batch.drop(ticket)

    def launch(self, max_calls: int) -> None:
        if self._launched_at is None:  # Otherwise the last launch has yet to be collected.
            self._launched_at = time.perf_counter()
            self._lay_out_rows()
            self.batch.launch(max_calls, has_more=bool(self._unsent))
            self._lay_out_rows()

    def collect(self) -> tuple[list[tuple[Job, Row]], Launch, float]:
        """Wait for the launch. Give the jobs that it finished, what it did, and its seconds."""
        self.launch(1)  # A caller of `drain` may have collected the launch itself.
        assert self._launched_at is not None
        launch = self.batch.collect()
        seconds, self._launched_at = time.perf_counter() - self._launched_at, None
        for row in launch.rows:
            if int(row.ticket) not in self.jobs:  # It was cancelled meanwhile.
                self.batch.drop(int(row.ticket))
        held = self.with_jobs(launch.rows)
        _keep_books(held, launch, seconds)
        if self._reorders:
            self._put_slowest_first([job for job, _ in held])
        finished = [
            (job, row) for job, row in held if row.has_diverged or not row.canvas.unfinished
        ]
        for job, _ in finished:
            del self.jobs[job.ticket]
        return finished, launch, seconds

    def with_jobs(self, rows: list[Row]) -> list[tuple[Job, Row]]:
        return [(self.jobs[int(row.ticket)], row) for row in rows if int(row.ticket) in self.jobs]

    def _lay_out_rows(self) -> None:
        while self.batch.wanted and self._unsent:
            if (job := self._unsent.popleft()).ticket in self.jobs:
                self.batch.waiting.append(job.row(self.batch.layout))

    def _put_slowest_first(self, begun: list[Job]) -> None:
        """A batch is nearly empty while its last rows finish, so it should end on quick ones."""
        work = collections.defaultdict(list)
        for job in begun:
            work[id(job.sampler)].append(job.processed)
        pace = {sampler: np.mean(tokens) for sampler, tokens in work.items()}
        ordered = sorted(self._unsent, key=lambda job: -pace.get(id(job.sampler), np.inf))
        self._unsent, self._reorders = collections.deque(ordered), False


def _keep_books(held: list[tuple[Job, Row]], launch: Launch, seconds: float) -> None:
    """Give each job its notes, and a share of the time by the tokens that were processed for it."""
    total = max(1, sum(int(row.processed) - job.processed for job, row in held))
    tickets, notes = launch.noted
    for job, row in held:
        job.seconds += seconds * (int(row.processed) - job.processed) / total
        job.processed = int(row.processed)
        is_own = tickets == job.ticket
        if notes is not None and is_own.any():
            job.add_notes(jax.tree.map(operator.itemgetter(is_own), notes), int(is_own.sum()))


def _in_turns(jobs: list[Job]) -> list[Job]:
    """Let the samplers take turns, so that the first launch shows how slow each of them is."""
    turns = collections.defaultdict[int, Iterator[int]](itertools.count)
    return sorted(jobs, key=lambda job: next(turns[id(job.sampler)]))
