"""dParallel (Chen et al. 2025, arXiv 2509.26488): become sure of what is already predicted right.

The model learns its own responses, block by block, so that a threshold commits more at each call.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from dlm_jax.decoding.canvas import Layout
from dlm_jax.models.adaptation import Changes
from dlm_jax.models.network import Network
from dlm_jax.models.weights import Weights
from dlm_jax.training.denoiser.objective import Corpus, Sequences, logits_of
from dlm_jax.training.network import TrainingNetwork, cross_entropy
from dlm_jax.training.post_training.config import Distillation, DistillConfig


class Views(NamedTuple):
    """Two maskings of each row. Together they hide each token of one block exactly once."""

    rows: Sequences
    """Its `masked` are the later blocks, which both views hide and neither scores."""
    scored: Bool[np.ndarray | Array, "batch 2 length"]


def views_of(
    clean: Sequences, settings: Distillation, layout: Layout, rng: np.random.Generator
) -> Views:
    """The blocks are those of the `layout` that the responses were decoded in."""
    generated = np.asarray(clean.masked)
    from_prompt = layout.block_causal == "from_prompt"
    place = np.indices(generated.shape)[1] if from_prompt else np.cumsum(generated, -1) - 1
    blocks = place // layout.block_length
    first = np.where(generated, blocks, blocks.max()).min(-1, keepdims=True)
    last = np.where(generated, blocks, first).max(-1, keepdims=True)
    chosen = rng.integers(first, last + 1)
    share = rng.random(chosen.shape) if settings.masked_share == "uniform" else 0.5
    in_block, heads = generated & (blocks == chosen), rng.random(generated.shape) < share
    rows = clean._replace(masked=generated & (blocks > chosen), response_start=generated.argmax(-1))
    return Views(rows, np.stack([in_block & heads, in_block & ~heads], axis=1))


def batch_of(corpus: Corpus, config: DistillConfig, layout: Layout, step: int) -> Views:
    rng = np.random.default_rng([config.seed, step])
    return views_of(corpus.draw(step, rng), config.distill, layout, rng)


def losses(
    like: Network, config: DistillConfig, base: Weights, changes: Changes, batch: Views
) -> Float[Array, " batch"]:
    weights = config.lora.beside(base, changes)
    network = TrainingNetwork.of(like, weights, config.dtype, config.rematerialize)
    both = jax.tree.map(lambda field: jnp.repeat(field, 2, axis=0), batch.rows)
    scored = jnp.asarray(batch.scored).reshape(both.masked.shape)
    logits = logits_of(network, both._replace(masked=both.masked | scored))
    return view_losses(config.distill, logits, both.tokens, scored).reshape(-1, 2).sum(-1)


def view_losses(
    settings: Distillation, logits: Float[Array, "rows length vocab"], tokens: Array, scored: Array
) -> Float[Array, " rows"]:
    def mean(values: Array, where: Array) -> Array:
        return jnp.where(where, values, 0).sum(-1) / jnp.maximum(where.sum(-1), 1)

    sharpened = jax.nn.log_softmax(logits / settings.entropy_temperature)
    entropy = -(jnp.exp(sharpened) * sharpened).sum(-1)
    is_right = scored & (logits.argmax(-1) == tokens)
    certainty = settings.entropy_weight * mean(entropy, is_right)
    return mean(cross_entropy(logits, tokens), scored) + certainty
