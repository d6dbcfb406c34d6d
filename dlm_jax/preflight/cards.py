"""Describes an NVIDIA card to XLA's GPU compiler, which then runs without one."""

import importlib.metadata
from collections.abc import Sequence
from typing import Any, NamedTuple

# Autotuning times kernels on a card. Without it, tilings may differ from those on a real one.
COMPILER_OPTIONS = {"xla_gpu_autotune_level": 0}


class Card(NamedTuple):
    """The figures are from NVIDIA's data sheets and CUDA's table of compute capabilities."""

    name: str
    capability: tuple[int, int]
    multiprocessors: int
    gigahertz: float
    cache_megabytes: int

    def devices(self, count: int, memory: float, bandwidth: float) -> Sequence[Any]:
        from jax.experimental import topologies

        major, minor = self.capability
        shared_kilobytes = {(8, 0): 164, (8, 9): 100, (9, 0): 228}[self.capability]
        extension = "ACCELERATED_FEATURES" if major == 9 else "NONE"
        cudnn = {"major": 9, "minor": 12}
        limits = {
            "threads_per_warp": 32,
            "threads_per_block_limit": 1024,
            "threads_per_core_limit": 1536 if minor else 2048,
            "registers_per_block_limit": 2**16,
            "registers_per_core_limit": 2**16,
            "shared_memory_per_block": 48 * 1024,
            "shared_memory_per_block_optin": (shared_kilobytes - 1) * 1024,
            "shared_memory_per_core": shared_kilobytes * 1024,
        }
        for axis, threads, blocks in zip("xyz", (1024, 1024, 64), _MOST_BLOCKS, strict=True):
            limits |= {f"thread_dim_limit_{axis}": threads, f"block_dim_limit_{axis}": blocks}
        device = {
            "name": f'"{self.name}"',
            "cuda_compute_capability": {
                "major": major,
                "minor": minor,
                "feature_extension": extension,
            },
            "core_count": self.multiprocessors,
            "fpus_per_core": 64 if self.capability == (8, 0) else 128,
            "clock_rate_ghz": self.gigahertz,
            "device_memory_size": int(memory),
            "memory_bandwidth": int(bandwidth),
            "l2_cache_size": self.cache_megabytes * 2**20,
            "driver_version": '"13.0.0"',
            "runtime_version": '"13.0.0"',
            "dnn_version": '"{major}.{minor}.0"'.format(**cudnn),
        }
        target = {
            "platform_name": '"CUDA"',
            "device_description_str": device["name"],
            "dnn_version_info": cudnn,
            "gpu_device_info": device | limits,
        }
        described = topologies.get_topology_desc(
            platform="cuda", target_config=_as_protobuf_text(target), topology=f"1x1x{count}"
        )
        return list(described.devices)


_MOST_BLOCKS = 2**31 - 1, 2**16 - 1, 2**16 - 1


def has_compiler() -> bool:
    plugins = importlib.metadata.entry_points(group="jax_plugins")
    return any("cuda" in plugin.name for plugin in plugins)


def _as_protobuf_text(fields: dict[str, Any]) -> str:
    return " ".join(
        f"{name} {{ {_as_protobuf_text(value)} }}"
        if isinstance(value, dict)
        else f"{name}: {value}"
        for name, value in fields.items()
    )
