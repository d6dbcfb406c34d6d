"""The Monte-Carlo bound on log-likelihood (Nie et al. 2025, arXiv 2502.09992, equation 6).

A draw hides exactly k of a continuation's n tokens, and scores their mean log-probability times n.
Averaged over k from 1 to n, that is a lower bound. For a causal model one pass is exact.
"""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from dlm_jax import sharding
from dlm_jax.checkpoints.model import Model
from dlm_jax.decoding.noise import row_key
from dlm_jax.decoding.predict import MOST_LOGITS
from dlm_jax.errors import NON_FINITE_LOGITS, UserError, require_integer, require_number
from dlm_jax.inference.request import Prompt, encode
from dlm_jax.inference.shapes import ROWS_PER_DEVICE, bucket, power_of_two, slots_for
from dlm_jax.models.metadata import take
from dlm_jax.models.network import Network

Pair = tuple[list[int], list[int]]


@dataclasses.dataclass(frozen=True)
class Likelihood:
    """Of one continuation.

    Attributes:
        value: The bound on its log-likelihood, in nats.
        standard_error: Over the draws, as if they were independent; 0 where the value is exact.
        tokens: Its length.
        is_greedy: Whether each hidden token was the likeliest, in every draw.
    """

    value: float
    standard_error: float
    tokens: int
    is_greedy: bool


class _Draws(NamedTuple):
    tokens: Int[np.ndarray | Array, "*batch length"]
    live: Bool[np.ndarray | Array, "*batch length"]
    scored: Int[np.ndarray | Array, "*batch span"]
    """The continuation's columns."""
    hidden: Bool[np.ndarray | Array, "*batch span"]


def log_likelihood(
    model: Model,
    pairs: Iterable[tuple[Prompt, str | Sequence[int]]],
    *,
    draws: int = 128,
    guidance: float = 0.0,
    seed: int = 0,
    batch_size: int | None = None,
) -> list[Likelihood]:
    """For each (prompt, continuation). For multiple choice, the option of highest value wins.

    A result depends only on its own tokens and the seed.
    """
    require_integer("draws", draws, least=1)
    require_integer("seed", seed, least=0)
    if batch_size is not None:
        require_integer("batch_size", batch_size, least=1)
    if require_number("guidance", guidance) and (model.config.causal or model.config.block_length):
        raise UserError("guidance is not implemented for a causal or block-causal model.")
    encoded = [_encode_pair(model, number, pair) for number, pair in enumerate(pairs)]
    by_shape = collections.defaultdict(list)
    for number, (prompt, continuation) in enumerate(encoded):
        length = min(bucket(len(prompt) + len(continuation)), model.config.max_length)
        by_shape[length, min(bucket(len(continuation)), length)].append(number)

    scores, greedy = collections.defaultdict(list), dict.fromkeys(range(len(encoded)), True)
    for shape, numbers in by_shape.items():
        rows = (
            (at, row) for at in numbers for row in _draw(model, encoded[at], shape, draws, seed)
        )
        for number, each, hits in _scored(model, rows, batch_size, guidance):
            scores[number].append(float(each.mean()) * len(encoded[number][1]))
            greedy[number] &= bool(hits.all())

    def estimate(number: int) -> Likelihood:
        own, tokens = scores[number] or [0.0], len(encoded[number][1])
        is_exact = model.config.causal or tokens <= 1
        spread = np.std(own, ddof=1) / math.sqrt(len(own)) if len(own) > 1 else math.inf
        return Likelihood(float(np.mean(own)), 0.0 if is_exact else spread, tokens, greedy[number])

    return list(map(estimate, range(len(encoded))))


def perplexity(
    model: Model,
    texts: Iterable[str | Sequence[int]],
    *,
    draws: int = 128,
    seed: int = 0,
    batch_size: int | None = None,
) -> float:
    """An upper bound, per token, over all the texts. A long text is scored window by window."""
    listed = [texts] if isinstance(texts, str) else texts
    pairs = [pair for text in listed for pair in windows(model, text)]
    if not pairs:
        raise UserError("perplexity needs some text.")
    found = log_likelihood(model, pairs, draws=draws, seed=seed, batch_size=batch_size)
    return math.exp(-sum(one.value for one in found) / sum(one.tokens for one in found))


def windows(model: Model, text: str | Sequence[int], longest: int = 2048) -> list[Pair]:
    """Consecutive pieces that fit. Where outputs are shifted, each follows one token of context."""
    tokens = _plain_tokens(model, text)
    context = int(model.config.shifted)
    size = min(longest, model.config.max_length) - context
    starts = range(0, len(tokens), size)
    return [(tokens[max(0, at - context) : at], tokens[at : at + size]) for at in starts]


def hidden_log_probabilities(
    model: Model,
    rows: Iterable[tuple[Int[np.ndarray, " length"], Bool[np.ndarray, " length"]]],
    batch_size: int | None = None,
) -> Iterator[Float[np.ndarray, " _"]]:
    """For each row's tokens and which of them to hide. All rows are of one length."""
    draws = (
        (0, _Draws(tokens, np.ones_like(hidden), np.arange(len(tokens), dtype=np.int32), hidden))
        for tokens, hidden in rows
    )
    return (each for _, each, _ in _scored(model, draws, batch_size, 0.0))


