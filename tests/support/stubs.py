"""Models that return chosen logits, so that a decode can be worked out by hand."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from dlm_jax.checkpoints.model import Model
from dlm_jax.checkpoints.tokenizer import Tokenizer, write_symbol_tokenizer
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.devices import Device
from dlm_jax.models.metadata import take
from dlm_jax.models.network import Network
from dlm_jax.sharding import make_mesh

ALPHABET = "_$abc79"
MASK, EOS, A, B, C, SEVEN, NINE = range(len(ALPHABET))


def by_position(table, tokens, metadata):
    return table[jnp.minimum(metadata.positions, len(table) - 1)]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Stub(Network):
    logits_of: Callable = dataclasses.field(default=by_position, metadata={"static": True})

    is_stacked = True

    def embed(self, tokens):
        return tokens[..., None]

    def forward(self, tokens, metadata, wanted=None, cache=None, window=None):
        logits = self.logits_of(self.weights["shared"]["embedding"], tokens[..., 0], metadata)
        return logits if wanted is None else take(logits, wanted), cache

    def head(self, hidden):
        return hidden


@functools.cache
def _tokenizer():
    with tempfile.TemporaryDirectory() as folder:
        write_symbol_tokenizer(Path(folder), ALPHABET, "_", "$")
        return Tokenizer(Path(folder))


def stub(*distributions, shifted=False, logits_of=by_position):
    """One {character: probability} for each position; the last holds for all that follow."""
    table = np.full((16, len(ALPHABET)), 1e-20)
    for position, row in enumerate(table):
        for character, p in distributions[min(position, len(distributions) - 1)].items():
            row[ALPHABET.index(character)] = p
    sizes = dict.fromkeys(("layers", "heads", "kv_heads", "head_size", "mlp_width"), 1)
    config = ModelConfig(
        **sizes,
        width=len(ALPHABET),
        vocab_size=len(ALPHABET),
        max_length=512,
        mask_id=MASK,
        end_ids=(EOS,),
        shifted=shifted,
    )
    weights = {"shared": {"embedding": jnp.log(table)}}
    return Model("stub", Stub(weights, config, Device(make_mesh((1, 1))), logits_of), _tokenizer())


def sure(*confidences):
    """A stub whose candidates are all "a", with these confidences."""
    return stub(*({"a": p} | dict.fromkeys("bc79", (1 - p) / 4) for p in confidences))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SoftStub(Stub):
    """With one-hot embeddings, so that `logits_of` reads a flow's states as mixtures of tokens."""

    def embed(self, tokens):
        return self.weights["shared"]["embedding"][tokens]

    def forward(self, embeddings, metadata, wanted=None, cache=None, window=None):
        logits = self.logits_of(self.weights["shared"]["table"], embeddings, metadata)
        return logits if wanted is None else take(logits, wanted), cache


def soft(model):
    table, size = model.network.weights["shared"]["embedding"], len(ALPHABET)
    weights = {"shared": {"table": table, "embedding": jnp.eye(size)}}
    network = SoftStub(weights, model.config, model.network.device, model.network.logits_of)
    return dataclasses.replace(model, network=network)
