"""What the compiled loop holds and does not hold."""

import functools
import re

import jax
import numpy as np
import pytest
from jax._src.cudnn import fused_attention_stablehlo as cudnn

from dlm_jax import Sampler, Threshold, generate, sharding
from dlm_jax.decoding import batch as batches
from dlm_jax.decoding import predict
from dlm_jax.inference.request import Request
from dlm_jax.models import arrangement
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.devices import Cpu, Device, Gpu, Tpu
from dlm_jax.models.network import Network
from dlm_jax.preflight.programs import Decoding
from tests.support import programs
from tools.benchmark.workloads import SHAPES


def traced(sampler, prompt, batch, dtype="float32", device=Cpu, mesh=(1, 1), stacked=None, **sizes):
    shape = {"width": 64, "layers": 2, "heads": 2, "kv_heads": 2, "head_size": 32, "mlp_width": 64}
    shape |= {"vocab_size": 256, "max_length": 4096, "rope_theta": 1e4, "mask_id": 0} | sizes
    stored = Network.abstract(ModelConfig(**shape), device(sharding.make_mesh(mesh)), dtype)
    job = Decoding(stored.config, dtype, sampler, Request(0, [1] * prompt)).job
    network, layout = arrangement.abstract(stored, stacked), job.layout()
    return batches.trace(network, job.decoder, layout, job.row(layout), batch)[0]


@pytest.mark.parametrize("cache", ["none", "dual"])
def test_a_sweep_compiles_once(model, cache):
    def calls(level, temperature, prompts):
        sampler = Sampler(Threshold(level), length=6, temperature=temperature, cache=cache)
        return generate(model("llada"), prompts, sampler, batch_size=2)[0].nfe

    with programs.compilations() as compiled:
        strict = calls(0.99, 0, ["a", "bc"])
        first = len(compiled)
        assert calls(0.2, 0, ["a"] * 7) < strict
        calls(1, 0.7, ["a longer prompt", "b"])

    assert first > 0
    assert len(compiled) == first


