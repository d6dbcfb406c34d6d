"""Before a kernel is first used on a card, it must agree with the plain path there."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dlm_jax import hosts, sharding
from dlm_jax.errors import notify
from dlm_jax.models.attention import Mask
from dlm_jax.models.cache import Cache
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.devices.base import Device
from dlm_jax.models.quantization import Matrix

_TOLERANCE = 0.05  # Rounding to bfloat16 alone changes an output by about 1% of its size.
_EXPERTS, _TOKENS, _FEW_TOKENS, _KEYS = 4, 80, 32, 160


@functools.cache
def attention_agrees(fused: Device, plain: Device, config: ModelConfig) -> bool:
    """Try a cached call, with grouped heads and a row that has padding."""

    def attend(device: Device) -> Array:
        queries = _random(0, 2, 4, 32, config.head_size)
        keys, values = (_random(seed, 2, 2, _KEYS, config.head_size) for seed in (1, 2))
        visible = jnp.arange(_KEYS) < jnp.array([_KEYS, 37])[:, None, None]
        return device.attend_to_cache(queries, Cache((keys,), (values,)), 0, Mask(visible))

    return _agrees("attention", attend, fused, plain)


@functools.cache
def experts_agree(fused: Device, plain: Device, config: ModelConfig) -> bool:
    """Try the model's widths, with an expert that needs two tiles, an idle one, and padding."""
    second = np.resize([0, 3, _EXPERTS], _TOKENS)
    chosen = np.stack([np.full(_TOKENS, 2), second], axis=1)

    def experts(device: Device) -> Array:
        inward, outward = (config.expert_width, config.width), (config.width, config.expert_width)
        matrices = tuple(
            Matrix(_random(seed, _EXPERTS, *shape) * shape[1] ** -0.5)
            for seed, shape in enumerate([inward, inward, outward])
        )
        tokens = _random(3, _TOKENS, config.width)
        outputs = []
        for count in (_TOKENS, _FEW_TOKENS):
            found = device.experts(tokens[:count], jnp.asarray(chosen[:count]), matrices, count)
            outputs.append(jnp.where(chosen[:count, :, None] < _EXPERTS, found, 0))
        return jnp.concatenate(outputs)

    return _agrees("experts", experts, fused, plain)


def _agrees(what: str, compute: Callable[[Device], Array], fused: Device, plain: Device) -> bool:
    attached = [of for of in fused.mesh.devices.flat if of in jax.local_devices()]
    if not attached:  # These devices are only compiled for.
        return True
    alone = sharding.make_mesh((1, 1), attached[:1])

    def outputs(device: Device) -> np.ndarray:
        own = functools.partial(compute, dataclasses.replace(device, mesh=alone))
        return np.asarray(jax.jit(own, out_shardings=sharding.replicated(alone))(), np.float32)

    expected = outputs(plain)
    try:
        errors = np.linalg.norm(outputs(fused) - expected, axis=-1)
        is_close = (errors <= _TOLERANCE * np.linalg.norm(expected, axis=-1)).all()
        problem = "" if is_close else "gives other values than plain JAX"
    except Exception as error:  # A driver or a compiler that lacks a feature may raise anything.
        problem = f"cannot run ({str(error).partition(chr(10))[0][:200]})"
    # All the hosts must compile the same program.
    if problem := next(filter(None, hosts.gather(problem)), ""):
        notify(f"On this card the kernel for {what} {problem}, so slower plain JAX is used.")
    return not problem


def _random(seed: int, *shape: int) -> Any:
    return jax.random.normal(jax.random.key(seed), shape, jnp.bfloat16)
