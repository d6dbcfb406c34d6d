"""The compiled program: a scan of network calls over a batch that refills itself.

No row waits for another to finish. A row that finishes gives its slot to one from the queue, and
each row gets the kind of call that the cache policy says it needs. All that happens within each
data shard.
"""

import functools
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PyTree

from dlm_jax import sharding
from dlm_jax.decoding.caches import Call, Tags
from dlm_jax.decoding.canvas import Canvas, Layout, Rows, enter_block, where_rows
from dlm_jax.decoding.decoder import Decoder
from dlm_jax.decoding.forward import once_if
from dlm_jax.decoding.loop import Memory, Outputs, Step
from dlm_jax.models.cache import Cache
from dlm_jax.models.network import Network

NO_TICKET = -1
"""The ticket of a row that only fills an unused slot."""

Count = Int[Array, ""]
T = TypeVar("T")


class Row(NamedTuple):
    """One request on the devices, or a batch of them."""

    canvas: Canvas
    numbers: tuple[Array, ...]
    ticket: Int[Array, "*batch"]
    processed: Int[Array, "*batch"]
    """How many tokens the network has run on, over all calls and without padding."""
    has_diverged: Bool[Array, "*batch"]
    """Whether any logit was NaN or infinite."""


class Store(NamedTuple):
    """The cache of each slot. Under guidance it has two rows for each, and the tags still one."""

    cache: Cache
    tags: Tags


class State(NamedTuple):
    running: Row
    """The rows that are being decoded, one in each slot."""
    queue: Row
    """The rows that wait for a slot, and those that have finished and left theirs."""
    memory: Memory
    store: Store | None
    calls: Count
    row_steps: Count
    """How many rows went through the network, whether they needed to or not."""


Noted = tuple[Int[Array, "*calls slots"], PyTree]
"""The tickets of the rows that decided, and their notes."""


@functools.partial(jax.jit, static_argnames="length", donate_argnames=("memory", "store"))
def advance(
    network: Network,
    decoder: Decoder,
    layout: Layout,
    rows: tuple[Row, Row],
    memory: Memory,
    store: Store | None,
    host_has_more: Bool[Array, ""],
    max_calls: Count,
    length: int,
) -> tuple[State, Noted]:
    """Make calls until all rows are done, one diverges, or only the host can fill a free slot."""

    def call_if_needed(state: State, _: None) -> tuple[State, Noted]:
        unfinished = state.running.canvas.unfinished
        rows_wait = state.queue.canvas.unfinished.any() | host_has_more
        is_needed = jnp.where(rows_wait, unfinished.all(), unfinished.any())
        is_needed &= (state.calls < max_calls) & ~state.running.has_diverged.any()
        return once_if(is_needed, lambda before: one_call(before[0]), (state, no_notes))

    one_call = functools.partial(_one_call, network, decoder, layout)
    _, notes, _ = blank.eval_shape(network, decoder, layout, rows[0])
    no_notes = jnp.full_like(rows[0].ticket, NO_TICKET), jax.tree.map(jnp.zeros_like, notes)
    start = State(*rows, memory, store, jnp.array(0), jnp.array(0))
    state, noted = jax.lax.scan(call_if_needed, start, length=length)
    # The next launch gets these back, and must find them sharded as they were.
    memory = jax.lax.with_sharding_constraint(state.memory, sharding.by_rows(network.mesh))
    if (store := state.store) is not None:
        like = network.cache_shapes(len(jax.tree.leaves(store.cache)[0]), 1)
        placed = jax.tree.map(lambda of: of.sharding, like), sharding.by_rows(network.mesh)
        store = Store(*jax.lax.with_sharding_constraint(tuple(store), placed))
    return state._replace(memory=memory, store=store), noted


@jax.jit
def blank(network: Network, decoder: Decoder, layout: Layout, rows: Row) -> tuple[Any, ...]:
    """For their shapes: the memory, the notes, and the cache's columns for a row's branches."""
    step = Step(network, decoder, layout, rows.canvas, rows.numbers, Memory())
    tags = jnp.zeros((len(rows.ticket), decoder.cache.tag_count(layout)), int)
    widest = max(call.widths[-1] for call in step.calls(tags) if not call.rows)
    return *step.blank(), jnp.zeros(decoder.needs.branches * widest)


def _one_call(
    network: Network, decoder: Decoder, layout: Layout, state: State
) -> tuple[State, Noted]:
    running, store, shards = state.running, state.store, network.mesh.shape["data"]
    canvas = enter_block(running.canvas, layout)
    step = Step(network, decoder, layout, canvas, running.numbers, state.memory)
    kinds = _with_groups(step.calls(store and store.tags), network)
    calls = [call for _, call in kinds]
    chosen = _next_kind(calls, network)
    if store is None:
        with jax.named_scope("step"):
            outputs, _ = step.run_network(calls[0], calls[0].due, None)
    else:
        makers = [functools.partial(_make, step, kind, call.rows) for kind, call in kinds]
        own = canvas, running.numbers, state.memory
        like, _ = jax.eval_shape(makers[-1], (None, store), *own)
        both = jax.tree.map(jnp.zeros_like, like), store
        for index, maker in enumerate(makers):
            both = once_if(chosen == index, maker, both, *own)
        outputs, store = both

    canvas, memory, notes = step.run_rule(outputs)
    noted = jnp.where(outputs.decides, running.ticket, NO_TICKET), notes
    processed = running.processed + outputs.processed
    running = Row(canvas, running.numbers, running.ticket, processed, outputs.has_diverged)
    running, queue = sharding.on_each_shard(network.mesh, _refill)(running, state.queue)
    row_steps = jnp.array([call.rows * shards or len(running.ticket) for call in calls])[chosen]
    return State(running, queue, memory, store, state.calls + 1, state.row_steps + row_steps), noted