@pytest.mark.parametrize(("block", "most"), [(32, 8 * 32), (None, predict.MOST_LOGITS // 126_464)])
def test_logits_exist_only_for_the_active_block_or_a_slice_of_it(block, most):
    sampler = Sampler(Threshold(), length=512, block_length=block, temperature=1.0)
    program = traced(sampler, 1024, 8, vocab_size=126_464).lower().as_text()
    shapes = set(re.findall(r"tensor<([\dx]+)x126464x", program))

    assert most / 2 < max(np.prod(list(map(int, shape.split("x")))) for shape in shapes) <= most


def test_the_last_layer_runs_its_queries_and_mlp_on_the_block_alone():
    sampler = Sampler(Threshold(), length=32, block_length=8)
    sizes = {"layers": 3, "mlp_width": 72, "heads": 5, "kv_heads": 1}
    program = traced(sampler, 96, 1, stacked=False, **sizes).lower().as_text()
    products = re.findall(r"dot_general.*-> tensor<(\d+x\d+)xf32>", program)

    assert (products.count("128x72"), products.count("8x72")) == (4, 2)
    assert (products.count("128x160"), products.count("8x160")) == (2, 1)


def test_fused_projections_make_four_products_a_layer():
    sampler = Sampler(Threshold(), length=32)

    def products(fused):
        program = (
            traced(sampler, 8, 1, device=Device if fused else Cpu, stacked=False).lower().as_text()
        )
        return program.count("dot_general")

    assert products(fused=False) - products(fused=True) == 2 * (7 - 4)


@pytest.mark.parametrize("cache", ["dual", "prefix"])
def test_neither_weights_nor_cache_are_copied_at_the_benchmarks_width(cache):
    sampler = Sampler(Threshold(), length=64, block_length=32, cache=cache)
    sizes = vars(SHAPES["small"]) | {"layers": 2}
    compiled = traced(sampler, 352, 3, **sizes).lower().compile()
    made = programs.arrays_made(compiled.as_text())
    weights = {(512, 512), (1536, 512), (512, 1536), (4096, 512)}
    stored = {(3, 4, 448, 128), (3, 4, 128, 448)}

    assert not [name for name, shape in made if shape in weights]
    written = [name for name, shape in made if shape in stored]
    assert len(written) == 4 and all("dynamic-update-slice" in name for name in written)
    reused = 4 * np.prod(max(stored)) + 3  # The cache, and a tag for each row.
    assert compiled.memory_analysis().alias_size_in_bytes == 4 * reused


def test_a_lone_rows_cache_is_not_transposed_at_every_call():
    sampler = Sampler(Threshold(), length=32, block_length=32, cache="dual")
    compiled = traced(sampler, 384, 1, **vars(SHAPES["small"]) | {"layers": 1}).lower().compile()
    in_steps = [line for line in compiled.as_text().splitlines() if "/step/" in line]

    assert any("dot_general" in line for line in in_steps)
    assert not [line for line in in_steps if re.search(r"4,416,128\]\S* (copy|transpose)\(", line)]


def test_the_exact_cache_is_appended_to_in_place():
    sizes = vars(SHAPES["small-blocks"]) | {"layers": 2}
    compiled = traced(Sampler(Threshold(), length=64), 352, 3, **sizes).lower().compile()
    made = programs.arrays_made(compiled.as_text())

    written = [name for name, shape in made if shape in {(3, 4, 480, 128), (3, 4, 128, 480)}]
    assert written and all(re.search("dynamic-update-slice|scatter", name) for name in written)


def test_a_stacked_cache_is_updated_in_place():
    sampler = Sampler(Threshold(), length=32, block_length=8, cache="dual")
    memory = traced(sampler, 96, 16, layers=32).lower().compile().memory_analysis()
    assert memory.temp_size_in_bytes < memory.alias_size_in_bytes / 4


@pytest.mark.parametrize("cache", ["none", "dual"])
def test_rows_of_a_data_parallel_step_stay_on_their_devices(cache):
    settings = {"temperature": 1.0, "guidance": 1.0, "cache": cache}
    sampler = Sampler(Threshold(), length=8, block_length=4, **settings)
    program = traced(sampler, 8, 16, mesh=(8, 1)).lower().compile().as_text()

    assert "all-reduce" in program  # Whether any row is unfinished.
    assert not re.search("all-gather|all-to-all|collective-permute", program)


@pytest.mark.parametrize("shape", ["llada-8b", "dream-7b", "sdar-8b", "llada2-mini"])
@pytest.mark.parametrize(
    ("platform", "kind", "call"),
    [("tpu", Tpu, "tpu_custom_call"), ("cuda", Gpu, "fmha")],
)
def test_the_real_shapes_lower_for_accelerators(monkeypatch, shape, platform, kind, call):
    # As on an H100. JAX asks the driver for these while it traces.
    monkeypatch.setattr(cudnn, "check_cudnn_version", lambda: 91_000)
    monkeypatch.setattr(cudnn, "check_compute_capability", lambda least: True)
    monkeypatch.setattr(cudnn, "is_cuda_compute_capability_equal", lambda to: to == "9.0")
    sampler = Sampler(Threshold(), length=256, block_length=32, cache="dual")
    device, sizes = functools.partial(kind, fuses_attention=True), vars(SHAPES[shape])
    program = traced(sampler, 512, 8, "bfloat16", device, **sizes | {"layers": 3})
    text = program.lower(lowering_platforms=(platform,)).as_text()

    assert call in text.lower()
    assert ("ragged_dot" in text) == (shape == "llada2-mini" and platform == "tpu")
    assert "callback" not in text
    assert {like.dtype.name for like in jax.tree.leaves(program.out_info[0].store.cache)} == {
        "bfloat16"
    }
