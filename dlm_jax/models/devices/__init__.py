"""All that depends on the kind of device. A network holds one of these objects, chosen at load."""

import os

import jax.numpy as jnp
from jax.sharding import Mesh
from jax.typing import DTypeLike

from dlm_jax.errors import require_choice
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.devices.base import Device as Device
from dlm_jax.models.devices.cpu import Cpu
from dlm_jax.models.devices.gpu import Gpu
from dlm_jax.models.devices.tpu import Tpu

_BY_PLATFORM: dict[str, type[Device]] = {"cpu": Cpu, "gpu": Gpu, "tpu": Tpu}


def choose(mesh: Mesh, config: ModelConfig, dtype: DTypeLike) -> Device:
    """This is chosen in Python, because a kernel raises while tracing wherever it is absent."""
    wish = os.environ.get("DLM_JAX_ATTENTION", "auto")
    require_choice("DLM_JAX_ATTENTION", wish, ("auto", "plain"))
    device = _BY_PLATFORM.get(mesh.devices.flat[0].platform, Device)(mesh)
    if jnp.dtype(dtype) != jnp.bfloat16:
        return device
    return device.with_kernels(config, attention=wish == "auto")
