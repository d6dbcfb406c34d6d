"""The masked-diffusion objective (Kim et al. 2025, arXiv 2502.06768, section 2)."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int, PyTree
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat

from dlm_jax import sharding
from dlm_jax.models import adaptation, devices
from dlm_jax.models.adaptation import Changes
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.network import Network, weight_specs
from dlm_jax.models.weights import Weights, trainable_shapes
from dlm_jax.training import update
from dlm_jax.training.config import TrainingConfig
from dlm_jax.training.network import TrainingNetwork, cross_entropy
from dlm_jax.training.trainer import Objective
from dlm_jax.validation import Section


class LoRA(Section):
    """The section `lora` of a config (Hu et al. 2021, arXiv 2106.09685)."""

    rank: NonNegativeInt = 0
    """The rank of the changes to the attention and MLP matrices; 0 trains every weight instead."""
    alpha: NonNegativeFloat = 0.0
    """The changes are scaled by alpha / rank, as in PEFT; with 0, by 1."""

    def no_change(self, model: ModelConfig, seed: int) -> Changes:
        return adaptation.no_change(model, self.rank, jax.random.key(seed))

    def beside(self, base: Weights, changes: Changes) -> Weights:
        """Put the scaled changes beside the weights, for the network to add a layer at a time."""
        up = {name: (self.alpha / self.rank or 1) * of for name, of in changes["up"].items()}
        return base | {"layers": adaptation.beside(base["layers"], changes | {"up": up})}


class DenoiserConfig(TrainingConfig):
    reveal_skew: PositiveFloat = 1.0
    """A row's revealed share is u to this power, with u uniform. At 1 the loss is the bound."""
    rematerialize: bool = False
    """Keep only each layer's input for the gradient, to save memory."""
    block_length: NonNegativeInt = 0
    """Train block by block, as block diffusion does. A block-causal model has its own default."""

    @property
    def low_rank(self) -> LoRA:
        """Only a fine-tuning has weights to keep frozen."""
        return LoRA()


class Sequences(NamedTuple):
    tokens: Int[np.ndarray | Array, "batch length"]
    masked: Bool[np.ndarray | Array, "batch length"]
    """Before `corrupt`, every position to learn; after it, those hidden this time."""
    live: Bool[np.ndarray | Array, "batch length"] | None = None
    """False for the padding on the right, which nothing sees. None if there is none."""
    response_start: Int[np.ndarray | Array, " batch"] | None = None


class Corpus(NamedTuple):
    draw: Callable[[int, np.random.Generator], Sequences]
    """Gives the batch for a step's number and that step's random generator."""
    validation: Sequences


def pack(rows: Sequence[tuple[Sequence[int], Sequence[int]]], length: int) -> Sequences:
    """Make sequences of prompts and the responses to learn."""
    tokens = np.zeros((len(rows), length), np.int32)
    masked, live = np.zeros((2, *tokens.shape), bool)
    for at, (prompt, response) in enumerate(rows):
        end = len(prompt) + len(response)
        tokens[at, :end] = [*prompt, *response]
        masked[at, len(prompt) : end] = live[at, :end] = True
    return Sequences(tokens, masked, live)


def corrupt(clean: Sequences, rng: np.random.Generator, reveal_skew: float = 1.0) -> Sequences:
    """Keep n of a row's L masks, chosen at random, with n = L - floor(L u^skew) and u uniform.

    At skew 1, n is uniform on 1..L, and the mean loss over the n masks estimates the diffusion
    bound per token without the 1/t spikes. A larger skew favours nearly empty answers.
    """
    open_count = clean.masked.sum(-1, keepdims=True)
    kept = open_count - np.floor(open_count * rng.random(open_count.shape) ** reveal_skew)
    lottery = np.where(clean.masked, rng.random(clean.masked.shape), np.inf)
    masked = lottery.argsort(-1).argsort(-1) < kept
    return clean._replace(masked=masked, response_start=clean.masked.argmax(-1))


def losses(
    like: Network, training: DenoiserConfig, weights: Weights, batch: Sequences
) -> Float[Array, " batch"]:
    """Each row's mean cross-entropy at its masks. `like` gives the config and the mesh."""
    network = TrainingNetwork.of(like, weights, training.dtype, training.rematerialize)
    errors = cross_entropy(logits_of(network, batch), jnp.asarray(batch.tokens))
    return jnp.sum(errors * batch.masked, -1) / jnp.maximum(batch.masked.sum(-1), 1)


def logits_of(network: Network, batch: Sequences) -> Float[Array, "batch length vocab"]:
    """Predict each position's own token, with the `masked` ones hidden."""
    tokens, masked, config = jnp.asarray(batch.tokens), jnp.asarray(batch.masked), network.config
    live = jnp.ones(tokens.shape, bool) if batch.live is None else jnp.array(batch.live)
    start = 0 if batch.response_start is None else jnp.asarray(batch.response_start)[:, None]
    hidden = network.denoise(tokens, masked, live, response_start=start)
    if config.shifted:
        hidden = jnp.concatenate([hidden[:, :1], hidden[:, :-1]], axis=1)
    return network.head(hidden)


def _lora_losses(
    like: Network, training: DenoiserConfig, base: Weights, changes: Changes, batch: Sequences
) -> Float[Array, " batch"]:
    return losses(like, training, training.low_rank.beside(base, changes), batch)


def objective(network: Network, training: DenoiserConfig, corpus: Corpus) -> Objective:
    def hide(clean: Sequences, rng: np.random.Generator) -> Sequences:
        return clean if network.config.causal else corrupt(clean, rng, training.reveal_skew)

    def batch(step: int, weights: Weights) -> Sequences:
        rng = np.random.default_rng([training.seed, step])
        return hide(corpus.draw(step, rng), rng)

    held_out = hide(corpus.validation, np.random.default_rng(0))
    if training.low_rank.rank:
        own = functools.partial(_lora_losses, network, training)
        return Objective(own, batch, held_out, frozen=(network.weights,))
    return Objective(functools.partial(losses, network, training), batch, held_out)


def trace_update(
    config: ModelConfig, mesh: Mesh, training: DenoiserConfig, length: int
) -> jax.stages.Traced:
    """One training step, with shapes in place of weights and data."""
    row = Sequences(np.zeros((1, length), np.int32), np.zeros((1, length), bool))
    row = row._replace(response_start=np.zeros(1, np.int32))
    if training.low_rank.rank:
        return trace_lora_update(_lora_losses, config, mesh, training, row)
    network = abstract_network(config, mesh, training.dtype)
    own = functools.partial(losses, network, training)
    return update.trace(own, network.weights, row, training, mesh)


def trace_lora_update(
    lora_losses: update.Losses, config: ModelConfig, mesh: Mesh, training: Any, row: PyTree
) -> jax.stages.Traced:
    """`lora_losses` takes a network, the config, the frozen weights, the changes and a batch."""
    network = abstract_network(config, mesh, training.dtype)
    base = jax.tree.map(lambda like: like.update(dtype=training.dtype), network.weights)
    changes = jax.eval_shape(functools.partial(training.low_rank.no_change, config, 0))
    changes = jax.tree.map(lambda of: of.update(sharding=sharding.replicated(mesh)), changes)
    own = functools.partial(lora_losses, network, training)
    return update.trace(own, changes, row, training, mesh, base)


def abstract_network(config: ModelConfig, mesh: Mesh, dtype: str) -> Network:
    shapes = trainable_shapes(config, weight_specs(config), mesh)
    return Network(shapes, config, devices.choose(mesh, config, dtype))
