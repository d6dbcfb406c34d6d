"""Each kind of device computes the same, and one object says how."""

import dataclasses
import types
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dlm_jax
from dlm_jax import sharding
from dlm_jax.models import attention, devices
from dlm_jax.models.devices import Cpu, Device, Gpu, Tpu, gpu, hopper, kernel_checks
from dlm_jax.models.quantization import Matrix
from dlm_jax.preflight.verify import TOLERANCES
from tests.oracle.stock import GOLDEN, TOKENS
from tests.support import correctness
from tests.support.devices import WITH_KERNELS, GpuOnCpu, on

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
        outputs = kind(sharding.make_mesh((1, 1))).experts(
            rows, chosen, tuple(map(Matrix, matrices)), 23
        )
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
    linear = jax.jit(Cpu(sharding.make_mesh((1, 1))).linear)

    assert "optimization_barrier" in linear.lower(inputs, Matrix(weight)).as_text()
    expected = np.tensordot(inputs, weight, (2, weight.ndim - 1))
    with jax.default_matmul_precision("highest"):
        np.testing.assert_allclose(linear(inputs, Matrix(weight)), expected, atol=1e-4)


def test_the_fused_kernel_is_reached_from_the_network(model):
    fused = on(WITH_KERNELS["gpu"](sharding.make_mesh((1, 1))), model("dream"))

    assert "shard_map" in str(jax.make_jaxpr(lambda: fused.logits(TOKENS))())
    np.testing.assert_allclose(fused.logits(TOKENS)[0, ::3], np.load(GOLDEN)["dream"], atol=3e-4)


@pytest.mark.parametrize("kind", WITH_KERNELS)
def test_fused_attention_matches_plain_with_padding_and_grouped_heads(kind):
    queries, keys, values = (RNG.normal(size=(2, of, 37, 128)).astype("f4") for of in (4, 2, 2))
    live = np.arange(37) >= np.array([[0], [11]])
    given = queries, keys, values, attention.Mask(live[:, None])

    fused = jax.jit(WITH_KERNELS[kind](sharding.make_mesh((2, 2))).attend)(*given)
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
    prompts = [list(range(5, 5 + length)) for length in (3, 9, 17, 30, 6, 7, 8, 11, 12)]
    as_gpu = on(WITH_KERNELS["gpu"](sharding.make_mesh((1, 1))), model(family))

    def decoded(model):
        engine = dlm_jax.Engine(model, 8, expects_more=False)
        for prompt in prompts:
            engine.submit(prompt, sampler)
        return dict(pair for step in engine.drain() for pair in step), engine.usage.calls

    (found, calls), (expected, calls_one_by_one) = decoded(as_gpu), decoded(model(family))
    assert found == expected
    assert calls < calls_one_by_one or family == "llada2"  # Two rows share a refresh.


def mesh_of(platform, capability):
    """A mesh of a device that is not attached."""
    device = types.SimpleNamespace(platform=platform, compute_capability=capability)
    return mock.Mock(devices=np.array([device]))


@pytest.mark.parametrize(("capability", "fuses"), [("9.0a", True), ("8.9", False), ("10.0", False)])
def test_only_hopper_gets_the_kernel_for_experts(model, capability, fuses):
    chosen = devices.choose(mesh_of("gpu", capability), model("llada2").config, "bfloat16")
    assert chosen.fuses_experts == fuses


class Hopper(GpuOnCpu):
    capability = 9.0


class IgnoresPadding(Hopper):
    def cudnn(self, queries, keys, values, counts):
        return super().cudnn(queries, keys, values, jnp.full_like(counts, keys.shape[2]))


class CannotRun(Hopper):
    def cudnn(self, *arrays):
        raise RuntimeError("no cuDNN")


@pytest.mark.parametrize(
    ("kind", "notice"), [(Hopper, ""), (IgnoresPadding, "other values"), (CannotRun, "no cuDNN")]
)
def test_a_kernel_gives_way_unless_it_agrees_at_first_use(model, capsys, kind, notice):
    device = kind(sharding.make_mesh((1, 1))).with_kernels(model("llada").config, True)

    assert device.fuses_attention == (not notice)
    printed = capsys.readouterr().err
    assert notice in printed and ("plain JAX is used" in printed) == bool(notice)


