"""An open position moves from the mask's embedding towards its prediction (docs/flow.md)."""

import dataclasses
from typing import Annotated, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from dlm_jax import Decision, Needs, Observation, Static, Wrapper

Probability = Annotated[float, Field(ge=0, le=1)]
Positions = Bool[Array, "batch block"]
Scores = Float[Array, "batch block"]
Tokens = Int[Array, "batch block"]


class FlowState(NamedTuple):
    """Where the open positions stand. All is zero at the mask, which is where they start."""

    offset: Float[Array, "batch block width"]
    """The position's embedding minus the mask's."""
    progress: Scores
    held: Tokens
    """The token that the position last moved towards."""
    edits: Tokens
    """How often the position was pulled back."""

    def kept(self, where: Positions) -> "FlowState":
        """Send all other positions back to the mask."""
        offset, *rest = self
        return FlowState(offset * where[..., None], *(part * where for part in rest))


class FlowInput(NamedTuple):
    """What a step size may depend on."""

    seen: Observation
    motion: FlowState
    steps_left: Int[Array, "batch 1"]
    """The calls that are left for the block, this one included."""
    committed: Positions
    """The positions that the rule or the quota commits, whatever their step size."""


class StepSize(NamedTuple):
    size: Scores
    """The share of its remaining way that each position moves, from 0 to 1."""
    notes: PyTree = None
    """Arrays to keep in the result's `notes`."""


@runtime_checkable
class StepSizeRule(Protocol):
    def __call__(self, given: FlowInput, /) -> StepSize: ...


class ByConfidence(NamedTuple):
    """Sure positions move fast, and progress never outruns confidence."""

    gamma: NonNegativeFloat = 1.0

    def __call__(self, given: FlowInput) -> StepSize:
        confidence, progress = given.seen.confidence, given.motion.progress
        most = jnp.maximum(confidence - progress, 0) / jnp.maximum(1 - progress, 1e-6)
        return StepSize(jnp.minimum(confidence**self.gamma, most))


def all_the_way(given: FlowInput) -> StepSize:
    """Only the latest prediction is kept, as in self-conditioning."""
    return StepSize(jnp.ones_like(given.seen.confidence))


def synchronous(given: FlowInput) -> StepSize:
    """Every position moves at one pace, so that all arrive with the block's last call."""
    return StepSize(jnp.ones_like(given.seen.confidence) / given.steps_left)


@Needs()
def commit_nothing(seen: Observation) -> Positions:
    """The rule that leaves every commit to the flow and to a budget's quota."""
    return jnp.zeros_like(seen.masked)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Flow:
    """Keeps what a call learned about the positions that it did not commit.

    Attributes:
        strength: The model is shown this share of the way that a position has moved. By default
            it is the value that the model was aligned for, or else 0.2.
        mixture: Move towards the mean embedding of this many likeliest tokens; 0 for all.
        commit_at: The progress at which a position is committed; above 1 for never.
        edits: How often a position may be pulled back.
        margin: It is pulled back when its held token's probability is this far below its progress.
        pace: Gives the step sizes.
    """

    strength: Probability | None = None
    mixture: Static[NonNegativeInt] = 0
    commit_at: PositiveFloat = 0.99
    edits: NonNegativeInt = 4
    margin: Probability = 0.1
    pace: StepSizeRule = ByConfidence()  # noqa: RUF009

    def advance(self, given: FlowInput) -> tuple[FlowState, Positions, PyTree]:
        """Re-edit, then move. Returns the new state, the arrived positions and the pace's notes."""
        seen, (offset, progress, held, edits) = given[:2]
        is_doubted = (seen.backing < progress - self.margin) & (edits < self.edits)
        retained = jnp.where(is_doubted, seen.backing / jnp.maximum(progress, 1e-6), 1)
        offset, progress = offset * retained[..., None], progress * retained
        pulled = FlowState(offset, progress, held, edits + is_doubted)

        size, notes = self.pace(given._replace(motion=pulled))
        offset = pulled.offset + size[..., None] * (seen.target - pulled.offset)
        progress = jnp.where(size >= 1, 1, pulled.progress + size * (1 - pulled.progress))
        state = FlowState(offset, progress, seen.token, pulled.edits).kept(seen.masked)
        return state, state.progress >= self.commit_at, notes


class WithFlow(Wrapper):
    """Moves the positions that the method inside leaves open, and commits those that arrive."""

    flow: Flow

    @property
    def needs(self) -> Needs:
        return Needs(mixture=self.flow.mixture)

    def init(self, seen: Observation) -> tuple[PyTree, FlowState]:
        like = FlowState(seen.target, seen.confidence, seen.token, seen.token)
        return super().init(seen), jax.tree.map(jnp.zeros_like, like)

    def step(self, state: tuple[PyTree, FlowState], seen: Observation) -> tuple[Decision, PyTree]:
        decision, inner = super().step(state[0], seen)
        seen = decision.origin
        left = seen.mask_count if decision.max_calls is None else decision.max_calls - seen.step
        given = FlowInput(seen, state[1].kept(seen.masked), jnp.maximum(left, 1), decision.commit)
        moving, arrived, notes = self.flow.advance(given)
        assert self.flow.strength is not None  # `Sampler.for_model` has filled it in.
        decision = decision._replace(
            commit=decision.commit | arrived,
            embedding_offset=self.flow.strength * moving.offset,
            held=moving.held,
            notes=decision.notes if notes is None else notes,
        )
        return decision, (inner, moving)
