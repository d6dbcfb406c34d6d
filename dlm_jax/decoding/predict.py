"""Reduces the hidden states to a candidate and a few numbers for each position."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from dlm_jax.decoding.canvas import Positions, Scores, Tokens
from dlm_jax.decoding.needs import Needs
from dlm_jax.decoding.noise import TOKENS, Noise
from dlm_jax.models.network import Network
from dlm_jax.models.vocabulary import Vocabulary

Logits = Float[Array, "batch block vocab"]

MOST_LOGITS = 2**27
"""The most logits on a device at a time: 1,000 positions of LLaDA's, enough to keep it busy."""
_NEVER = -1e30  # The logit of a banned token. It is finite so that 0 * log 0 is 0.


class TokenSampling(NamedTuple):
    """How candidates are drawn. `Sampler` describes the fields."""

    temperature: float = 0.0
    top_p: float | None = None
    top_k: int | None = None
    tempered_scores: bool | str = False
    suppress_eos: bool = False
    defer_end: bool = False
    guidance: float | None = None

    @property
    def views(self) -> int:
        """Guidance runs each text a second time, without its given tokens."""
        return 1 if self.guidance is None else 2


class Prediction(NamedTuple):
    """`Observation` describes the fields."""

    token: Tokens
    confidence: Scores
    top_probability: Scores
    second_probability: Scores
    entropy: Scores
    deferred: Positions
    asked: dict[str, Array]
    """The larger arrays, which exist only if the `Needs` ask for them."""


