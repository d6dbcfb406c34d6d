"""Feeding rows of one layout through the loop, refilling the batch as rows finish."""

import itertools
from collections.abc import Callable, Iterator

import jax
import numpy as np

from dlm_jax import sharding
from dlm_jax.decoding import loop
from dlm_jax.decoding.canvas import Canvas, Layout
from dlm_jax.decoding.sampler import Sampler
from dlm_jax.models.network import Network

Watcher = Callable[[int, Canvas], None]
"""Called with each row's number and state, after every network call."""


def decode_rows(
    network: Network,
    sampler: Sampler,
    layout: Layout,
    rows: Iterator[tuple[int, Canvas]],
    batch_size: int,
    watch: Watcher | None = None,
) -> Iterator[tuple[int, Canvas]]:
    """Yield each numbered row, on the host, once it is finished."""
    by_rows = sharding.by_rows(network.mesh)
    method = jax.device_put(loop.method_of(sampler), sharding.replicated(network.mesh))
    max_calls = 1 if watch else loop.CHUNK
    numbers: list[int] = []

    def to_host(canvas: Canvas) -> Canvas:
        state: Canvas = jax.device_get(canvas)
        if watch:
            for slot, number in enumerate(numbers):
                watch(number, _row(state, slot))
        return state

    def run_uncached(canvas: Canvas, min_rows: int) -> Canvas:
        return to_host(
            loop.advance(network, method, canvas, layout, None, None, max_calls, min_rows)
        )

    def run_cached_block(canvas: Canvas) -> Canvas:
        canvas, cache = loop.refresh(network, method, canvas, layout)
        state = to_host(canvas)
        while (state.block_step > 0).any():
            window = _window(sampler.cache, layout, state)
            canvas = jax.device_put(canvas, by_rows)
            canvas = loop.advance(network, method, canvas, layout, cache, window, max_calls, 1)
            state = to_host(canvas)
        return state

    held: list[tuple[int, Canvas]] = []
    while held := held + list(itertools.islice(rows, batch_size - len(held))):
        numbers = [number for number, _ in held]
        canvas = jax.device_put(_stack([row for _, row in held], batch_size), by_rows)
        if sampler.cache != "none":
            state = run_cached_block(canvas)
        else:
            # While the batch is full, more rows may be waiting: come back when one finishes.
            state = run_uncached(canvas, batch_size if len(held) == batch_size else 1)
        latest = [(number, _row(state, slot)) for slot, number in enumerate(numbers)]
        held = [(number, row) for number, row in latest if row.unfinished]
        yield from ((number, row) for number, row in latest if not row.unfinished)


def _window(cache: str, layout: Layout, state: Canvas) -> int:
    """The columns that a cached call runs. A prefix window shrinks in at most four steps."""
    if cache == "dual":
        return layout.block_length
    needed = layout.length - int(state.block_start[state.block_step > 0].min())
    response = layout.length - layout.response_start
    span = response if needed <= response else layout.length
    step = layout.block_length * -(-span // (4 * layout.block_length))
    return step * -(-needed // step)


def _stack(rows: list[Canvas], batch_size: int) -> Canvas:
    """Spare slots get a finished copy of the first row."""
    first = rows[0]
    filler = first._replace(
        masked=np.zeros_like(first.masked), block_step=np.zeros_like(first.block_step)
    )
    padded = rows + [filler] * (batch_size - len(rows))
    return Canvas(*(np.stack(field) for field in zip(*padded, strict=True)))


def _row(canvas: Canvas, slot: int) -> Canvas:
    return Canvas(*(np.asarray(field)[slot, ...] for field in canvas))
