"""L&O-NAE-SAT (Kim et al. 2025, arXiv 2502.06768): random bits, then observations of them.

An observation is 0 if its three latents are equal, else 1. The triples are fixed for each size.
"""

import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from dlm_jax.checkpoints.model import Description
from dlm_jax.errors import UserError, require_integer
from dlm_jax.storage import Json
from dlm_jax.tasks.data.rows import text_of
from dlm_jax.tasks.data.source import Source
from dlm_jax.tasks.protocol import Protocol
from dlm_jax.tasks.task import Example, Grade, Prompts, Task, identical_examples

SYMBOLS, MASK = "01_", "_"
MOST_HIDDEN = 20
"""The most hidden latents whose values the exact posterior can enumerate."""


class Problem(NamedTuple):
    latents: int
    observations: int

    @property
    def triples(self) -> Int[np.ndarray, "observations 3"]:
        return _triples(self)

    def observe(self, latents: Int[np.ndarray, "rows latents"]) -> Int[np.ndarray, "rows _"]:
        first, second, third = np.moveaxis(latents[:, self.triples], -1, 0)
        return np.asarray((first != second) | (first != third), np.int8)

    def draw(self, count: int, rng: np.random.Generator) -> Int[np.ndarray, "count length"]:
        latents = rng.integers(2, size=(count, self.latents))
        return np.hstack([latents, self.observe(latents)]).astype(np.int32)

    def posterior(
        self, tokens: Int[np.ndarray, " length"], hidden: Bool[np.ndarray, " length"]
    ) -> Float[np.ndarray, " length"]:
        """The probability of each true token, given those that are not hidden."""
        unknown = np.flatnonzero(hidden[: self.latents])
        latents = np.tile(tokens[: self.latents].astype(np.int8), (2 ** len(unknown), 1))
        latents[:, unknown] = np.arange(len(latents))[:, None] >> np.arange(len(unknown)) & 1
        agrees = np.hstack([latents, self.observe(latents)]) == tokens
        return np.asarray(agrees[agrees[:, ~hidden].all(-1)].mean(0))


@functools.cache
def _triples(problem: Problem) -> Int[np.ndarray, "observations 3"]:
    lottery = np.random.default_rng(list(problem)).random((problem.observations, problem.latents))
    return lottery.argsort(-1)[:, :3]


def problem_of(latents: Any, observations: Any) -> Problem:
    latents = require_integer("latents", latents, least=3)
    return Problem(latents, require_integer("observations", observations, least=1))


def check(row: Any) -> Json:
    sizes = (text_of(row, name).strip() for name in Problem._fields)
    return problem_of(*(int(size) if size.isdecimal() else size for size in sizes))._asdict()


def examples(source: Source, protocol: Protocol) -> Iterator[Example]:
    """The protocol's variant gives the numbers of latents and observations."""
    if not source.is_published:
        raise UserError("NAE-SAT is sampled from nothing. Leave config.data empty.")
    if not (sizes := re.fullmatch(r"\W*(\d+)\W+(\d+)\W*", protocol.variant)):
        raise UserError(f"The variant is LATENTS+OBSERVATIONS, not {protocol.variant!r}.")
    fields = problem_of(*map(int, sizes.groups()))._asdict()
    return identical_examples(fields, source)


def prompts(examples: list[Example], model: Description) -> Prompts:
    if list(map(model.tokenizer.token_id, SYMBOLS)) != list(range(len(SYMBOLS))):
        raise UserError("NAE-SAT needs a model trained for it: see nae_sat_ordering.")
    return Prompts([[SYMBOLS.index(MASK)] * sum(of.fields.values()) for of in examples], 0)


def sound(fields: Json, text: str) -> Grade:
    """The score is the share of observations that agree with the text's own latents."""
    problem, bits = Problem(*(fields[name] for name in Problem._fields)), "".join(text.split())
    if len(bits) != sum(problem) or not set(bits) <= set("01"):
        return Grade(False, None, 0.0)
    latents, observations = np.split(np.array([list(map(int, bits))]), [problem.latents], axis=1)
    agrees = problem.observe(latents) == observations
    measures = {"mean_latent": float(latents.mean()), "ones": float(observations.mean())}
    return Grade(bool(agrees.all()), bits, float(agrees.mean()), measures=measures)


_SIZES = ((25, 275), (30, 270), (40, 260), (50, 250), (100, 200), (20, 280), (6, 26), (10, 22))
NAE_SAT = Task(
    examples=examples,
    check=check,
    protocols=[Protocol(name=f"{n}_{p}", variant=f"{n}+{p}") for n, p in _SIZES],
    graders={"sound": sound},
    own_prompts=prompts,
    default_size=1000,
)
