"""What a rule decides after a call, and how that changes the canvas."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from dlm_jax.decoding.canvas import GIVEN, MASKED, Canvas, Counts, Positions, Rows, Tokens, moved
from dlm_jax.errors import UserError
from dlm_jax.models.metadata import take

if TYPE_CHECKING:
    from dlm_jax.decoding.observation import Observation

_FILLED_IN: Any = None  # The default of a field that `checked` always sets.
_ARRAYS = {
    **dict.fromkeys(("commit", "remask"), ("bool", "seen.masked")),
    **dict.fromkeys(("token", "held", "insert", "insert_token"), ("integral", "seen.masked")),
    **dict.fromkeys(("finish", "hold", "end_block", "stop"), ("bool", "[batch]")),
    "max_calls": ("integral", "seen.step"),
}
_ALLOWED_BY = {"remask": "revealed=True", "finish": "response=True", "held": "mixture=0"}
_ALLOWED_BY |= {"insert": "room=n", "branches": "branches=k"}


class Decision(NamedTuple):
    """What happens to each row after a call. A field that is None asks for nothing."""

    commit: Positions
    """The positions that get their `token`."""
    token: Tokens = _FILLED_IN
    """The token for each position. By default it is the candidate."""
    remask: Positions | None = None
    """The written positions that are masked again."""
    finish: Rows | None = None
    """The rows that end now, with every mask of every block getting its `token`."""
    hold: Rows | None = None
    """The rows whose block gets another call even if it has no mask left."""
    max_calls: Counts | None = None
    """The most calls for this block. With it, a call may commit nothing; the last commits all."""
    embedding_offset: Float[Array, "batch block width"] | None = None
    """What the next call adds to the embeddings of the positions that are still masked."""
    held: Tokens | None = None
    """The tokens whose probabilities the next call reports as `seen.backing`."""
    notes: PyTree = None
    """Arrays to keep from this call, in the result's `notes`."""
    end_block: Rows | None = None
    """The rows whose block ends now, with each of its masks getting its `token`."""
    stop: Rows | None = None
    """The rows that end now, with end tokens in their masks."""
    insert: Int[Array, "batch block"] | None = None
    """How many positions to insert after each position. What exceeds `seen.room` is left out."""
    insert_token: Tokens | None = None
    """What those positions hold. By default they are masks."""
    branches: "Sequence[Observation] | None" = None
    """Other texts for the next call to run beside the row's own, each from `seen.after`."""
    origin: "Observation" = _FILLED_IN
    """What all this applies to, if not `seen`: a branch, say. The row goes on from there."""

    def within(self, calls: Counts) -> "Decision":
        """The same decision, with `max_calls` lowered to `calls`."""
        least = calls if self.max_calls is None else jnp.minimum(calls, self.max_calls)
        return self._replace(max_calls=least)

    def completed(self) -> "Decision":
        """Add what the loop adds so that every block ends: forced commits, and `end_block`."""
        seen, commit = self.origin, self.commit
        remask = jnp.zeros_like(commit) if self.remask is None else self.remask
        if self.max_calls is None:
            changes = commit | remask | (False if self.insert is None else self.insert > 0)
            commit |= ~changes.any(-1, keepdims=True) & seen.best(seen.confidence, 1)
        is_last = (seen.step + 1 >= _limit(self))[:, 0] | _rows(self.end_block, seen)
        commit |= is_last[:, None] & seen.masked
        remask &= ~is_last[:, None]
        is_done = ~(seen.masked & ~commit | remask).any(-1) & ~_rows(self.hold, seen)
        kept_remask = None if self.remask is None else remask
        return self._replace(commit=commit, remask=kept_remask, end_block=is_done | is_last)


def checked(answer: Decision | Positions, seen: "Observation") -> Decision:
    """Refuse a malformed decision, fill in its defaults, and keep it from changing given text."""
    decision = answer if isinstance(answer, Decision) else Decision(answer)
    if not seen.needs.branches and not decision.branches:
        decision = decision._replace(branches=None)
    _check_shapes(decision, seen)
    for name, need in _ALLOWED_BY.items():
        asked = getattr(seen.needs, need.partition("=")[0])
        if getattr(decision, name) is not None and (asked is None if name == "held" else not asked):
            raise UserError(f"A rule that returns {name} must set needs = Needs({need}).")
    if seen.needs.branches and decision.branches and len(decision.branches) != seen.needs.branches:
        raise UserError(f"Needs(branches={seen.needs.branches}) calls for so many branches.")
    origin = seen if decision.origin is None else decision.origin
    seen = seen.showing(origin.canvas, origin.source, origin.was_run)

    token = seen.token
    if decision.token is not None:  # The candidate takes the place of a token that is not allowed.
        own, no_end = decision.token.astype(token.dtype), moved(seen.canvas.no_end, seen.columns)
        is_allowed = seen.vocabulary.is_writable(own)
        is_allowed &= True if no_end is None else ~(no_end & seen.vocabulary.is_end(own))
        token = jnp.where(is_allowed, own, token)
    remask = None if decision.remask is None else decision.remask & seen.written
    is_edit = seen.needs.revealed & seen.written & (token != seen.current)
    is_edit &= True if remask is None else ~remask
    insert = decision.insert
    if insert is not None:
        insert = jnp.maximum(insert, 0) * seen.live
        insert *= jnp.cumsum(insert, -1) <= seen.room
    commit = decision.commit & (seen.masked | is_edit)
    return decision._replace(commit=commit, token=token, remask=remask, insert=insert, origin=seen)


