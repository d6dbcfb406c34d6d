"""Does a device compute what a CPU does, and do its kernels agree with plain attention?"""

import dataclasses

import jax
import jax.numpy as jnp

from tests.support import devices, passes
from tools.benchmark.ours import random_model
from tools.benchmark.workloads import BLOCK, Work


def attention_errors(device_for=None):
    """The kernel's relative error against plain attention, in a full call and in a cached one."""
    work = Work("tiny-wide", "bfloat16", "dual", 4, 6 * BLOCK, BLOCK, BLOCK, 1)
    model = random_model(work)
    device = device_for(model.network.mesh) if device_for else model.network.device
    assert device.fuses_attention
    fused, plain = (
        _full_and_cached(devices.on(of, model).network, work.prompts())
        for of in (device, dataclasses.replace(device, fuses_attention=False))
    )
    pairs = zip(fused, plain, strict=True)
    return [float(jnp.linalg.norm(own - other) / jnp.linalg.norm(other)) for own, other in pairs]


@jax.jit
def _full_and_cached(network, tokens):
    """The last block's hidden states, in rows with different amounts of padding."""
    live = jnp.arange(tokens.shape[1]) >= 37 * jnp.arange(len(tokens))[:, None]
    full = network.forward(network.embed(tokens), passes.unmasked(live))[0][:, -BLOCK:]
    cached = passes.cached(network, tokens, tokens, slice(-BLOCK, None), live)
    return [of.astype(jnp.float32) for of in (full, cached)]
