"""The host's side of one compiled program: it queues rows for the devices and collects them."""

import collections
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from dlm_jax import sharding
from dlm_jax.decoding import scheduler
from dlm_jax.decoding.caches import NO_TAG
from dlm_jax.decoding.canvas import GIVEN, Layout, Rows, where_rows
from dlm_jax.decoding.decoder import Decoder
from dlm_jax.decoding.forward import repeated
from dlm_jax.decoding.loop import Memory
from dlm_jax.decoding.scheduler import NO_TICKET, Row, Store
from dlm_jax.models.network import Network

MAX_CALLS = 64
"""The most network calls that the devices make before they return to the host."""
QUEUE_PER_SLOT = 3
MOST_NOTE_BYTES = 2**26
"""If the notes of `MAX_CALLS` calls would take more than this, the host is visited more often."""


class Launch(NamedTuple):
    """What one visit to the devices did."""

    rows: list[Row]
    """All the rows that it held, finished or not."""
    noted: tuple[np.ndarray, PyTree]
    calls: int
    row_steps: int


class Batch:
    """Every host keeps the same books on all the rows, so hosts agree without asking each other."""

    def __init__(
        self, network: Network, decoder: Decoder, layout: Layout, like: Row, slots: int
    ) -> None:
        """`decoder` is the shared part from `Decoder.split`, and `like` any row of the batch."""
        self._decoder = sharding.from_host(decoder, sharding.replicated(network.mesh))
        self.layout, self.waiting = layout, collections.deque[Row]()
        # An unused slot holds a finished copy of a real row, so that the network can read it.
        finished = like.canvas._replace(commit_step=0 * like.canvas.commit_step + GIVEN)
        self._empty = like._replace(canvas=finished, ticket=0 * like.ticket + NO_TICKET)
        self.running = [self._empty] * slots
        memory, store = self._compile_for(network)
        self._memory = jax.tree.map(lambda like: network.device.full(like, 0), memory)
        self._store = store and Store(
            jax.tree.map(lambda like: network.device.full(like, 0), store.cache),
            network.device.full(store.tags, NO_TAG),
        )

    @property
    def wanted(self) -> int:
        """How many more rows should be waiting, to fill the next launch."""
        return max(0, (1 + QUEUE_PER_SLOT) * len(self.running) - len(self.waiting))

    def use(self, network: Network) -> None:
        """Go on with other weights. What the old ones stored is computed again."""
        self._compile_for(network)
        self._forget([True] * len(self.running))

    def drop(self, ticket: int) -> None:
        self.running = [self._empty if row.ticket == ticket else row for row in self.running]
        self.waiting = collections.deque(row for row in self.waiting if row.ticket != ticket)

    def launch(self, max_calls: int, has_more: bool) -> None:
        """Start up to `max_calls` calls. This returns at once, so the host can work meanwhile."""

        def take() -> Row:
            return self.waiting.popleft() if self.waiting else self._empty

        running = [row if row.canvas.unfinished else take() for row in self.running]
        queue = [take() for _ in range(QUEUE_PER_SLOT * len(running))]
        limits = np.bool_(has_more or bool(self.waiting)), np.int32(max_calls)
        given = self._placed(running), self._placed(queue)
        state, noted = self._advance(
            self._network, self._decoder, self.layout, given, self._memory, self._store, *limits
        )
        self._memory, self._store = state.memory, state.store
        self._launched = state._replace(memory=None, store=None), noted

    def collect(self) -> Launch:
        """Wait for the devices."""
        (state, noted), shards = sharding.to_host(self._launched), self._network.mesh.shape["data"]
        running, queue = _separate(state.running, shards), _separate(state.queue, shards)
        self.waiting.extendleft(row for row in reversed(queue) if row.canvas.unfinished)
        self.running = [self._empty if row.has_diverged else row for row in running]
        if state.running.has_diverged.any():  # Its cache may hold a NaN, which no mask would hide.
            self._forget([row.has_diverged for row in running])
        held = [row for row in running + queue if row.ticket != NO_TICKET]
        return Launch(held, noted, int(state.calls), int(state.row_steps))

    def _compile_for(self, network: Network) -> tuple[Memory, Store | None]:
        slots = len(self.running)
        traced, memory, store = trace(network, self._decoder, self.layout, self._empty, slots)
        tokens = slots // network.mesh.shape["data"] * self.layout.block_length
        options = network.device.compiler_options(network.config, tokens if store else 0)
        self._network, self._advance = network, traced.lower().compile(options or None)
        return memory, store

    def _forget(self, slots: Sequence[Any]) -> None:
        self._store = self._store and _cleared(self._store, self._placed(slots))

    def _placed(self, rows: Sequence[Any]) -> Any:
        """Stack rows so that neighbours go to different shards, which spreads a short batch."""
        mesh, shards = self._network.mesh, self._network.mesh.shape["data"]
        ordered = [row for shard in range(shards) for row in rows[shard::shards]]
        stacked = jax.tree.map(lambda *fields: np.stack(fields), *ordered)
        return sharding.from_host(stacked, sharding.by_rows(mesh))


def trace(
    network: Network, decoder: Decoder, layout: Layout, like: Row, slots: int
) -> tuple[jax.stages.Traced, Memory, Store | None]:
    """A batch's program, and the shapes of what it keeps. The weights may be mere shapes."""

    def by_rows(row: PyTree, count: int) -> Any:
        def stacked(field: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((count, *field.shape), field.dtype, sharding=placed)

        return jax.tree.map(stacked, row)

    placed, store = sharding.by_rows(network.mesh), None
    rows = by_rows(like, slots), by_rows(like, QUEUE_PER_SLOT * slots)
    memory, notes, spare = scheduler.blank.eval_shape(network, decoder, layout, rows[0])
    memory = jax.tree.map(lambda of: of.update(sharding=placed, weak_type=False), memory)
    if decoder.cache.stores:
        cache = network.cache_shapes(slots * decoder.sampling.views, layout.length + len(spare))
        store = Store(cache, by_rows(np.zeros(decoder.cache.tag_count(layout), np.int32), slots))
    note_bytes = sum(of.size * of.dtype.itemsize for of in jax.tree.leaves(notes))
    length = int(np.clip(MOST_NOTE_BYTES // max(note_bytes, 1), 1, MAX_CALLS))
    limits = np.bool_(False), np.int32(0)
    traced = scheduler.advance.trace(network, decoder, layout, rows, memory, store, *limits, length)
    return traced, memory, store


@functools.partial(jax.jit, donate_argnames="store")
def _cleared(store: Store, slots: Rows) -> Store:
    def cleared(rows: jax.Array, value: int) -> jax.Array:
        return where_rows(repeated(slots, len(rows)), jnp.full_like(rows, value), rows)

    return Store(jax.tree.map(lambda of: cleared(of, 0), store.cache), cleared(store.tags, NO_TAG))


def _separate(rows: Row, shards: int) -> list[Row]:
    """The reverse of `Batch._placed`."""
    order = np.arange(len(rows.ticket)).reshape(shards, -1).T.flat
    fields, structure = jax.tree.flatten(rows)
    return [jax.tree.unflatten(structure, [field[slot, ...] for field in fields]) for slot in order]
