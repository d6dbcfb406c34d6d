"""A cache policy says which kinds of network call exist, and which kind each row needs next.

A cached call runs a window of columns. It stores their keys at their positions in the row's cache,
and then attends to the cache from its start.
"""

import dataclasses
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from dlm_jax.decoding.canvas import Canvas, Layout, Rows
from dlm_jax.models.metadata import take
from dlm_jax.models.network import Network

PerRow = Int[Array, " batch"]
Widths = tuple[int, ...]
Tags = Int[Array, "batch _"]
"""What a policy records about each row of the cache."""

NO_TAG = -1


class Call(NamedTuple):
    """One kind of call. Its widths and flags are static, and the rest differs by row."""

    due: Rows
    """The rows that need this call next."""
    start: PerRow
    end: PerRow
    widths: Widths
    """The window begins at `start`. The narrowest width that reaches every row's `end` is run."""
    processed: PerRow
    """How many tokens it counts as, for each row."""
    visible: PerRow | None = None
    """It attends to the columns before this one. A call without a cache has None."""
    rows: int = 0
    """If positive, it runs only so many rows of each data shard, which keep a device busy."""
    decides: Rows | bool = True
    """False for the rows whose window ends before their block, and so only fills the cache."""
    tags: Tags | None = None
    """The tags after the call, if it changes them."""


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class CachePolicy:
    """This base policy stores nothing. Rules never see a policy, and each is compiled apart."""

    stores = False

    def calls(self, network: Network, layout: Layout, canvas: Canvas, tags: Any) -> list[Call]:
        """The widest come first. A call for the whole batch also serves those after it."""
        start = jnp.zeros_like(canvas.nfe)
        processed = canvas.live.sum(-1)
        return [Call(canvas.unfinished, start, start + layout.length, (layout.length,), processed)]

    def tag_count(self, layout: Layout) -> int:
        return 1

    def source(self, layout: Layout, rows: Canvas, tags: Tags, slots: PerRow) -> PerRow:
        """For some rows of a data shard, the slots whose caches their call starts from."""
        return slots


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class PrefixCache(CachePolicy):
    """A block's first call is a full pass, and its later calls run from the block on (Fast-dLLM).

    Only every `refresh_every`-th block runs the prompt again. The others run the whole response.
    A row's tag is the number of the block that last refreshed it.
    """

    refresh_every: int = 1
    stores = True

    def calls(self, network: Network, layout: Layout, canvas: Canvas, tags: Any) -> list[Call]:
        shift, is_empty = int(network.config.shifted), tags[:, 0] == NO_TAG
        is_stale = canvas.unfinished & (canvas.starts_afresh | is_empty)
        number = jnp.where((canvas.nfe == 0) | is_empty, 0, tags[:, 0] + (canvas.block_step == 0))
        is_turn = number % self.refresh_every == 0

        def refresh(due: Rows, first: int, shift: int) -> Call:
            start = jnp.full_like(canvas.nfe, first)
            call = _window(canvas, start, _end(canvas), (layout.length - first,), shift)
            return call._replace(due=due, rows=1, tags=number[:, None])

        calls = [refresh(is_stale & is_turn, 0, 0)]
        if self.refresh_every > 1:
            calls.append(refresh(is_stale & ~is_turn, layout.block_start(layout.first_mask), shift))
        later = self._later_call(layout, canvas, shift)
        return [*calls, later._replace(due=canvas.unfinished & ~is_stale)]

    def _later_call(self, layout: Layout, canvas: Canvas, shift: int) -> Call:
        """The window shrinks block by block. Each width is compiled, so there are at most four."""
        span = layout.length - layout.block_start(layout.first_mask)
        stride = layout.block_length * -(-span // (4 * layout.block_length))
        widths = tuple(range(stride, span + stride, stride))
        return _window(canvas, canvas.block_start, _end(canvas), widths, shift)


@jax.tree_util.register_static
class DualCache(PrefixCache):
    """The later calls run only the block, and also read the keys that follow it (Fast-dLLM)."""

    def _later_call(self, layout: Layout, canvas: Canvas, shift: int) -> Call:
        widths = tuple(sorted({layout.block_length, layout.block_width}))
        return _window(canvas, canvas.block_start, canvas.block_end, widths, shift)


@jax.tree_util.register_static
class AppendOnlyCache(CachePolicy):
    """The exact cache of causal and block-causal models, whose earlier blocks never change.

    A finished block is stored by the next block's first call, which runs both. The tags name the
    stored tokens, so a row starts from any row of its shard that began with the same text.
    """

    stores = True

    def calls(self, network: Network, layout: Layout, canvas: Canvas, tags: Any) -> list[Call]:
        # A causal model's block is the token that it predicts, which is never run.
        block, unrun = layout.block_length, int(network.config.causal)
        own, first = _tags(layout, canvas), _first(canvas)
        # Under the shift, a block's first token is predicted by the column before it.
        looks_back = network.config.shifted & take(canvas.masked, canvas.block_start[:, None])[:, 0]
        start = jnp.minimum(first + _common_length(own, tags), canvas.block_start - looks_back)
        start = jnp.maximum(layout.block_start(start), first)
        whole_end = canvas.block_end - unrun
        start, end, further_widths = self.narrowed(canvas, start, whole_end)

        def call(due: Rows, width: int) -> Call:
            decides = end - start <= width
            reach = jnp.where(decides, end, layout.block_start(start + width))
            final = jnp.minimum(reach, canvas.block_start)  # The keys before this column stay true.
            return Call(
                due=canvas.unfinished & due,
                start=start,
                end=reach,
                widths=(width,),
                processed=_count(canvas, start, reach),
                visible=jnp.where(decides, whole_end, reach),
                decides=decides,
                tags=jnp.where(jnp.arange(layout.length) < (final - first)[:, None], own, NO_TAG),
            )

        widths = {2 * block - unrun, block - unrun, *further_widths, 0}
        widest, *narrower = sorted(widths, reverse=True)
        chunk = max(2 * block, min(network.device.prefill_tokens, layout.length))
        calls = [call(end - start > widest, chunk)._replace(rows=1)]
        for width, next_width in itertools.pairwise([widest, *narrower]):
            calls.append(call((end - start > next_width) & (end - start <= width), width))
        return calls

    def narrowed(self, canvas: Canvas, start: PerRow, end: PerRow) -> tuple[PerRow, PerRow, Widths]:
        """A policy that is not exact may run fewer columns, in calls of further widths."""
        return start, end, ()

    def tag_count(self, layout: Layout) -> int:
        return layout.length

    def source(self, layout: Layout, rows: Canvas, tags: Tags, slots: PerRow) -> PerRow:
        return _common_length(_tags(layout, rows)[:, None], tags).argmax(-1)


def _window(canvas: Canvas, start: PerRow, end: PerRow, widths: Widths, shift: int) -> Call:
    """A call that attends to the whole text. Dream predicts a position from the one before it."""
    widths = tuple(width + shift for width in widths)
    processed = _count(canvas, start, end)
    return Call(canvas.unfinished, start - shift, end, widths, processed, visible=_end(canvas))


def _first(canvas: Canvas) -> PerRow:
    return jnp.argmax(canvas.live, -1)


def _end(canvas: Canvas) -> PerRow:
    return _first(canvas) + canvas.live.sum(-1)


def _count(canvas: Canvas, start: PerRow, end: PerRow) -> PerRow:
    columns = jnp.arange(canvas.live.shape[-1])
    return jnp.sum(canvas.live & (columns >= start[:, None]) & (columns < end[:, None]), -1)


def _tags(layout: Layout, canvas: Canvas) -> Tags:
    """Say for each position what its token is, whether it was given, and whether a block ends."""
    columns = jnp.arange(layout.length)
    ends_block = layout.block_start(columns + 1) == columns + 1
    tags = 4 * canvas.tokens + 2 * (canvas.commit_step < 0) + ends_block
    tags = jnp.where(canvas.masked, NO_TAG - 1, tags)
    return jnp.asarray(take(tags, _first(canvas)[:, None] + columns))


def _common_length(own: Array, stored: Tags) -> Array:
    return jnp.where(own == stored, own.shape[-1], jnp.arange(own.shape[-1])).min(-1)
