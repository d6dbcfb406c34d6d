"""However the weights are laid out, the network computes the same."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dlm_jax import generate, sharding
from dlm_jax.checkpoints.model import load_as_stored
from dlm_jax.inference.registry import make_sampler
from dlm_jax.models import arrangement
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.devices import Cpu, Device
from dlm_jax.models.network import Network
from tests.oracle.stock import GOLDEN, TOKENS
from tests.support import passes, plain


@pytest.fixture
def arranged(checkpoint):
    def load(family, mesh, how):
        stored = load_as_stored(checkpoint(family), "float32", mesh)
        network = dataclasses.replace(stored.network, device=how["kind"](stored.network.mesh))
        return dataclasses.replace(stored, network=arrangement.arrange(network, how["stacked"]))

    return load


@pytest.mark.parametrize(
    ("family", "mesh", "how"),
    [
        ("llada", (1, 1), {"stacked": False, "kind": Cpu}),
        ("llada", (1, 2), {"stacked": True, "kind": Device}),
        ("dream", (1, 8), {"stacked": False, "kind": Device}),
        ("modernbert", (1, 1), {"stacked": False, "kind": Device}),
    ],
)
def test_logits_and_the_shapes_planned_for(arranged, family, mesh, how):
    model = arranged(family, mesh, how)
    shapes = Network.abstract(model.config, model.network.device, "float32")
    planned = arrangement.abstract(shapes, how["stacked"]).weights

    def alike(like, array):
        return like.shape == array.shape and like.sharding.is_equivalent_to(
            array.sharding, like.ndim
        )

    np.testing.assert_allclose(model.logits(TOKENS)[0, ::3], np.load(GOLDEN)[family], atol=3e-4)
    assert jax.tree.all(jax.tree.map(alike, planned, model.network.weights))


@pytest.mark.parametrize(("family", "fused"), [("llada", False), ("dream", True)])
def test_separate_layers_decode_as_the_plain_loop_does(arranged, family, fused):
    settings = {"length": 8, "block_length": 4, "threshold": 0.6, "cache": "dual"}
    prompts = [[5, 9, 2], list(range(40, 60))]
    model = arranged(family, (1, 1), {"stacked": False, "kind": Device if fused else Cpu})

    results = generate(model, prompts, make_sampler("threshold", settings))
    expected = [plain.decode(family, prompt, "threshold", settings) for prompt in prompts]
    assert [(result.tokens, result.commit_step, result.nfe) for result in results] == expected


def test_dreams_four_groups_of_seven_heads_split_over_eight_devices():
    sizes = {"width": 16, "layers": 1, "heads": 28, "kv_heads": 4, "head_size": 4, "mlp_width": 16}
    config = ModelConfig(**sizes, vocab_size=8, max_length=8, rope_theta=9.0, qkv_bias=True)
    whole = Network.random(config, Device(sharding.make_mesh((1, 8))), jax.random.key(0))
    apart = {name: tuple(stack + 0.1) for name, stack in whole.weights["layers"].items()}
    network = dataclasses.replace(whole, weights=whole.weights | {"layers": apart})

    @jax.jit
    def hidden(network):
        tokens = jnp.arange(8)[None]
        return network.forward(network.embed(tokens), passes.unmasked(tokens >= 0))[0]

    expected = hidden(network)
    split = arrangement.arrange(network, stacked=True)

    held = split.weights["layers"]["query_key_value"].addressable_shards[0].data
    assert held.shape == (1, 1, (4 + 2) * 4, 16)
    np.testing.assert_allclose(hidden(split), expected, atol=1e-5)
