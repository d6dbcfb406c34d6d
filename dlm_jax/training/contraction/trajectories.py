"""Labelled states for a supervised policy. Two passes, both through the shipped loop.

The first decodes the reference and notes only its guesses. The second visits the states to be
learned and notes their features, which are too large to keep for every step of a reference.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from dlm_jax import Decision, Needs, Observation, PerRequest
from dlm_jax.checkpoints.arrays import Arrays
from dlm_jax.checkpoints.model import Model
from dlm_jax.decoding.canvas import Layout
from dlm_jax.decoding.noise import row_key
from dlm_jax.decoding.rule import Rule
from dlm_jax.methods.contraction import Contraction
from dlm_jax.policies.design import Design
from dlm_jax.training.contraction.labels import LABELS, Reference
from dlm_jax.training.prompts import PromptSet, TrainingPrompt, picked, stacked

_UNKNOWN = -1


@Needs()
class OneTokenACall(NamedTuple):
    """The reference, which notes its guesses. It first writes the tokens that it knows."""

    known: PerRequest[np.ndarray]
    """A token or `_UNKNOWN` for each position."""

    def __call__(self, seen: Observation) -> Decision:
        tokens = jnp.asarray(self.known)[seen.position]
        is_known = seen.masked & (tokens != _UNKNOWN)
        commit = jnp.where(is_known.any(-1, keepdims=True), is_known, seen.best(seen.confidence, 1))
        return Decision(commit, jnp.where(is_known, tokens, seen.token), notes=seen.token)


class VisitStates(NamedTuple):
    """Go through chosen states, and note what a policy would read in each."""

    design: Design
    states: str
    student: Contraction | None = None
    path: PerRequest[np.ndarray | None] = None
    """Without a student: each position's last visited state before its commit, and its token."""

    def __call__(self, seen: Observation) -> Decision:
        notes = self.design.read(seen), seen.masked, seen.token
        if self.student is not None:
            return Decision(self.student(seen), notes=notes)
        turn, token = jnp.asarray(self.path)[:, seen.position]
        next_turn = jnp.where(seen.masked, turn, 2**30).min(-1, keepdims=True)
        chosen = turn == next_turn
        if self.states == "matching":  # Learn2PD's teacher, which leaves the reference's path.
            matches = seen.masked & (seen.token == token)
            chosen = jnp.where(matches.any(-1, keepdims=True), matches, chosen)
        return Decision(chosen, token, notes=notes)

    @property
    def needs(self) -> Needs:
        return self.design.needs


class _Decode(NamedTuple):
    """A result, with its tokens and commits in the columns of the prompt set's layout."""

    tokens: np.ndarray
    commit_step: np.ndarray
    notes: Any
    noted_calls: list[int]
    nfe: int


def _first_column(prompt_set: PromptSet, prompt: TrainingPrompt) -> int:
    row = prompt_set.request(prompt).row(
        0, prompt_set.model, prompt_set.reference, prompt_set.layout
    )
    return int(row.live.argmax())


def _decoded(
    prompt_set: PromptSet,
    model: Model,
    prompts: Sequence[TrainingPrompt],
    rules: Sequence[Rule],
    most_notes: int | None = None,
) -> list[_Decode]:
    requests = [prompt_set.request(of)._replace(shows_whole_blocks=True) for of in prompts]
    jobs = zip(requests, map(prompt_set.sampler, rules), strict=True)
    found, length = [], prompt_set.layout.length
    for prompt, result in zip(prompts, prompt_set.decode(model, jobs, most_notes), strict=True):
        by_position = np.array([result.tokens, result.commit_step], np.int32)
        first = _first_column(prompt_set, prompt)
        tokens, steps = (_window(of, -first, length, -1) for of in by_position)
        found.append(_Decode(tokens, steps, result.notes, result.noted_calls, result.nfe))
    return found


def _by_position(prompt_set: PromptSet, prompt: TrainingPrompt, columns: np.ndarray) -> np.ndarray:
    return np.roll(columns, -_first_column(prompt_set, prompt), axis=-1).astype(np.int32)


def references(
    prompt_set: PromptSet, model: Model, prompts: Sequence[TrainingPrompt], known: Any = None
) -> Arrays:
    """`known` may give each prompt some tokens, by column, which are then not the reference's."""
    layout = prompt_set.layout
    known = np.full((len(prompts), layout.length), _UNKNOWN) if known is None else known
    rules = [
        OneTokenACall(_by_position(prompt_set, *of)) for of in zip(prompts, known, strict=True)
    ]
    done = _decoded(prompt_set, model, prompts, rules)
    guesses = np.zeros((len(done), layout.span, layout.block_length), np.int32)
    for at, row in enumerate(done):
        guesses[at, : row.nfe] = row.notes if row.nfe else 0
    return {
        "tokens": np.stack([row.tokens for row in done]),
        "turns": np.where(known == _UNKNOWN, [row.commit_step for row in done], -1),
        "guesses": guesses,
    }


