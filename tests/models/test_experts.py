import numpy as np
import pytest

from dlm_jax.checkpoints.families import identify
from dlm_jax.models.network import flops_per_token
from tests.oracle.stock import GOLDEN, TOKENS
from tests.support import tiny_qwen3


@pytest.mark.parametrize(("mesh", "piece"), [((2, 4), (3, 8, 32)), ((1, 8), (12, 1, 32))])
def test_experts_are_split_over_the_mesh_and_give_the_same_logits(model, mesh, piece):
    loaded = model("llada2", mesh)
    shard = loaded.network.weights["layers"]["expert_up"].addressable_shards[0]

    assert shard.data.shape[1:] == piece
    logits = loaded.logits(np.tile(TOKENS, (2, 1)))[1, ::3]
    np.testing.assert_allclose(logits, np.load(GOLDEN)["llada2"], atol=3e-4)


def test_the_routers_bias_is_not_rounded(model):
    layers = model("llada2", dtype="bfloat16").network.weights["layers"]
    stored = tiny_qwen3.weights("llada2")["model.layers.1.mlp.gate.expert_bias"]
    np.testing.assert_array_equal(layers["router_bias"][0], stored)


@pytest.mark.parametrize(
    ("sizes", "tensors", "values"),
    [(tiny_qwen3.MINI, 14_813, 16_255_643_392), (tiny_qwen3.FLASH, 24_161, 102_889_705_216)],
)
def test_llada2s_real_sizes_imply_the_official_counts(sizes, tensors, values):
    family = identify(tiny_qwen3.config("llada2") | sizes)
    places = family.places().values()

    assert (len(places), sum(np.prod(place.shape) for place in places)) == (tensors, values)
    assert flops_per_token(family.config, 0) < 2 * values / 15
