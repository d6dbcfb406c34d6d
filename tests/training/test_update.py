"""The optimiser step on a mesh."""

import functools

import jax
import numpy as np
import optax
import pytest

from dlm_jax import sharding
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.devices import Device
from dlm_jax.models.network import Network
from dlm_jax.training import update
from dlm_jax.training.denoiser import objective as denoising
from dlm_jax.training.optimizer import OptimizerConfig, make_optimizer
from tests.support.trainings import config_of

SIZES = {"width": 16, "layers": 2, "heads": 6, "kv_heads": 2, "head_size": 4, "mlp_width": 32}
DREAM_LIKE = ModelConfig(
    **SIZES, vocab_size=8, max_length=6, rope_theta=9.0, qkv_bias=True, shifted=True, mask_id=0
)
RNG = np.random.RandomState(0)
BATCH = denoising.Sequences(RNG.randint(1, 8, (7, 6)), RNG.rand(7, 6) < 0.5)


@functools.cache
def gradient(shape, microbatch=0, dtype="float32", rematerialize=False):
    mesh, plan = sharding.make_mesh(shape), config_of(microbatch_size=microbatch)
    network, descent = Network.random(DREAM_LIKE, Device(mesh), jax.random.key(0)), optax.sgd(1.0)
    before = jax.device_get(network.weights)
    losses = functools.partial(
        denoising.losses, network, config_of(dtype=dtype, rematerialize=rematerialize)
    )
    step = update.compile_update(
        losses, descent, update.state_shapes(network.weights, descent, mesh)
    )
    state = update.State(jax.tree.map(jax.numpy.copy, network.weights), descent.init(before))
    after = jax.device_get(step(state, update.into_passes(BATCH, plan, mesh))[0].parameters)
    pairs = zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=True)
    return np.concatenate([(old - new).ravel() for old, new in pairs])


@pytest.mark.parametrize("way", [((8, 1),), ((2, 4), 3, "float32", True)])
def test_the_gradient_depends_on_neither_mesh_nor_filler_nor_passes(way):
    np.testing.assert_allclose(gradient(*way), gradient((1, 1)), atol=1e-5)


def test_bfloat16_gives_nearly_the_same_gradient():
    error = np.linalg.norm(gradient((1, 1), 0, "bfloat16") - gradient((1, 1)))
    assert 0 < error < 0.05 * np.linalg.norm(gradient((1, 1)))


@pytest.mark.parametrize("muon", [0.0, 0.01])
def test_each_device_holds_an_eighth_of_every_matrix_and_of_its_moments(muon):
    mesh = sharding.make_mesh((2, 4))
    weights = Network.random(DREAM_LIKE, Device(mesh), jax.random.key(0)).weights
    optimizer = make_optimizer(OptimizerConfig(learning_rate=0.1, muon_learning_rate=muon), 10)
    state = update.state_shapes(weights, optimizer, mesh)

    matrices = [leaf for leaf in jax.tree.leaves(state) if leaf.ndim == 3 or leaf.shape == (8, 16)]
    assert len(matrices) == (2 * 7 + 3 * 2 if muon else 3 * 9)
    assert {leaf.size / np.prod(leaf.sharding.shard_shape(leaf.shape)) for leaf in matrices} == {8}
