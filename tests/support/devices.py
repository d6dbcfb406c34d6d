"""Accelerators' own code, run on a CPU."""

import dataclasses

import jax.numpy as jnp

from dlm_jax.models import attention
from dlm_jax.models.devices import Gpu, Tpu


class GpuOnCpu(Gpu):
    def cudnn(self, queries, keys, values, counts):
        """cuDNN's contract, in plain JAX."""
        visible = jnp.arange(keys.shape[2]) < counts[:, None, None]
        return attention.attend(queries, keys, values, attention.Mask(visible))


WITH_KERNELS = {
    "gpu": lambda mesh: GpuOnCpu(mesh, fuses_attention=True),
    "tpu": lambda mesh: Tpu(mesh, fuses_attention=True, interprets=True),
}


def on(device, model):
    """The same model, computed as that device would."""
    return dataclasses.replace(model, network=dataclasses.replace(model.network, device=device))
