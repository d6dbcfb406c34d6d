import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dlm_jax.models.config import ModelConfig
from dlm_jax.models.devices import Device
from dlm_jax.models.network import Network
from dlm_jax.sharding import make_mesh
from tests.oracle.stock import FAMILIES, GOLDEN, TOKENS
from tests.support import passes


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_are_those_of_stock_transformers_with_or_without_padding(model, family):
    rows = np.stack([np.pad(TOKENS[0], (5, 0)), np.pad(TOKENS[0], (0, 5))])
    live = np.stack([np.arange(29) >= 5, np.arange(29) < 24])
    logits = np.asarray(model(family).logits(rows, live))

    for row in range(2):
        np.testing.assert_allclose(logits[row, live[row]][::3], np.load(GOLDEN)[family], atol=3e-4)


@pytest.mark.parametrize("family", ["llada", "dream", "modernbert"])
def test_bfloat16_stays_near_float32(model, family):
    half = model(family, dtype="bfloat16")
    expected = np.load(GOLDEN)[family]
    error = half.logits(TOKENS)[0, ::3] - expected

    assert (half.dtype, error.dtype) == ("bfloat16", jnp.float32)
    assert 1e-4 < error.std() / expected.std() < 0.05


def _hidden(network, tokens):
    return network.forward(network.embed(tokens), passes.unmasked(jnp.ones(tokens.shape, bool)))[0]


@pytest.fixture(scope="module")
def grid():
    """A network over two rows of three positions."""
    sizes = {"width": 16, "layers": 2, "heads": 2, "kv_heads": 2, "head_size": 8, "mlp_width": 16}
    groups = ((0, 0, 0, 1, 1, 1), (0, 1, 2, 0, 1, 2))
    config = ModelConfig(**sizes, vocab_size=8, max_length=6, position_groups=groups)
    return Network.random(config, Device(make_mesh((1, 1))), jax.random.key(0))


def test_position_groups_are_all_that_the_network_knows_of_place(grid):
    tokens, hidden = np.arange(6)[None], jax.jit(_hidden)

    def commutes_with(order):
        return np.allclose(
            hidden(grid, tokens[:, order]), hidden(grid, tokens)[:, order], atol=1e-5
        )

    assert commutes_with([4, 3, 5, 1, 0, 2])
    assert not commutes_with([3, 1, 2, 0, 4, 5])


def test_a_window_over_a_fresh_cache_repeats_the_full_pass(grid, model):
    @jax.jit
    def error(network):
        tokens = jnp.arange(6)[None]
        with network.exact_products():
            window = passes.cached(network, tokens, tokens, slice(5, None))
            return abs(window - _hidden(network, tokens)[:, 5:]).max()

    assert error(grid) < 1e-5
    assert error(model("modernbert").network) < 1e-5