def _check_shapes(decision: Decision, seen: "Observation") -> None:
    shapes = {
        "seen.masked": seen.masked.shape,
        "seen.step": seen.step.shape,
        "[batch]": seen.was_run.shape,
    }
    for name, (kind, like) in _ARRAYS.items():
        if (value := getattr(decision, name)) is None and name != "commit":
            continue
        if getattr(value, "shape", None) != shapes[like] or not jnp.isdtype(value.dtype, kind):
            what = "booleans" if kind == "bool" else "integers"
            raise UserError(
                f"A rule must return {what} shaped like {like} as {name}, not {value!r:.80}."
            )


def carried_out(decision: Decision) -> Canvas:
    """The canvas after a checked decision. Counting the network call is left to the loop."""
    decision, seen = decision.completed(), decision.origin
    canvas, mask_id = seen.canvas, seen.vocabulary.mask_id or 0
    finish, stop = _rows(decision.finish, seen), _rows(decision.stop, seen)
    if "probabilities" in seen.asked:
        confidence = jnp.take_along_axis(seen.probabilities, decision.token[..., None], -1)[..., 0]
    else:  # Only the candidate's probability is known.
        confidence = jnp.where(decision.token == seen.token, seen.confidence, 0)

    # Gathering from the block, unlike scattering into the canvas, stays local to each data shard.
    offsets = jnp.arange(canvas.tokens.shape[-1]) - seen.columns[:, :1]
    commit, token, confidence = moved((decision.commit, decision.token, confidence), offsets)
    if decision.remask is not None:
        remask = moved(decision.remask, offsets) & ~finish[:, None]
        canvas = canvas._replace(
            tokens=jnp.where(remask, mask_id, canvas.tokens),
            commit_step=jnp.where(remask, MASKED, canvas.commit_step),
        )
    canvas = _filled(canvas, commit | finish[:, None] & canvas.masked, token, confidence)
    if decision.stop is not None:
        if not seen.vocabulary.end_ids:
            raise UserError("A rule cannot set stop, because this model has no end token.")
        canvas = _filled(canvas, stop[:, None] & canvas.masked, seen.vocabulary.end_ids[0], 0.0)
    canvas = canvas._replace(has_moved=jnp.zeros_like(stop))
    if decision.insert is not None:
        new = jnp.full_like(seen.token, mask_id)
        if (own := decision.insert_token) is not None:
            new = jnp.where(seen.vocabulary.is_writable(own), own, new)
        counts, new = moved((decision.insert * ~(finish | stop)[:, None], new), offsets)
        canvas = _with_inserted(canvas, counts, new, mask_id)
    has_ended = _rows(decision.end_block, seen) | finish | stop
    return canvas._replace(
        steps=canvas.steps + 1,
        block_step=jnp.where(has_ended, 0, canvas.block_step + 1),
        block_limit=_limit(decision)[:, 0],
    )


def _limit(decision: Decision) -> Counts:
    """The most calls for the block. Only a rule that remasks or holds can come near the default."""
    seen, limit = decision.origin, decision.max_calls
    if limit is None:
        limit = 4 * (seen.block_size + (seen.canvas.added_step >= 0).sum(-1, keepdims=True)) + 16
    lowest = jnp.minimum(limit, seen.canvas.block_limit[:, None])
    return jnp.where(seen.canvas.starts_afresh[:, None], limit, lowest)


def _rows(flags: Rows | None, seen: "Observation") -> Rows:
    return jnp.zeros_like(seen.was_run) if flags is None else flags


def _filled(
    canvas: Canvas,
    where: Bool[Array, "batch length"],
    tokens: Array | int,
    confidence: Array | float,
) -> Canvas:
    return canvas._replace(
        tokens=jnp.where(where, tokens, canvas.tokens),
        commit_step=jnp.where(where & canvas.masked, canvas.nfe[:, None], canvas.commit_step),
        confidence=jnp.where(where, confidence, canvas.confidence),
    )


def _with_inserted(canvas: Canvas, counts: Tokens, tokens: Tokens, mask_id: int) -> Canvas:
    """Insert after each column, by moving the text into the spare room on its right.

    Live columns stay side by side, so Dream's shift and local attention need not know of this.
    """
    columns = jnp.arange(counts.shape[-1])
    moved_to = columns + jnp.cumsum(counts, -1) - counts
    source = (moved_to[:, None] <= columns[:, None]).sum(-1) - 1
    is_new, tokens = take(moved_to, source) != columns, take(tokens, source)

    def shifted(field: Array, new: Array | float) -> Array:
        return jnp.where(is_new, new, take(field, source))

    return canvas._replace(
        tokens=shifted(canvas.tokens, tokens),
        live=shifted(canvas.live, True),
        commit_step=shifted(canvas.commit_step, jnp.where(tokens == mask_id, MASKED, GIVEN)),
        confidence=shifted(canvas.confidence, 0.0),
        added_step=shifted(canvas.added_step, canvas.nfe[:, None]),
        no_end=moved(canvas.no_end, source),
        has_moved=counts.any(-1),
    )
