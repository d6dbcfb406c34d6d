"""A real card computes what a CPU does, and its kernels agree with plain JAX."""

import dataclasses

import jax
import numpy as np
import pytest

import dlm_jax
from dlm_jax import sharding
from dlm_jax.models import devices
from dlm_jax.preflight.verify import TOLERANCES
from tests.oracle.stock import FAMILIES, GOLDEN, TOKENS
from tests.support import correctness
from tests.support.devices import on
from tools.benchmark.ours import random_model, sampler_of
from tools.benchmark.workloads import BLOCK, SHAPES, Work

pytestmark = pytest.mark.gpu


@pytest.fixture
def card():
    return devices.Gpu(sharding.make_mesh((1, 1)))


@pytest.mark.parametrize("family", FAMILIES)
def test_float32_logits_are_those_of_stock_transformers(model, family):
    np.testing.assert_allclose(
        model(family).logits(TOKENS)[0, ::3], np.load(GOLDEN)[family], atol=3e-4
    )


@pytest.mark.parametrize(
    ("shape", "cache"), [("tiny", "none"), ("tiny", "dual"), ("tiny-experts", "exact")]
)
def test_float32_tokens_are_a_cpus(shape, cache):
    work = Work(shape, "float32", cache, 8, 2 * BLOCK, 2 * BLOCK, BLOCK, 8)
    models = random_model(work), random_model(work, jax.devices("cpu")[0])
    sampler = sampler_of(work, work.steps)

    found, expected = (dlm_jax.generate(of, work.prompts(), sampler) for of in models)
    assert [of.tokens for of in found] == [of.tokens for of in expected]


def test_cudnn_agrees_with_plain_attention_in_full_and_cached_calls(card):
    if card.capability < 8:
        pytest.skip("cuDNN's attention needs Ampere or a later card")
    assert max(correctness.attention_errors()) < TOLERANCES["bfloat16"]


def test_the_kernel_for_experts_passes_its_check_at_real_widths(card):
    if int(card.capability) != 9:
        pytest.skip("the kernel needs a Hopper card")
    assert card.with_kernels(SHAPES["llada2-mini"], attention=False).fuses_experts


@pytest.mark.parametrize("length", [BLOCK, 8 * BLOCK])
def test_a_model_with_that_kernel_agrees_with_plain_experts(card, length):
    if int(card.capability) != 9:
        pytest.skip("the kernel needs a Hopper card")
    work = Work("small-experts", "bfloat16", "exact", 1, length, BLOCK, BLOCK, 1)
    fused = random_model(work)
    assert fused.network.device.fuses_experts
    plain = on(dataclasses.replace(fused.network.device, fuses_experts=False), fused)

    found, expected = (np.asarray(of.logits(work.prompts())) for of in (fused, plain))
    errors = np.linalg.norm(found - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    assert np.median(errors) < 0.1  # Rounding sends a few tokens to other experts.


@pytest.mark.parametrize("family", ["dream", "llada2"])
def test_int8_logits_are_a_cpus(checkpoint, family):
    meshes = (sharding.make_mesh((1, 1), jax.devices(of)[:1]) for of in ("gpu", "cpu"))
    models = (dlm_jax.load(checkpoint(family), "float32", of, quantize="int8") for of in meshes)
    np.testing.assert_allclose(*(of.logits(TOKENS) for of in models), atol=1e-2)
