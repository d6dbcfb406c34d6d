"""dlm-jax on a workload, through `generate`; and the rates that bound any implementation."""

import functools
import math
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

import dlm_jax
from dlm_jax import FixedSteps, Model, Sampler, generate, sharding
from dlm_jax.checkpoints.model import describe
from dlm_jax.models import devices
from dlm_jax.models.network import Network, weight_specs
from dlm_jax.models.quantization import SCALE, is_quantized, quantized
from dlm_jax.models.weights import Weights
from tools.benchmark.workloads import Decoded, Work, pool


def device() -> tuple[str, str]:
    """The platform, and a description for people."""
    first = jax.devices()[0]
    is_cpu = first.platform == "cpu"
    return first.platform, f"{os.cpu_count()} CPU cores" if is_cpu else first.device_kind


def random_model(work: Work, on: Any = None) -> Model:
    mesh = sharding.make_mesh((1, 1), [on or jax.devices()[0]])
    values = jax.device_put(pool(), sharding.replicated(mesh))
    weights: Weights = {"shared": {}, "layers": {}}
    specs = weight_specs(work.config)
    for name, layer, *how in work.tensors():
        group = "shared" if layer is None else "layers"
        parts = {name: _cut(values, work.float_dtype, *how)}
        if work.dtype == "int8" and is_quantized(name, specs[group][name]):
            parts[name], parts[name + SCALE] = jax.jit(quantized)(parts[name])
        for key, part in parts.items():
            weights[group][key] = part if layer is None else (*weights[group].get(key, ()), part)
    network = Network(weights, work.config, devices.choose(mesh, work.config, work.float_dtype))
    return Model(work.shape, network, describe("sudoku_small").tokenizer).arranged()


def sampler_of(work: Work, steps: int) -> Sampler:
    settings: dict[str, Any] = {"length": work.response, "block_length": work.block}
    settings |= {} if work.cache == "exact" else {"cache": work.cache}
    settings |= {"refresh_every": work.refresh_every, "drafts": work.drafts}
    return Sampler(_policy_rule(work) if work.policy else FixedSteps(steps), **settings)


class Ours:
    def __init__(self, work: Work) -> None:
        self.work, self.model = work, random_model(work)

    def decode(self, steps: int) -> Int[np.ndarray, "batch response"]:
        return self.decode_in_detail(steps).tokens

    def decode_in_detail(self, steps: int) -> Decoded:
        work = self.work
        sampler = sampler_of(work, steps)
        results = generate(self.model, work.prompts(), sampler, batch_size=work.batch)
        return Decoded(
            tokens=np.array([result.tokens[work.prompt :] for result in results]),
            calls=np.array([result.commit_step[work.prompt :] for result in results]),
        )

    def matmul_rate(self, size: int) -> float:
        """The best of XLA's two layouts and NumPy, at a square shape and at the model's own."""
        work, network, rates = self.work, self.model.network, []
        own = work.prompt + work.response, work.config.width, work.config.mlp_width
        for rows, inner, columns in (size,) * 3, own:
            # Random values: a GPU multiplies constant ones faster than real weights.
            left, right, flipped = (
                jax.random.normal(jax.random.key(0), shape, work.float_dtype)
                for shape in ((rows, inner), (inner, columns), (columns, inner))
            )
            ways: list[Any] = [(jnp.matmul, left, right), (jnp.inner, left, flipped)]
            if jax.default_backend() == "cpu":
                ways.append((np.matmul, *(np.asarray(of, np.float32) for of in (left, right))))
            with network.exact_products():
                rates += [2 * rows * inner * columns / _seconds(*way) for way in ways]
            time.sleep(0.2)  # NumPy's threads spin for a while, and would slow whatever follows.
        return max(rates)

    def bandwidth(self, size_in_bytes: int) -> float:
        return size_in_bytes / _seconds(jnp.sum, jnp.ones(size_in_bytes // 4))

    def peak_device_bytes(self) -> int | None:
        peak: int | None = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
        return peak


@functools.partial(jax.jit, static_argnums=(1, 2))
def _cut(
    values: Array, dtype: str, shape: tuple[int, ...], roll: int, scale: float, shift: float
) -> Array:
    piece, size = (jnp.roll(values, roll) * scale + shift).astype(dtype), math.prod(shape)
    return jnp.tile(piece, -(-size // len(piece)))[:size].reshape(shape)


@functools.cache
def _policy_rule(work: Work) -> Any:
    """Each paper's own network. The contraction policy also reads the hidden states."""
    from dlm_jax.policies import network
    from dlm_jax.policies.design import Design
    from dlm_jax.policies.policy import Policy

    is_rl = work.policy == "rl_policy"
    design = Design() if is_rl else Design(hidden_width=work.config.width, scope="block")
    policy = Policy(network.initialise(design, 0), design, work.policy)
    return (dlm_jax.RLPolicy(policy) if is_rl else dlm_jax.Contraction(policy)).slowest()


def _seconds(function: Callable[..., Any], *arguments: Any) -> float:
    seconds = []
    for _ in range(6):
        start = time.perf_counter()
        jax.block_until_ready(function(*arguments))
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])