def _scored(
    model: Model, rows: Iterator[tuple[int, _Draws]], batch_size: int | None, guidance: float
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each row's number, its hidden tokens' log-probabilities, and which were the likeliest."""
    mesh, size = model.network.mesh, 0
    while batch := list(itertools.islice(rows, batch_size or ROWS_PER_DEVICE * mesh.shape["data"])):
        size = size or slots_for(mesh, batch_size, power_of_two(len(batch)))
        filled = itertools.islice(itertools.cycle(row for _, row in batch), size)
        stacked = _Draws(*map(np.stack, zip(*filled, strict=True)))
        placed = sharding.from_host(stacked, sharding.by_rows(mesh))
        found = sharding.to_host(_score(model.network, placed, float(guidance) or None))
        for (number, row), each, hits in zip(batch, *found, strict=False):
            if not np.isfinite(each[row.hidden]).all():
                raise UserError(NON_FINITE_LOGITS)
            yield number, each[row.hidden], hits[row.hidden]


def _plain_tokens(model: Model, text: str | Sequence[int]) -> list[int]:
    if isinstance(text, str):
        return model.tokenizer.encode(text, add_special_tokens=False)
    return encode(model, text)


def _encode_pair(model: Model, number: int, pair: tuple[Prompt, str | Sequence[int]]) -> Pair:
    if isinstance(pair, str) or len(pair) != 2:
        raise UserError(f"Give a list of (prompt, continuation) pairs, not {pair!r:.60}.")
    config, (prompt, continuation) = model.config, pair
    if isinstance(prompt, str) and isinstance(continuation, str):
        # Tokenised together, as the model would meet them, and split where the two first differ.
        whole = _plain_tokens(model, prompt + continuation)
        alone = _plain_tokens(model, prompt.rstrip(" ") if continuation else prompt)
        pairs = enumerate(zip(alone, whole, strict=False))
        split = next((at for at, (a, b) in pairs if a != b), len(alone))
        before, after = whole[:split], whole[split:]
        if whole[:1] != model.tokenizer.opening_ids[:1]:  # As `generate` would start this prompt.
            before = model.tokenizer.opening_ids + before
    else:
        before, after = encode(model, prompt), _plain_tokens(model, continuation)
    if config.shifted and not before:  # Nothing would predict the first token.
        starts = [model.tokenizer.bos_id, *config.end_ids]
        before = [next((id_ for id_ in starts if id_ is not None), 0)]
    config.check_length(len(before) + len(after), f"Pair {number}")
    if not all(0 <= token < config.vocab_size for token in before + after):
        raise UserError(f"Pair {number} has a token id outside 0 to {config.vocab_size - 1}.")
    return before, after


def _draw(
    model: Model, pair: Pair, shape: tuple[int, int], draws: int, seed: int
) -> Iterator[_Draws]:
    """k is spread evenly over 1..n from a random start, which lowers the variance."""
    (prompt, continuation), (length, span) = pair, shape
    count, used = len(continuation), len(prompt) + len(continuation)
    tokens = np.array(prompt + continuation + [0] * (length - used), np.int32)
    scored = len(prompt) + np.arange(span, dtype=np.int32)
    rng = np.random.default_rng(row_key(seed, str(pair), 0))
    if model.config.causal or count <= 1:
        counts = np.full(min(count, 1), count)
    else:
        counts = ((rng.random() + np.arange(draws)) / draws * count).astype(int) + 1
    for k in counts:
        hidden = np.pad(rng.permutation(count) < k, (0, span - count))
        yield _Draws(tokens, np.arange(length) < used, scored, hidden)


@jax.jit
def _score(
    network: Network, rows: _Draws, guidance: Float[Array, ""] | None
) -> tuple[Float[Array, "batch span"], Bool[Array, "batch span"]]:
    """The log-probability of each scored token, and whether it is the likeliest."""
    config, (tokens, live, scored, hidden) = network.config, map(jnp.asarray, rows)
    offset = jnp.arange(tokens.shape[1]) - scored[:, :1]
    is_hidden = take(hidden, offset) & (offset >= 0) & (offset < hidden.shape[1])
    views = [is_hidden] if guidance is None else [is_hidden, is_hidden | (offset < 0)]

    def states(masked: Bool[Array, "batch length"]) -> Array:
        return network.denoise(tokens, masked, live, scored - config.shifted, scored[:, :1])

    def of_column(column: tuple[list[Array], Array]) -> tuple[Array, Array]:
        logits, *without_prompt = (network.head(state[:, None])[:, 0] for state in column[0])
        if guidance is not None:
            logits = without_prompt[0] + (1 + guidance) * (logits - without_prompt[0])
        right = jnp.where(jnp.arange(logits.shape[-1]) == column[1][:, None], logits, 0).sum(-1)
        return right - jax.nn.logsumexp(logits, -1), right >= logits.max(-1)

    # A few columns at a time, so that the logits stay small.
    per_column = max(1, len(views) * len(tokens) * config.vocab_size // network.mesh.size)
    with network.exact_products():
        columns = [states(view).swapaxes(0, 1) for view in views], take(tokens, scored).T
        each, best = jax.lax.map(of_column, columns, batch_size=max(1, MOST_LOGITS // per_column))
    return each.T, best.T
