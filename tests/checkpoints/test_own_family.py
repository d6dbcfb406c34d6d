"""A family from outside the package loads, converts and decodes like one of ours."""

import json
import re

import numpy as np
import pytest

import dlm_jax
from dlm_jax.checkpoints.families import own
from tests.oracle.stock import GOLDEN, TOKENS
from tests.support import tiny

MODULE = """
import dlm_jax

def read(config):
    if config.get("sliding"):
        raise dlm_jax.UserError("sliding is not supported.")
    sizes = {"width": "hidden_size", "layers": "num_hidden_layers", "heads": "num_attention_heads"}
    sizes |= {"kv_heads": "num_key_value_heads", "mlp_width": "intermediate_size"}
    sizes |= {"vocab_size": "vocab_size", "max_length": "max_position_embeddings"}
    sizes |= {"rope_theta": "rope_theta", "norm_epsilon": "rms_norm_eps"}
    sizes |= {"mask_id": "mask_token_id"}
    values = {ours: config[theirs] for ours, theirs in sizes.items()}
    size = values["width"] // values["heads"]
    return dlm_jax.ModelConfig(**values, head_size=size, qkv_bias=True, shifted=True)

NAMES = {"embedding": "net.embed_tokens.weight", "final_norm": "net.norm.weight"}
NAMES |= {"head": "lm_head.weight", "output": "net.layers.{}.self_attn.o_proj.weight"}
NAMES["attention_norm"] = "net.layers.{}.input_layernorm.weight"
NAMES["mlp_norm"] = "net.layers.{}.post_attention_layernorm.weight"
for name in ("query", "key", "value"):
    NAMES[name] = "net.layers.{}.self_attn." + name[0] + "_proj.weight"
    NAMES[name + "_bias"] = NAMES[name].replace("weight", "bias")
for name in ("gate", "up", "down"):
    NAMES[name] = "net.layers.{}.mlp." + name + "_proj.weight"
dlm_jax.register_family("Mine", read, NAMES)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(own, "REGISTERED", {})
    weights = {re.sub("^model", "net", name): of for name, of in tiny.weights("dream").items()}
    (tmp_path / "mine").mkdir()
    return tiny.write(
        "dream", tmp_path / "mine", tiny.config("dream") | {"model_type": "Mine"}, weights
    )


def test_an_installed_family_is_found_by_the_commands(folder, tmp_path, monkeypatch, dlm):
    assert "'Mine' is not implemented" in dlm("convert", folder, "converted")[2]
    (info := tmp_path / "site" / "mine-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[dlm_jax.families]\nmine = my_family\n")
    (info.parent / "my_family.py").write_text(MODULE)
    monkeypatch.syspath_prepend(info.parent)

    assert dlm("convert", folder, "converted")[0] == 0

    model = dlm_jax.load("converted", "float32", (1, 1))
    np.testing.assert_allclose(model.logits(TOKENS)[0, ::3], np.load(GOLDEN)["dream"], atol=3e-4)
    (result,) = dlm_jax.generate(model, [[5, 6]], dlm_jax.Sampler(dlm_jax.Threshold(), length=4))
    assert model.config.mask_id not in result.tokens


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (('"head": "lm_head.weight", ', ""), "names no tensor for head"),
        (("net.layers.{}.input", "net.layers.0.input"), "attention_norm needs 1"),
        (('"hidden_size"', '"d_model"'), "KeyError.*d_model"),
        (('get("sliding")', 'get("vocab_size")'), "sliding is not supported"),
        (("net.norm", "net.last"), "lacks the tensor net.last"),
        (('"Mine"', '"Dream"'), "built in"),
    ],
)
def test_a_mistake_in_a_family_is_named(folder, change, error):
    with pytest.raises(dlm_jax.UserError, match=error):
        exec(MODULE.replace(*change), {})
        dlm_jax.load(folder, mesh=(1, 1))


def test_rope_scaling_lengthens_what_a_model_may_read(checkpoint, model):
    stated = json.loads((checkpoint("linear") / "config.json").read_text())
    assert model("linear").config.max_length == 3 * stated["max_position_embeddings"]
