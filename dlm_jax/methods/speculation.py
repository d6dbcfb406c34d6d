"""Lossless self-speculation, as in FreeDave (Wu and Zhang 2025, arXiv 2510.00294).

A draft is the text after some more steps, guessed from predictions that are already at hand. The
next call runs the text and its drafts together. Where a true step leads to the first draft, that
draft's predictions give a second true step, and so on. The tokens are those of plain decoding.
"""

import operator

import jax
from jaxtyping import PyTree

from dlm_jax import Decision, Needs, Observation, Static, UserError, Wrapper, where_rows


class WithDrafts(Wrapper):
    count: Static[int]

    @property
    def needs(self) -> Needs:
        return Needs(branches=self.count)

    def step(self, state: PyTree, seen: Observation) -> tuple[Decision, PyTree]:
        decision, state = super().step(state, seen)
        if decision.embedding_offset is not None or decision.held is not None:
            raise UserError("drafts cannot guess a rule's embedding_offset or held. Set drafts=0.")
        decide = super().step

        def verify(_: int, accepted: tuple[Decision, PyTree]) -> tuple[Decision, PyTree]:
            following = seen.after(accepted[0])
            return where_rows(following.was_run, decide(accepted[1], following), accepted)

        def guess(now: tuple[Observation, PyTree], _: None) -> tuple[PyTree, Observation]:
            guessed, state = decide(now[1], now[0])
            return (draft := now[0].after(guessed), state), draft

        decision, state = jax.lax.fori_loop(0, self.count, verify, (decision, state))
        _, stacked = jax.lax.scan(guess, (seen.after(decision), state), length=self.count)
        drafts = [jax.tree.map(operator.itemgetter(at), stacked) for at in range(self.count)]
        return decision._replace(branches=drafts), state