def predict(
    network: Network,
    hidden: Float[Array, "batch views block width"],
    noise: Noise,
    settings: TokenSampling,
    needs: Needs,
    no_end: Positions | None,
    held: Tokens | None,
) -> tuple[Prediction, Positions]:
    """The prediction, and where all logits are finite.

    A long block goes through the head a slice at a time, so that its logits stay small.
    """

    def of_slice(at: Array | slice) -> tuple[Prediction, Positions]:
        own = hidden[:, :, at]
        logits = network.head(own.reshape(len(own), -1, own.shape[-1]))
        if settings.guidance is not None:
            conditional, unconditional = jnp.split(logits, 2, axis=1)
            logits = unconditional + (1 + settings.guidance) * (conditional - unconditional)
        here = noise._replace(position=noise.position[:, at])
        given = jax.tree.map(lambda of: of[:, at], (no_end, held))
        return _reduce(network, logits, here, settings, needs, *given), jnp.isfinite(logits.sum(-1))

    batch, views, block, _ = hidden.shape
    per_column = max(1, batch * views * network.config.vocab_size // network.mesh.size)
    count = -(-block // max(1, MOST_LOGITS // per_column))
    if count == 1:
        return of_slice(slice(None))
    columns = jnp.minimum(jnp.arange(count * -(-block // count)), block - 1).reshape(count, -1)
    slices = jax.lax.map(of_slice, columns)
    joined: tuple[Prediction, Positions] = jax.tree.map(
        lambda part: part.swapaxes(0, 1).reshape(batch, -1, *part.shape[3:])[:, :block], slices
    )
    return joined


def _reduce(
    network: Network,
    logits: Logits,
    noise: Noise,
    settings: TokenSampling,
    needs: Needs,
    no_end: Positions | None,
    held: Tokens | None,
) -> Prediction:
    """The mask token stays in the softmax, as in the official code, but is never chosen."""
    vocabulary, ids = Vocabulary.of(network.config), jnp.arange(logits.shape[-1])
    writable, is_end = vocabulary.is_writable(ids), vocabulary.is_end
    if settings.suppress_eos:
        logits = jnp.where(ids == vocabulary.end_ids[0], _NEVER, logits)
    if no_end is not None and vocabulary.end_ids:
        logits = jnp.where(no_end[..., None] & is_end(ids), _NEVER, logits)
    is_sampling = jnp.asarray(settings.temperature > 0)  # In a sweep, it may differ by row.

    def best(scores: Logits) -> Tokens:
        return jnp.where(writable, scores, -jnp.inf).argmax(-1)

    def temper() -> Logits:
        return jnp.maximum(logits / jnp.where(is_sampling, settings.temperature, 1.0), _NEVER)

    def sample() -> tuple[Tokens, Tokens]:
        tempered, likeliest = scored if is_filtered else _filter(temper(), settings), best(logits)
        noisy = jnp.where(writable & is_sampling, tempered + noise.gumbel(TOKENS, len(ids)), _NEVER)
        # The filters may have left nothing but the mask token.
        return jnp.where(noisy.max(-1) > _NEVER, noisy.argmax(-1), likeliest), likeliest

    is_filtered = settings.tempered_scores is True
    scored = temper() if settings.tempered_scores else logits
    scored = _filter(scored, settings) if is_filtered else scored
    # Outside a branch, a CPU would fuse the head's transpose into the argmax, and read by columns.
    token, likeliest = jax.lax.cond(is_sampling.any(), sample, lambda: (best(logits),) * 2)

    deferred = jnp.zeros(token.shape, bool)
    if settings.defer_end:
        deferred = is_end(token)
        scored = jnp.where(is_end(ids), _NEVER, scored)
        likeliest = best(scored)
    shifted = scored - scored.max(-1, keepdims=True)
    weights = jnp.exp(shifted)
    total = weights.sum(-1)

    def probability(among: Bool[Array, "batch block vocab"]) -> Scores:
        # This is a masked maximum because a gather would be slow on a sharded vocabulary.
        return jnp.exp(jnp.where(among, shifted, _NEVER).max(-1)) / total

    asked = {"logits": scored} if needs.logits else {}
    if needs.probabilities:
        asked["probabilities"] = weights / total[..., None]
    if needs.top:
        asked["top"] = jax.lax.top_k(weights, needs.top)[0] / total[..., None]
    if needs.mixture is not None:
        asked["backing"] = probability(ids == (token if held is None else held)[..., None])
        asked["target"] = target_of(network, scored, token, needs.mixture)
    return Prediction(
        token=token,
        confidence=jnp.where(deferred, 0.0, probability(ids == token[..., None])),
        top_probability=probability(ids == likeliest[..., None]),
        second_probability=probability(ids != likeliest[..., None]),
        entropy=jnp.log(total) - (weights * shifted).sum(-1) / total,
        deferred=deferred,
        asked=asked,
    )


def target_of(
    network: Network, logits: Logits, token: Tokens, mixture: int
) -> Float[Array, "batch block width"]:
    """The mean input embedding of the `mixture` likeliest tokens, minus the mask's embedding."""
    table = network.weights["shared"]["embedding"]
    logits = jnp.where(jnp.arange(len(table)) == network.config.mask_id, _NEVER, logits)
    if mixture == 1:
        mean = table[token]
    elif 0 < mixture < len(table):
        largest, ids = jax.lax.top_k(logits, mixture)
        mean = jnp.einsum("bck,bckw->bcw", jax.nn.softmax(largest), table[ids])
    else:
        shares = jax.nn.softmax(logits).astype(table.dtype)
        mean = jnp.matmul(shares, table, preferred_element_type=jnp.float32)
    return jnp.asarray(mean - table[network.config.mask_id].astype(jnp.float32))


def _filter(logits: Logits, settings: TokenSampling) -> Logits:
    if settings.top_p is None and settings.top_k is None:
        return logits
    ranked = jnp.sort(logits, axis=-1, descending=True, stable=False)
    kept = jnp.ones(logits.shape, bool)
    if settings.top_p is not None:
        probabilities = jax.nn.softmax(ranked)
        kept &= jnp.cumsum(probabilities, axis=-1) - probabilities <= settings.top_p
    if settings.top_k is not None:
        kept &= jnp.arange(logits.shape[-1]) < settings.top_k
    lowest_kept = jnp.where(kept, ranked, jnp.inf).min(-1, keepdims=True)
    return jnp.where(logits >= lowest_kept, logits, _NEVER)