def blocks_of(found: Arrays, layout: Layout) -> Iterator[tuple[int, int, Reference]]:
    """Each block of one row's reference: its first column, its first call, and itself."""
    turns = found["turns"]
    for start in np.unique(layout.block_start(np.flatnonzero(turns >= 0))):
        own = _window(turns, start, layout.block_length, -1)
        first, last = own[own >= 0].min(), own.max()
        tokens = _window(found["tokens"], start, layout.block_length, -1)
        yield start, first, Reference(found["guesses"][first : last + 1], tokens, own - first)


def states_of(
    prompt_set: PromptSet,
    model: Model,
    prompts: Sequence[TrainingPrompt],
    found: Arrays,
    visit: VisitStates,
    most: int,
) -> Arrays:
    """Up to `most` states of each prompt, with every label that they can have."""
    layout = prompt_set.layout
    rules = [visit] * len(prompts)
    for at, prompt in enumerate(prompts if visit.student is None else ()):
        key = row_key(prompt_set.config.seed, prompt_set.request(prompt).id, 0)
        path = _path(picked(found, np.array(at)), layout, visit, most, key)
        rules[at] = visit._replace(path=_by_position(prompt_set, prompt, path))
    visited = _decoded(prompt_set, model, prompts, rules, most)
    places = [(at, call) for at, row in enumerate(visited) for call in row.noted_calls]
    inputs, candidates, guesses = stacked([row.notes for row in visited if row.nfe])

    starts = [_block_at(visited[at], call, layout) for at, call in places]
    if visit.student is not None:
        known = np.stack([_known_before(visited[at], call, layout) for at, call in places])
        found = references(prompt_set, model, [prompts[at] for at, _ in places], known)

    def labels(state: int) -> Arrays:
        """A state's labels, on the columns that the policy sees."""
        (at, call), start = places[state], starts[state]
        own = picked(found, np.array(at if visit.student is None else state))
        first, block = next(of[1:] for of in blocks_of(own, layout) if of[0] == start)
        offset = (layout.first_mask if visit.design.scope == "response" else start) - start
        width = candidates.shape[1]
        tokens = _window(block.tokens, offset, width, -1)
        is_padding = np.isin(tokens[candidates[state]], model.config.end_ids).all()
        if visit.states == "matching":
            return {"final": candidates[state] & (guesses[state] == tokens), "padding": is_padding}
        step = 0 if visit.student else own["turns"][visited[at].commit_step >= call].min() - first
        rows = {key: _window(of[step], offset, width, False) for key, of in block.labels().items()}
        return rows | {"padding": is_padding}

    each = list(map(labels, range(len(places))))
    named = {name: np.stack([one[name] for one in each]) for name in each[0]}
    return {
        "inputs": inputs._asdict(),
        "candidates": candidates,
        "padding": named["padding"],
        "labels": {name: named[name] for name in LABELS if name in named},
        "calls": np.array([row.nfe for row in visited]),
    }


def _path(
    found: Arrays, layout: Layout, visit: VisitStates, most: int, key: np.ndarray
) -> np.ndarray:
    blocks = list(blocks_of(found, layout))
    if visit.states == "contracted":
        stops = np.array([first + step for _, first, of in blocks for step in of.contracted()])
    else:
        stops = np.arange(found["turns"].max() + 1)
    if visit.states == "reference":  # A block's first state cannot be skipped: it fills the cache.
        drawn = np.random.default_rng(key).permutation(stops)[:most]
        stops = np.union1d(drawn, [first for _, first, _ in blocks])
    turns = np.searchsorted(stops, found["turns"], side="right")
    return np.stack([turns, found["tokens"]])


def _block_at(row: _Decode, call: int, layout: Layout) -> int:
    return int(layout.block_start(np.argmax(row.commit_step >= call)))


def _known_before(row: _Decode, call: int, layout: Layout) -> np.ndarray:
    """Leave open what the block of `call` had open then. The other blocks take one call each."""
    in_reach = np.arange(layout.length) < _block_at(row, call, layout) + layout.block_length
    return np.where(in_reach & (row.commit_step >= call), _UNKNOWN, row.tokens)


def _window(values: np.ndarray, start: int, width: int, fill: int) -> np.ndarray:
    columns = start + np.arange(width)
    inside = (columns >= 0) & (columns < len(values))
    return np.where(inside, values[np.clip(columns, 0, len(values) - 1)], fill).astype(values.dtype)
