"""Dynamic segment allocation: a span gains masks while the model is unsure of it."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PyTree

from dlm_jax import Decision, Needs, Observation, PerRequest, Static, Wrapper


class Spans(NamedTuple):
    """A template's spans before any growth. They are data, so templates share one compilation."""

    start: Int[Array | np.ndarray, " spans"]
    """Counted from the response's first token."""
    size: Int[Array | np.ndarray, " spans"]
    cap: Int[Array | np.ndarray, " spans"]
    """How often each may grow."""


class WithGrowth(Wrapper):
    """Appends `size` masks to the spans that hold a confidence below `level`.

    `Sampler` describes `scope` and `which`.
    """

    spans: PerRequest[Spans]
    room: Static[int]
    level: float
    size: int
    until: int
    """Spans grow only in this many first calls."""
    scope: str
    which: str
    to_the_end: bool
    """Whether a span may also grow when no mask is left, as long as the schedule has calls."""

    @property
    def needs(self) -> Needs:
        return Needs(response=True, room=self.room, lasting_state=True)

    def init(self, seen: Observation) -> tuple[PyTree, Int[Array, "batch spans"]]:
        """Its own state is how often each span has grown."""
        return super().init(seen), jnp.zeros((len(seen.step), len(self.spans.cap)), int)

    def step(self, state: PyTree, seen: Observation) -> tuple[Decision, PyTree]:
        decision, inner = super().step(state[0], seen)
        decision, seen, turns = decision.completed(), decision.origin, state[1]
        added = turns * self.size
        start = self.spans.start + jnp.cumsum(added, -1) - added
        end = start + self.spans.size + added
        position = seen.response_position[:, None]
        in_span = (position >= start[..., None]) & (position < end[..., None])

        is_open = seen.open & ~decision.commit | (
            False if decision.remask is None else decision.remask
        )
        is_open &= in_span.any(1)
        may_grow = is_open.any(-1) | (self.to_the_end and decision.hold is not None)
        for has_ended in (decision.finish, decision.stop):
            may_grow &= True if has_ended is None else ~has_ended
        if decision.hold is not None:  # A block that ends on schedule must not begin it again.
            may_grow &= ~jnp.asarray(decision.end_block)

        judged = jnp.where(is_open | (self.scope == "all"), seen.confidence, jnp.inf)
        lowest = jnp.where(in_span, judged[:, None], jnp.inf).min(-1)
        grows = may_grow[:, None] & (seen.call < self.until)
        grows &= (lowest < self.level) & (turns < self.spans.cap)
        if self.which == "least_sure":
            least_sure = jnp.where(grows, lowest, jnp.inf).argmin(-1, keepdims=True)
            grows &= jnp.arange(grows.shape[-1]) == least_sure
        grows &= jnp.cumsum(grows, -1) * self.size <= seen.room
        insert = (grows[..., None] & (position == end[..., None] - 1)).sum(1) * self.size
        return decision._replace(insert=insert), (inner, turns + grows)
