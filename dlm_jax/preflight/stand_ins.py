"""Tiny random models that take the places of a config's real ones, for a rehearsal."""

import dataclasses
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh

from dlm_jax import storage
from dlm_jax.checkpoints import families
from dlm_jax.checkpoints.convert import write_network
from dlm_jax.checkpoints.locate import NotServed
from dlm_jax.checkpoints.model import describe
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.devices import Device
from dlm_jax.models.network import Network
from dlm_jax.storage import Json

_LAYERS, _WIDTH = 2, 16
_SPECIAL_TOKENS = ("<|mask|>", "<|endoftext|>")
_CHAT_TEMPLATE = (
    "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)
_BYTE_MODEL_LENGTH = 2**15


def shrunk(config: ModelConfig) -> ModelConfig:
    """Change only the sizes. The family's features, vocabulary and longest text all stay."""
    widths: Json = {
        key: min(of, _WIDTH) for key, of in vars(config).items() if key.endswith("width")
    }
    layers = min(config.layers, getattr(config, "dense_layers", 0) + _LAYERS)
    heads = min(config.heads, 2)
    return dataclasses.replace(
        config,
        **widths,
        layers=layers,
        local_layers=config.local_layers[:layers],
        heads=heads,
        kv_heads=heads if config.kv_heads == config.heads else 1,
    )


def write(name: str, folder: Path, mesh: Mesh, is_causal: bool = False) -> str | None:
    """Save a stand-in for a model in `folder`, with the model's own tokenizer.

    If the hub does not serve the model's files, it is a plain transformer of bytes instead, which
    `is_causal` describes, and the hub's refusal is returned.
    """
    refusal: str | None
    try:
        real = describe(name)
    except NotServed as error:
        refusal, config, write_tokenizer = str(error), _of_bytes(is_causal), _write_byte_tokenizer
    else:
        refusal, config, write_tokenizer = None, shrunk(real.config), real.copy_tokenizer
    rng = np.random.default_rng(0)  # JAX would spend seconds on compiling the draws.

    def draw(like: jax.ShapeDtypeStruct) -> jax.Array:
        values = rng.standard_normal(like.shape, np.float32) * _WIDTH**-0.5
        placed: jax.Array = jax.device_put(values, like.sharding)
        return placed

    network = jax.tree.map(draw, Network.abstract(config, Device(mesh), "float32"))
    write_network(folder, network, write_tokenizer, families.native_settings(config))
    return refusal


def _of_bytes(is_causal: bool) -> ModelConfig:
    return ModelConfig(
        width=_WIDTH,
        layers=_LAYERS,
        heads=2,
        kv_heads=2,
        head_size=_WIDTH // 2,
        mlp_width=_WIDTH,
        vocab_size=256 + len(_SPECIAL_TOKENS),
        max_length=_BYTE_MODEL_LENGTH,
        rope_theta=10_000.0,
        causal=is_causal,
        shifted=is_causal,
        mask_id=None if is_causal else 256,
        end_ids=(257,),
    )


def _write_byte_tokenizer(destination: Path) -> None:
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({byte: id_ for id_, byte in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(list(_SPECIAL_TOKENS))
    storage.write_text(destination / "tokenizer.json", backend.to_str())
    settings = dict(zip(("mask_token", "eos_token"), _SPECIAL_TOKENS, strict=True))
    settings["chat_template"] = _CHAT_TEMPLATE
    storage.write_json(destination / "tokenizer_config.json", settings)
