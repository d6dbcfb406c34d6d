"""What the compiled loop holds and does not hold."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dlm_jax import Sampler, Threshold, generate, sharding
from dlm_jax.decoding import loop
from dlm_jax.decoding.canvas import layout_for, new_row
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.network import Network, weight_specs


def abstract(sampler, prompt_length, batch, dtype="float32", kernel=None, mesh=(1, 1), **sizes):
    """The arguments of the loop, with shapes in place of weights."""
    shape = {"width": 64, "layers": 2, "heads": 2, "kv_heads": 2, "head_size": 32, "mlp_width": 64}
    shape |= {"vocab_size": 256} | sizes
    config = ModelConfig(**shape, max_length=4096, rope_theta=1e4, mask_id=0)
    weights = {
        group: {
            name: jax.ShapeDtypeStruct((config.layers,) * (group == "layers") + spec.shape, dtype)
            for name, spec in specs.items()
        }
        for group, specs in weight_specs(config).items()
    }
    network = Network(weights, config, sharding.make_mesh(mesh), kernel)
    layout = layout_for(prompt_length, False, sampler.length, sampler.block_length, 4096)
    row = new_row([1] * prompt_length, 0, np.zeros(2, np.uint32), layout)
    canvas = jax.tree.map(lambda field: np.stack([field] * batch), row)
    return network, loop.method_of(sampler), canvas, layout


@pytest.mark.parametrize("cache", ["none", "dual"])
def test_a_sweep_compiles_once(model, cache):
    compiled = []

    def count(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            compiled.append(details)

    def calls(level, temperature, prompts):
        sampler = Sampler(Threshold(level), length=6, temperature=temperature, cache=cache)
        return generate(model("llada"), prompts, sampler, batch_size=2)[0].nfe

    jax.monitoring.register_event_duration_secs_listener(count)
    try:
        strict = calls(0.99, 0, ["a", "bc"])
        first = len(compiled)
        assert calls(0.2, 0, ["a"] * 7) < strict
        calls(0.5, 0.7, ["a longer prompt", "b"])
    finally:
        jax.monitoring.unregister_event_duration_listener(count)

    assert first > 0
    assert len(compiled) == first


def test_logits_exist_only_for_the_active_block():
    sampler = Sampler(Threshold(), length=256, block_length=32, temperature=1.0)
    program = loop.advance.lower(*abstract(sampler, 1024, 8, vocab_size=126_464)).as_text()
    shapes = set(re.findall(r"tensor<([\dx]+)x126464x", program))

    assert "8x32" in shapes
    assert max(np.prod([int(size) for size in shape.split("x")]) for shape in shapes) == 8 * 32


@pytest.mark.parametrize("window", [8, 32])
def test_the_cache_is_never_copied(window):
    sampler = Sampler(Threshold(), length=32, block_length=8, cache="dual")
    arguments = abstract(sampler, 512, 2, layers=32)
    _, cache = loop.refresh.eval_shape(*arguments)
    size = 2 * 4 * np.prod(cache.keys.shape)

    advance = loop.advance.lower(*arguments, cache, window).compile().memory_analysis()
    assert advance.temp_size_in_bytes + advance.output_size_in_bytes < size / 4


def test_refreshing_holds_one_cache():
    sampler = Sampler(Threshold(), length=32, block_length=8, cache="dual")
    refresh = loop.refresh.lower(*abstract(sampler, 96, 2, layers=64)).compile().memory_analysis()
    assert refresh.temp_size_in_bytes < refresh.output_size_in_bytes / 4


def test_rows_of_a_data_parallel_step_stay_on_their_devices():
    sampler = Sampler(Threshold(), length=8, block_length=4, temperature=1.0, guidance=1.0)
    network, method, canvas, layout = abstract(sampler, 8, 8, mesh=(8, 1))
    canvas = jax.device_put(canvas, sharding.by_rows(network.mesh))
    program = loop.advance.lower(network, method, canvas, layout).compile().as_text()

    assert "all-reduce" in program  # The count of unfinished rows.
    assert not re.search("all-gather|all-to-all|collective-permute", program)


def test_the_loop_lowers_for_a_tpu_with_splash_attention():
    sampler = Sampler(Threshold(), length=32, block_length=8)
    arguments = abstract(sampler, 40, 2, jnp.bfloat16, "splash", head_size=128, heads=4)
    exported = loop.advance.trace(*arguments).lower(lowering_platforms=("tpu",))
    assert "tpu_custom_call" in exported.as_text()


def test_a_bfloat16_model_keeps_a_bfloat16_cache():
    sampler = dataclasses.replace(Sampler(Threshold(), length=8), cache="prefix")
    _, cache = loop.refresh.eval_shape(*abstract(sampler, 8, 1, jnp.bfloat16))
    assert cache.keys.dtype == cache.values.dtype == jnp.bfloat16
