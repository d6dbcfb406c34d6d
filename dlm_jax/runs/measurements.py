"""Figures that come from a model's probabilities, and not from grading (Kim et al. 2025)."""

import collections
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float, Int

from dlm_jax.checkpoints.model import Description, Model, describe
from dlm_jax.errors import UserError, require_choice, require_integer
from dlm_jax.inference.likelihood import Pair, hidden_log_probabilities, log_likelihood, windows
from dlm_jax.runs.config import RunConfig
from dlm_jax.runs.sweep import SweepPoint
from dlm_jax.storage import Json
from dlm_jax.tasks import nae_sat, text
from dlm_jax.tasks.data.source import Source
from dlm_jax.tasks.prompting import prepare
from dlm_jax.tasks.registry import get_task

ANY_ORDER = "any"
_DRAWS = 16  # The bound draws this many masks for each sequence.

Measured = Iterator[tuple[int, dict[str, float]]]
"""Each example's network calls, and its figures."""


class Measurement(NamedTuple):
    point: SweepPoint
    tokens: Int[np.ndarray, "examples length"]
    measure: Callable[[Model], Measured]

    def records(self, model: Model, seed: int) -> Iterator[Json]:
        point, length = self.point, self.tokens.shape[1]
        for id_, (calls, measures) in enumerate(self.measure(model)):
            record: Json = {"id": id_, "protocol": point.protocol.name, "seed": seed}
            record |= point.record_fields | {"label": point.label}
            record |= {"text": model.tokenizer.decode(self.tokens[id_].tolist()), "example": {}}
            record |= {"nfe": calls, "tokens_processed": calls * length, "answer_tokens": 0}
            yield record | {"level": None, "answer": None, "correct": None, "measures": measures}


def measurement_of(point: SweepPoint, run: RunConfig, model: Description) -> Measurement:
    is_likelihood = point.method == "likelihood"
    task, make = ("text", _likelihood) if is_likelihood else ("nae_sat", _posterior_error)
    if point.task != task:
        raise UserError(f"The method {point.method} is for the task {task}, not {point.task}.")
    measurement = make(point, run, model)
    model.config.check_length(measurement.tokens.shape[1], "A sequence")
    return measurement


def _likelihood(point: SweepPoint, run: RunConfig, described: Description) -> Measurement:
    """A causal model reads the text in the order; a diffusion model has it revealed so."""
    length, name = point.protocol.length, point.settings.get("order", "identity")
    is_causal = described.config.causal
    require_choice("order", name, text.ORDERS if is_causal else (*text.ORDERS, ANY_ORDER))
    require_integer("length", length, least=1)
    draw = point.settings.get("draw", 0)
    order = np.arange(length) if name == ANY_ORDER else text.permutation(name, draw, length)
    most = (run.limit or text.TEXT.default_size) * length
    sequences = text.windows(Source(run.data, run.fields, run.split), described, length, most)
    tokens = np.insert(sequences, 0, text.opening_token(described), axis=1)

    def at_once(model: Model) -> Measured:
        pairs = [(row[:1].tolist(), row[1:][order].tolist()) for row in tokens]
        size = run.batch_size or None
        for found in log_likelihood(model, pairs, draws=_DRAWS, seed=run.seed, batch_size=size):
            yield 1 if is_causal else _DRAWS, {"loss": -found.value / length}

    def token_by_token(model: Model) -> Measured:
        turns = np.insert(np.argsort(order), 0, -1)
        rows = ((row, turns >= turn) for row in tokens for turn in range(length))
        found = hidden_log_probabilities(model, rows, run.batch_size or None)
        for _ in tokens:
            own = enumerate(itertools.islice(found, length))
            total = sum(each[turns[turns >= turn].argmin()] for turn, each in own)
            yield length, {"loss": -float(total) / length}

    return Measurement(point, tokens, at_once if is_causal or name == ANY_ORDER else token_by_token)


def _posterior_error(point: SweepPoint, run: RunConfig, described: Description) -> Measurement:
    """Measure the squared error of log-probabilities, hiding the same share of both token kinds."""
    source = Source(run.data, run.fields, run.split)
    examples = prepare(get_task(point.task), point.protocol, source, run.limit, described).examples
    problem = nae_sat.Problem(**examples[0].fields)
    count = require_integer("hidden", point.settings.get("hidden"), least=1)
    if count > (most := min(problem.latents, nae_sat.MOST_HIDDEN)) or described.config.causal:
        raise UserError(f"The exact posterior needs a diffusion model, and hidden up to {most}.")
    counts = count, max(1, round(count * problem.observations / problem.latents))
    rngs = [np.random.default_rng([run.seed, 0, 1 + at]) for at in range(len(examples))]
    tokens = np.concatenate([problem.draw(1, rng) for rng in rngs])
    kinds = list(zip(problem, counts, strict=True))
    hidden = np.array([np.concatenate([rng.permutation(n) < k for n, k in kinds]) for rng in rngs])

    def measure(model: Model) -> Measured:
        rows = list(zip(tokens, hidden, strict=True))
        found = hidden_log_probabilities(model, rows, run.batch_size or None)
        for (row, own), ours in zip(rows, found, strict=True):
            errors: Float[np.ndarray, " _"] = (ours - np.log(problem.posterior(row, own)[own])) ** 2
            latent, observed = (float(part.mean()) for part in np.split(errors, [count]))
            yield 1, {"latent_error": latent, "observation_error": observed}

    return Measurement(point, tokens, measure)


def check_judge(name: str) -> None:
    if not name:
        raise UserError("These samples need a judge. Name a causal model as --config.judge.")
    if not describe(name).config.causal:
        raise UserError(f"The judge must be a causal model, and {name} is not. Name another.")


def perplexities(samples: Sequence[str], judge: Model, batch_size: int | None) -> list[Json]:
    """It also gives the entropy of a sample's own tokens, since repetition lowers perplexity."""
    escaped = map(judge.tokenizer.escape, samples)
    texts = [judge.tokenizer.encode(text, add_special_tokens=False) for text in escaped]
    pieces = [windows(judge, tokens) for tokens in texts]
    pairs = [pair for own in pieces for pair in own]
    found = iter(log_likelihood(judge, pairs, batch_size=batch_size))

    def judged(tokens: list[int], own: list[Pair]) -> Json:
        total = sum(next(found).value for _ in own)
        entropy = float(scipy.stats.entropy(list(collections.Counter(tokens).values())))
        return {"log_perplexity": -total / len(tokens), "entropy": entropy} if tokens else {}

    return list(map(judged, texts, pieces))
