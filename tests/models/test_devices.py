"""Each kind of device computes the same, and one object says how."""

import dataclasses
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dlm_jax
from dlm_jax.models import attention, devices
from dlm_jax.models.devices import Cpu, Device, Gpu, Tpu, gpu
from dlm_jax.preflight.verify import TOLERANCES
from dlm_jax.sharding import make_mesh
from tests.oracle.stock import GOLDEN, TOKENS
from tests.support import correctness
from tests.support.devices import WITH_KERNELS, on

RNG = np.random.default_rng(0)
MATRICES = tuple(RNG.normal(size=of).astype("f4") for of in [(6, 5, 4), (6, 5, 4), (6, 4, 5)])
ROWS = RNG.normal(size=(70, 4)).astype("f4")
CHOICES = {
    # A token's experts differ. 6 is no expert's number, as for padding.
    "spread": np.stack([RNG.permutation(8)[:2].clip(max=6) for _ in range(70)]),
    "all to two": np.tile([4, 1], (70, 1)),
}


def every_expert(rows, matrices, chosen):
    gate, up, down = matrices
    inner = jax.nn.silu(jnp.einsum("rw,efw->ref", rows, gate)) * jnp.einsum("rw,efw->ref", rows, up)
    return jnp.einsum("ref,ewf,rce->rcw", inner, down, jax.nn.one_hot(chosen, len(gate)))


@pytest.mark.parametrize(("kind", "capacity"), [(Cpu, 0), (Tpu, 0), (Gpu, 16), (Gpu, 128)])
def test_each_grouped_product_drops_no_token_and_has_the_dense_gradient(
    kind, capacity, monkeypatch
):
    monkeypatch.setattr(gpu, "_CAPACITY", capacity)

    def grouped(rows, matrices, chosen):
        outputs = kind(make_mesh((1, 1))).experts(rows, chosen, matrices, 23)
        return jnp.where(chosen[..., None] < 6, outputs, 0)

    def value_and_gradient(function):
        gradient = jax.grad(lambda *given: jnp.sin(function(*given)).sum(), (0, 1))
        return jax.jit(lambda *given: (function(*given), gradient(*given)))

    with jax.default_matmul_precision("highest"):
        ours, dense = map(value_and_gradient, (grouped, every_expert))
        for chosen in CHOICES.values():
            pairs = (jax.tree.leaves(of(ROWS, MATRICES, chosen)) for of in (ours, dense))
            for found, expected in zip(*pairs, strict=True):
                np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max())


@pytest.mark.parametrize("shape", [(160, 144), (2, 160, 144)])
def test_a_cpus_product_with_few_rows_takes_the_weight_first(shape):
    inputs, weight = RNG.normal(size=(2, 3, 144)).astype("f4"), RNG.normal(size=shape).astype("f4")
    linear = jax.jit(Cpu(make_mesh((1, 1))).linear)

    assert "optimization_barrier" in linear.lower(inputs, weight).as_text()
    expected = np.tensordot(inputs, weight, (2, weight.ndim - 1))
    with jax.default_matmul_precision("highest"):
        np.testing.assert_allclose(linear(inputs, weight), expected, atol=1e-4)


def test_the_fused_kernel_is_reached_from_the_network(model):
    fused = on(WITH_KERNELS["gpu"](make_mesh((1, 1))), model("dream"))

    assert "shard_map" in str(jax.make_jaxpr(lambda: fused.logits(TOKENS))())
    np.testing.assert_allclose(fused.logits(TOKENS)[0, ::3], np.load(GOLDEN)["dream"], atol=3e-4)


@pytest.mark.parametrize("kind", WITH_KERNELS)
def test_fused_attention_matches_plain_with_padding_and_grouped_heads(kind):
    queries, keys, values = (RNG.normal(size=(2, of, 37, 128)).astype("f4") for of in (4, 2, 2))
    live = np.arange(37) >= np.array([[0], [11]])
    given = queries, keys, values, attention.Mask(live[:, None])

    fused = jax.jit(WITH_KERNELS[kind](make_mesh((2, 2))).attend)(*given)
    assert abs((np.asarray(fused) - attention.attend(*given)).swapaxes(1, 2)[live]).max() < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("kind", WITH_KERNELS)
def test_each_kernel_agrees_with_plain_attention_in_full_and_cached_calls(kind):
    assert max(correctness.attention_errors(WITH_KERNELS[kind])) < TOLERANCES["bfloat16"]


@pytest.mark.parametrize(
    ("family", "settings"),
    [("dream", {"cache": "dual"}), pytest.param("llada2", {}, marks=pytest.mark.slow)],
)
def test_a_gpus_code_decodes_as_a_cpus_does(model, family, settings):
    sampler = dlm_jax.Sampler(dlm_jax.Threshold(0.5), length=8, block_length=4, **settings)
    prompts = [list(range(5, 5 + length)) for length in (3, 9, 17, 30, 6)]
    as_gpu = on(WITH_KERNELS["gpu"](make_mesh((1, 1))), model(family))

    found = dlm_jax.generate(as_gpu, prompts, sampler, batch_size=4)
    assert found == dlm_jax.generate(model(family), prompts, sampler, batch_size=4)


@pytest.mark.parametrize(
    ("platform", "capability", "dtype", "kind", "fuses"),
    [
        ("cpu", "", "bfloat16", Cpu, False),
        ("tpu", "", "bfloat16", Tpu, True),
        ("gpu", "9.0", "bfloat16", Gpu, True),
        ("gpu", "9.0", "float32", Gpu, False),
        ("gpu", "7.5", "bfloat16", Gpu, False),
        ("gpu", "gfx942", "bfloat16", Gpu, False),
        ("metal", "", "bfloat16", Device, False),
    ],
)
def test_the_device_follows_the_mesh(model, monkeypatch, platform, capability, dtype, kind, fuses):
    device = types.SimpleNamespace(platform=platform, compute_capability=capability)
    mesh = types.SimpleNamespace(devices=np.array([device]))
    config = dataclasses.replace(model("llada").config, head_size=128)

    chosen = devices.choose(mesh, config, dtype)
    assert (type(chosen), chosen.fuses_attention) == (kind, fuses)
    monkeypatch.setenv("DLM_JAX_ATTENTION", "plain")
    assert not devices.choose(mesh, config, dtype).fuses_attention
