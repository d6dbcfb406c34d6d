"""Wall time without compilation, which would otherwise be charged to whichever row came first."""

import time
from typing import Self

import jax


class Stopwatch:
    def __init__(self) -> None:
        self._start = time.time()
        self._compiling: list[tuple[float, float]] = []

    def __enter__(self) -> Self:
        jax.monitoring.register_event_time_span_listener(self._on_span)
        return self

    def __exit__(self, *_: object) -> None:
        jax.monitoring.unregister_event_time_span_listener(self._on_span)

    @property
    def elapsed(self) -> float:
        return time.time() - self._start

    def lap(self) -> float:
        """Seconds since the last lap that were not spent compiling."""
        seconds, covered = self.elapsed, self._start
        for start, end in sorted(self._compiling):  # They nest.
            seconds -= max(0.0, end - max(start, covered))
            covered = max(covered, end)
        self._start, self._compiling = time.time(), []
        return max(seconds, 1e-6)

    def _on_span(self, event: str, start_time: float, end_time: float, **_: str | int) -> None:
        if event.startswith("/jax/core/compile/"):
            self._compiling.append((start_time, end_time))
