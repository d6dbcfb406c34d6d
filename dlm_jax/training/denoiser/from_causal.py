"""Turning a causal model into a diffusion model, as DiffuLLaMA does (arXiv 2410.17891).

Attention becomes bidirectional, and the vocabulary gains a mask token if it has none. Each output
still predicts the next position, so that the weights begin close to what they have learned.
"""

import dataclasses
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dlm_jax import storage
from dlm_jax.checkpoints import families
from dlm_jax.checkpoints.convert import write_network
from dlm_jax.checkpoints.model import Description
from dlm_jax.checkpoints.usage import Usage
from dlm_jax.errors import UserError
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.network import Network, weight_specs
from dlm_jax.models.weights import trainable_shapes

_MASK = "<|mask|>"
_ROW_MULTIPLE = 64  # An embedding that must grow is rounded up, so that it can still be sharded.


def config_of(causal: Description) -> ModelConfig:
    config, mask_id = causal.config, causal.tokenizer.mask_id
    if not config.causal or config.token_places:
        raise UserError("to_diffusion needs a causal language model. Turn it off for this one.")
    if mask_id is None:
        mask_id = causal.tokenizer.token_id(_MASK) or len(causal.tokenizer)
    rows = config.vocab_size
    if mask_id >= rows:
        rows = (mask_id // _ROW_MULTIPLE + 1) * _ROW_MULTIPLE
    return dataclasses.replace(config, causal=False, mask_id=mask_id, vocab_size=rows)


def converted(causal: Network, target: ModelConfig) -> Network:
    """Take a network with stacked layers. New rows of its vocabulary start as the mean row."""
    config = dataclasses.replace(target, tied_head=causal.config.tied_head)
    shared = dict(causal.weights["shared"])

    def grown(rows: Float[Array, "vocab width"]) -> Float[Array, "larger width"]:
        added = jnp.broadcast_to(rows.mean(0), (config.vocab_size - len(rows), config.width))
        return jnp.concatenate([rows, added])

    for name, like in trainable_shapes(config, weight_specs(config), causal.mesh)["shared"].items():
        if like.shape != shared[name].shape:
            shared[name] = jax.jit(grown, out_shardings=like.sharding)(shared[name])
    return dataclasses.replace(causal, weights=causal.weights | {"shared": shared}, config=config)


def save(folder: Path, network: Network, causal: Description, usage: Usage) -> None:
    """No config.json of `transformers` describes such a model, so it is saved as one of ours."""

    def write_tokenizer(destination: Path) -> None:
        if causal.tokenizer.mask_id is not None:
            return causal.copy_tokenizer(destination)
        with tempfile.TemporaryDirectory() as local:
            causal.tokenizer.save_with_mask(Path(local), _MASK)
            for path in Path(local).iterdir():
                storage.write_bytes(destination / path.name, path.read_bytes())

    write_network(folder, network, write_tokenizer, families.native_settings(network.config), usage)
