"""DAEDAL: a response that grows until it can end (Li et al. 2025, arXiv 2508.00819)."""

from typing import Annotated, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float
from pydantic import Field, PositiveInt

from dlm_jax import Decision, Needs, Observation, Static, UserError

Probability = Annotated[float, Field(ge=0, le=1)]
Flags = Bool[Array, "batch 1"]


class DAEDAL(NamedTuple):
    """Start from the sampler's `length`, and add masks while the model has no room to end.

    Attributes:
        threshold: Commit the positions that are surer than this, or else the surest one.
        room: The most positions to add. Every call pays for all of them, used or not.
        expansion: The first calls each append this many masks. Later, one mask becomes this many.
        start_confidence: Those first calls go on until the end is this sure.
        end_confidence: Later, masks are added only while the end is less sure than this,
        low_threshold: and only at the block's least sure mask, if that is below this.
        end_tokens: The end is as sure as the mean of this many last end-of-text predictions.
    """

    threshold: Probability = 0.9
    room: Static[PositiveInt] = 448
    expansion: PositiveInt = 8
    start_confidence: Probability = 0.5
    end_confidence: Probability = 0.9
    low_threshold: Probability = 0.1
    end_tokens: PositiveInt = 32

    @property
    def needs(self) -> Needs:
        return Needs(response=True, room=self.room, lasting_state=True)

    def init(self, seen: Observation) -> Flags:
        """The state says whether a row is still finding its first length."""
        if not seen.vocabulary.end_ids:
            raise UserError("DAEDAL needs an end token, and this model has none.")
        return jnp.ones_like(seen.step, bool)

    def step(self, is_starting: Flags, seen: Observation) -> tuple[Decision, Flags]:
        end, in_response = self._end_confidence(seen), seen.live & (seen.response_position >= 0)
        is_last = in_response & (seen.response_position + 1 == in_response.sum(-1, keepdims=True))
        # The first stage ends by appending half of `end_tokens`, so it leaves room for them.
        padding = jnp.minimum(self.end_tokens // 2, seen.room)
        more = jnp.minimum(self.expansion, seen.room - padding)
        lengthens = is_starting & (end < self.start_confidence) & (more > 0)
        appended = is_last * jnp.where(lengthens, more, padding)

        sure = seen.masked & ~seen.deferred & (seen.confidence > self.threshold)
        commit = (sure | seen.best(seen.confidence, 1)) & ~is_starting
        doubt = jnp.where(seen.masked & ~commit, seen.confidence, jnp.inf)
        is_least_sure = jnp.arange(doubt.shape[-1]) == doubt.argmin(-1, keepdims=True)
        expands = is_least_sure & (doubt < self.low_threshold) & (end < self.end_confidence)

        insert = jnp.where(
            is_starting, appended, expands * jnp.minimum(self.expansion - 1, seen.room)
        )
        pads = jnp.broadcast_to(is_starting & ~lengthens, insert.shape)
        token = jnp.where(pads, seen.vocabulary.end_ids[0], seen.vocabulary.mask_id or 0)
        return Decision(commit, insert=insert, insert_token=token), lengthens

    def _end_confidence(self, seen: Observation) -> Float[Array, "batch 1"]:
        is_end = (
            seen.live & (seen.response_position >= 0) & (seen.token == seen.vocabulary.end_ids[0])
        )
        is_counted = is_end & (jnp.cumsum(is_end[:, ::-1], -1)[:, ::-1] <= self.end_tokens)
        return jnp.where(is_counted, seen.confidence, 0).sum(-1, keepdims=True) / self.end_tokens