def plain_grouped_product(rows, owners, matrices, combine=lambda product: product):
    """The Hopper kernel's contract. What it leaves undefined is NaN here."""
    tiles = jnp.resize(rows, (len(owners), 64, rows.shape[1]))
    own = (of.at[owners].get(mode="fill").astype("f4") for of in matrices)
    products = combine(*(jnp.einsum("tri,toi->tro", tiles, of) for of in own))
    return products.reshape(-1, products.shape[-1]).astype(rows.dtype)


def wrong_grouped_product(rows, owners, *rest):
    return plain_grouped_product(rows, jnp.roll(owners, 1), *rest)


@pytest.mark.parametrize("product", [plain_grouped_product, wrong_grouped_product])
def test_the_kernel_for_experts_is_checked_at_first_use(model, monkeypatch, product):
    monkeypatch.setattr(hopper, "grouped_product", product)
    kernel_checks.experts_agree.cache_clear()
    config = dataclasses.replace(model("llada2").config, width=128, expert_width=256)

    device = Hopper(sharding.make_mesh((1, 1))).with_kernels(config, False)
    assert device.fuses_experts == (product is plain_grouped_product)


@pytest.mark.parametrize("tokens", [5, 70])
def test_experts_by_tiles_have_the_dense_values_and_gradient(monkeypatch, tokens):
    monkeypatch.setattr(hopper, "grouped_product", plain_grouped_product)
    matrices = tuple(RNG.normal(size=(6, 128, 128)).astype("f4") / 11 for _ in range(3))
    rows, chosen = RNG.normal(size=(tokens, 128)).astype("f4"), CHOICES["spread"][:tokens]
    device = Gpu(sharding.make_mesh((1, 1)), fuses_experts=True)

    def tiled(rows, matrices, chosen):
        return device.experts(rows, chosen, tuple(map(Matrix, matrices)), 0)

    def with_gradient(function):
        gradient = jax.grad(lambda rows: function(rows, matrices, chosen).sum())
        return jax.jit(lambda: (function(rows, matrices, chosen), gradient(rows)))()

    with jax.default_matmul_precision("highest"):
        for found, expected in zip(*map(with_gradient, (tiled, every_expert)), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("tiles", [1, 3])
def test_the_hopper_kernel_keeps_its_contract_in_pallas_interpreter(tiles, monkeypatch):
    from jax._src.pallas.mosaic_gpu.interpret.params import force_gpu_interpret_mode

    rows = jnp.asarray(RNG.normal(size=(64 * tiles, 320)), "bfloat16")
    blocks = RNG.normal(size=(2, 2, 4, 64, 5, 64)) / 18
    if jax.__version__.startswith("0.10."):
        # This version's interpreter cannot transpose an operand, so the blocks are made symmetric.
        def untransposed(total, left, right, real=hopper.plgpu.wgmma):
            real(total, left, dataclasses.replace(right, transforms=right.transforms[:-1]))

        monkeypatch.setattr(hopper, "_OUTPUTS", 64)
        monkeypatch.setattr(hopper.plgpu, "wgmma", untransposed)
        blocks = blocks + blocks.swapaxes(3, 5)
    matrices = list(jnp.asarray(blocks.reshape(2, 2, 256, 320), "bfloat16"))
    given = rows, jnp.array([1, 2, 0]), matrices, lambda gate, up: jax.nn.silu(gate) * up

    with force_gpu_interpret_mode():
        found = np.asarray(hopper.grouped_product(*given), "f4")

    expected = np.asarray(plain_grouped_product(*given), "f4")
    is_owned = np.repeat([True, False, True], 64)
    np.testing.assert_allclose(found[is_owned], expected[is_owned], atol=0.02, rtol=0.01)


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
    mesh = mesh_of(platform, capability)
    config = dataclasses.replace(model("llada").config, head_size=128)

    chosen = devices.choose(mesh, config, dtype)
    assert (type(chosen), chosen.fuses_attention) == (kind, fuses)
    monkeypatch.setenv("DLM_JAX_ATTENTION", "plain")
    assert not devices.choose(mesh, config, dtype).fuses_attention
