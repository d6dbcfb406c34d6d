"""A rule decides what to do with a call's predictions. A wrapper is a rule around another."""

import dataclasses
from typing import Any, NamedTuple, Protocol, dataclass_transform

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from dlm_jax.decoding.canvas import Positions, moved, where_rows
from dlm_jax.decoding.decision import Decision, checked
from dlm_jax.decoding.needs import Needs, needs_of
from dlm_jax.decoding.observation import Observation
from dlm_jax.errors import UserError

_BY_POSITION = ("commit", "remask", "embedding_offset", "held", "insert", "insert_token")


class StatelessRule(Protocol):
    def __call__(self, seen: Observation, /) -> Positions | Decision: ...


class StatefulRule(Protocol):
    def init(self, seen: Observation, /) -> PyTree: ...

    def step(self, state: Any, seen: Observation, /) -> tuple[Positions | Decision, PyTree]: ...


Rule = StatelessRule | StatefulRule
"""Either kind may have the attributes `needs` and `steps`."""


@dataclass_transform(frozen_default=True)
class _PyTreeDataclass:
    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))


class Wrapper(_PyTreeDataclass):
    """A rule that changes another's decisions, as an optax transformation changes updates.

    A subclass is a frozen dataclass whose first field is `rule`. Its `needs` add to that rule's.
    """

    rule: Rule

    @property
    def needs(self) -> Needs:
        return Needs()

    @property
    def inner_rules(self) -> tuple[Rule, ...]:
        return (self.rule,)

    def init(self, seen: Observation) -> PyTree:
        """The inner rule's state. A subclass with a state of its own returns both."""
        return first_state(self.rule, seen)

    def step(self, state: Any, seen: Observation) -> tuple[Decision, PyTree]:
        """The inner rule's decision, with `token` and `origin` filled in, and its next state."""
        return decide(self.rule, state, seen)


class _State(NamedTuple):
    """Marks one rule's state inside a wrapper's, so that each is reset on its own schedule."""

    value: PyTree


def first_state(rule: Rule, seen: Observation) -> PyTree:
    state = None if callable(rule) else rule.init(_view_of(rule, seen))
    return _State(require_rows(state, seen, "state"))


def decide(rule: Rule, state: _State, seen: Observation) -> tuple[Decision, PyTree]:
    """Ask a rule, in the columns that it expects, and give its decision in those of `seen`."""
    own = _view_of(rule, seen)
    if callable(rule):
        answer = rule(own)
    else:
        answer, state = _step(rule, state, own)
    decision = checked(answer, own)
    if (steps := getattr(rule, "steps", None)) is not None:
        decision = decision.within(jnp.full_like(seen.step, steps))
        decision = decision._replace(hold=jnp.ones_like(seen.was_run))
    origin = seen.showing(decision.origin.canvas, decision.origin.source, decision.origin.was_run)
    if seen.needs.response and not own.needs.response:
        offsets = seen.columns - own.columns[:, :1]
        widened = moved({name: getattr(decision, name) for name in _BY_POSITION}, offsets)
        decision = decision._replace(token=moved(decision.token, offsets, origin.token), **widened)
    return decision._replace(origin=origin), state


def _view_of(rule: Rule, seen: Observation) -> Observation:
    own, steps = seen.for_rule(needs_of(rule)), getattr(rule, "steps", None)
    return own if steps is None else own._replace(remaining=1 - (own.step + 1) / steps)


def _step(rule: StatefulRule, state: _State, seen: Observation) -> tuple[Any, _State]:
    is_new = seen.canvas.steps == 0 if seen.needs.lasting_state else seen.canvas.starts_afresh

    def reset(new: Any, old: Any) -> Any:
        return old if isinstance(old, _State) else where_rows(is_new, jnp.asarray(new), old)

    states = first_state(rule, seen).value, state.value
    before = jax.tree.map(reset, *states, is_leaf=lambda part: isinstance(part, _State))
    answer = rule.step(before, seen)
    if type(answer) is not tuple or len(answer) != 2:
        raise UserError("A rule's step must return two things: its decision and its next state.")
    shapes = [jax.tree.map(jnp.shape, of) for of in (before, answer[1])]
    if shapes[0] != shapes[1]:
        raise UserError(
            f"A rule's state must keep its shapes, {shapes[0]}, and became {shapes[1]}."
        )
    return answer[0], _State(answer[1])


def require_rows(arrays: PyTree, seen: Observation, what: str) -> PyTree:
    for leaf in jax.tree.leaves(arrays):
        if (shape := jnp.shape(leaf))[:1] != seen.masked.shape[:1]:
            raise UserError(
                f"Every array in a rule's {what} must have the batch as its first axis, and one "
                f"has the shape {shape}. Make it like an array of `seen`, such as seen.step."
            )
    return arrays