def _with_groups(calls: list[Call], network: Network) -> list[tuple[int, Call]]:
    """Number the kinds of call. One for a single row also comes for a group, if that is cheaper."""
    shards, kinds = network.mesh.shape["data"], []
    for kind, call in enumerate(calls):
        due = call.due.reshape(shards, -1)
        # Rows drift apart, so a group of more than a quarter of them would seldom be due.
        size = min(network.device.refresh_tokens // call.widths[0], -(-due.shape[1] // 4))
        if call.rows and size > 1:
            is_full = (due.sum(-1) >= size).all()
            kinds.append((kind, call._replace(rows=size, due=call.due & is_full)))
        kinds.append((kind, call))
    return kinds


def _make(
    step: Step, kind: int, size: int, before: tuple[Any, Store], *rows: Any
) -> tuple[Outputs, Store]:
    """Make one kind of cached call, for `size` rows of each shard or, if that is 0, for all.

    This takes and gives the batch's outputs, and the store.
    """
    on_each_shard = functools.partial(sharding.on_each_shard, step.network.mesh)

    def run(rows: Any, store: Store, active: Rows) -> tuple[Outputs, Store]:
        own = Step(step.network, step.decoder, step.layout, *rows)
        call = own.calls(store.tags)[kind]
        with jax.named_scope("refresh" if call.rows else "step"):
            outputs, cache = own.run_network(call, active, store.cache)
        assert cache is not None
        tags = store.tags if call.tags is None else where_rows(active, call.tags, store.tags)
        return outputs, Store(cache, tags)

    calls = Step(step.network, step.decoder, step.layout, *rows).calls(before[1].tags)
    if not size:
        return run(rows, before[1], _served(calls, kind))

    def picked(rows: Any, store: Store, due: Rows) -> Any:
        slots = jnp.argsort(~due)[:size]
        own = _rows_at(rows, slots, len(due))
        sources = step.decoder.cache.source(step.layout, own[0], store.tags, slots)
        stored = _rows_at(store, jnp.where(due[slots], sources, slots), len(due))
        return slots, own, stored, due[slots]

    slots, *given = on_each_shard(picked)(rows, before[1], calls[kind].due)
    return on_each_shard(_with_rows)(before, run(*given), slots)


def _served(calls: list[Call], kind: int) -> Rows:
    """A call for the whole batch also serves the rows that need a narrower one."""
    return functools.reduce(jnp.logical_or, [call.due for call in calls[kind:] if not call.rows])


def _next_kind(calls: list[Call], network: Network) -> Int[Array, ""]:
    shards, is_worth_it = network.mesh.shape["data"], []
    for kind, call in enumerate(calls):
        others = _served(calls, kind).mean()
        if call.rows:  # Shards move in step, so leave as few of them idle as possible.
            pays = call.due.reshape(shards, -1).any(-1).mean() >= others
        else:  # A wider call is wasted on the other rows, so it waits until a third need it.
            is_free = len(call.due) // shards * call.widths[0] <= network.device.free_tokens
            pays = is_free | (3 * call.due.mean() >= others)
        is_worth_it.append(call.due.any() & pays)
    return jnp.stack(is_worth_it).argmax()


def _refill(running: Row, queue: Row) -> tuple[Row, Row]:
    """The n-th finished row changes places with the n-th waiting one."""
    free, waiting = ~running.canvas.unfinished & ~running.has_diverged, queue.canvas.unfinished
    paired = free[:, None] & waiting & (jnp.cumsum(free)[:, None] == jnp.cumsum(waiting))

    def exchange(own: Row, other: Row, paired: Bool[Array, "own other"]) -> Row:
        partners = jax.tree.map(lambda field: field[paired.argmax(-1)], other)
        return where_rows(paired.any(-1), partners, own)

    return exchange(running, queue, paired), exchange(queue, running, paired.T)


def _rows_at(rows: T, slots: Int[Array, " some"], count: int) -> T:
    def part(whole: Array) -> Array:
        size = len(whole) // count  # Under guidance, each row has two in the cache.
        return jnp.concatenate(
            [jax.lax.dynamic_slice_in_dim(whole, at * size, size) for at in slots]
        )

    some: T = jax.tree.map(part, rows)
    return some


def _with_rows(rows: T, some: T, slots: Int[Array, " some"]) -> T:
    def put(whole: Array, parts: Array) -> Array:
        for slot, part in zip(slots, jnp.split(parts, len(slots)), strict=True):
            whole = jax.lax.dynamic_update_slice_in_dim(whole, part, slot * len(part), 0)
        return whole

    updated: T = jax.tree.map(put, rows, some)
    return updated
