"""One workload, timed in turn for each contender, each in a process of its own."""

import contextlib
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from tools.benchmark.comparisons import BASELINE, OURS, PEERS, Comparison, Contender
from tools.benchmark.workloads import Decoded, Work

_WARM_UP_STEPS = 2  # The fewest that make both a full and a cached call.

_contender: Any = None  # In a worker process, the one that it serves.


class Timing(NamedTuple):
    work: Work
    seconds: list[float]
    compile_seconds: float
    peak_bytes: int
    tokens: np.ndarray
    replayed: bool = False
    """The timed tokens were not ours, so these are from a decode that broke ties our way."""


class Contest(NamedTuple):
    title: str
    timings: dict[str, Timing]
    matmul_rates: list[float]
    """For each repeat, the mean of the rates just before and just after our turn."""
    bandwidth: float

    @property
    def shares_of_limit(self) -> list[float]:
        ours = self.timings[OURS]
        limits = [ours.work.least_seconds(rate, self.bandwidth) for rate in self.matmul_rates]
        return [limit / seconds for limit, seconds in zip(limits, ours.seconds, strict=True)]

    def speed_ups(self, peer: str) -> list[float]:
        """Repeat by repeat, so that a machine whose speed drifts favours neither."""
        ours, theirs = self.timings[OURS], self.timings[peer]
        rows = ours.work.batch / theirs.work.batch
        return [rows * slow / fast for fast, slow in zip(ours.seconds, theirs.seconds, strict=True)]

    def agreement(self, rival: str) -> float | None:
        """The share of a rival's tokens that are ours too, or None if they need not be."""
        ours, theirs = self.timings[OURS], self.timings[rival]
        if ours.work._replace(batch=theirs.work.batch, drafts=0) != theirs.work:
            return None
        return float(np.mean(ours.tokens[: len(theirs.tokens)] == theirs.tokens))


def hold(comparison: Comparison, repeats: int, on_cpu: bool, baseline: Path | None) -> Contest:
    matrix_size, scanned_bytes = (2048, 2**29) if on_cpu else (8192, 2**32)
    work = comparison.work
    contenders = {OURS: Contender(OURS, work)} | comparison.rivals
    with contextlib.ExitStack() as stack:
        workers = {
            name: stack.enter_context(_Worker(baseline if of.code == BASELINE else None))
            for name, of in contenders.items()
        }
        timings = {name: workers[name].ask(_start, of) for name, of in contenders.items()}
        ours, rates = workers[OURS], []
        for _ in range(repeats):
            before = ours.ask(_measure, "matmul_rate", matrix_size)
            for name, timing in timings.items():
                seconds, tokens = workers[name].ask(_decode, work.steps)
                timings[name] = timing._replace(seconds=[*timing.seconds, seconds], tokens=tokens)
                if name == OURS:
                    after = ours.ask(_measure, "matmul_rate", matrix_size)
                    rates.append(statistics.fmean([before, after]))
        bandwidth = ours.ask(_measure, "bandwidth", scanned_bytes)
        contest = Contest(comparison.title, timings, rates, bandwidth)
        # One tie that rounding decides changes every later token, though none of the work.
        peers = [name for name, of in contenders.items() if of.code in PEERS.values()]
        if work.dtype == "float32" and (
            parted := [of for of in peers if contest.agreement(of) != 1]
        ):
            decoded = ours.ask(_decode_in_detail, work.steps)
            for name in parted:
                tokens = workers[name].ask(_replay, work.steps, decoded)
                contest.timings[name] = timings[name]._replace(tokens=tokens, replayed=True)
        return contest


def elsewhere(function: Callable[..., Any], *arguments: object, code: Path | None = None) -> Any:
    """Call in a fresh process. This one must leave the devices free: a TPU has a single owner."""
    with _Worker(code) as worker:
        return worker.ask(function, *arguments)


class _Worker(ProcessPoolExecutor):
    def __init__(self, code: Path | None) -> None:
        """If `code` is given, the process imports dlm_jax and this benchmark from there."""
        super().__init__(1, multiprocessing.get_context("spawn"))
        with mock.patch.object(sys, "path", [*map(str, filter(None, [code])), *sys.path]):
            self.ask(int)  # The process starts now, and copies the path.

    def ask(self, function: Callable[..., Any], *arguments: object) -> Any:
        return self.submit(function, *arguments).result()


def _start(contender: Contender) -> Timing:
    """Build the contender and warm it up, which shows its compile time and peak memory."""
    global _contender
    if contender.code in PEERS.values():
        from tools.benchmark.peer import Peer

        _contender = Peer(contender.work, compiled=contender.code == PEERS["compiled"])
    else:
        from tools.benchmark.ours import Ours

        _contender = Ours(contender.work)
    compiling = _decode(_WARM_UP_STEPS)[0] - _decode(_WARM_UP_STEPS)[0]
    unit = 1 if sys.platform == "darwin" else 1024
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    peak = _contender.peak_device_bytes() or resident
    return Timing(contender.work, [], max(compiling, 0.0), peak, np.zeros(0))


def _decode(steps: int) -> tuple[float, np.ndarray]:
    start = time.perf_counter()
    tokens = _contender.decode(steps)
    return time.perf_counter() - start, tokens


def _decode_in_detail(steps: int) -> Decoded:
    decoded: Decoded = _contender.decode_in_detail(steps)
    return decoded


def _replay(steps: int, ours: Decoded) -> np.ndarray:
    return np.asarray(_contender.decode(steps, ties_as=ours))


def _measure(rate: str, size: int) -> float:
    return float(getattr(_contender, rate)(size))
