"""Slices that a job may be planned for, and devices to compile for with none attached."""

import importlib.util
import math
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from dlm_jax.errors import UserError, require_choice
from dlm_jax.preflight import cards
from dlm_jax.preflight.cards import Card

_TPU_SHAPES = ("1x1", "2x2", "2x4", "4x4", "4x8", "8x8", "8x16", "16x16")
_GPU_SHARE = 0.75  # By default, JAX takes no more of a GPU's memory.
_CHIPS_ON_A_HOST = 8
_COMPILER_ENVIRONMENT = {
    "TPU_SKIP_MDS_QUERY": "1",  # Otherwise libtpu asks the cloud's metadata server what it is on.
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",  # This and the next only silence warnings.
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_LOG_DIR": "disabled",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
}


class Chip(NamedTuple):
    """One chip, as its maker describes it. The rates are peaks, for a second."""

    memory: float
    """In bytes. A TPU's figure is what its compiler lets a program have."""
    flops: float
    float32_flops: float
    """At full precision, for which a TPU makes six passes in bfloat16."""
    memory_bytes: float
    ring_bytes: float
    """Half of the links' total: two of a TPU's four, or one direction of NVLink or PCIe."""
    card: Card | None = None


CHIPS = {
    "v5e": Chip(15.75 * 2**30, 197e12, 197e12 / 6, 819e9, 1600e9 / 16),
    "v6e": Chip(31.24 * 2**30, 918e12, 918e12 / 6, 1640e9, 3584e9 / 16),
    "l4": Chip(24e9, 121e12, 30.3e12, 300e9, 32e9, Card("L4", (8, 9), 58, 2.04, 48)),
    "rtx4090": Chip(24e9, 165e12, 82.6e12, 1008e9, 32e9, Card("RTX 4090", (8, 9), 128, 2.52, 72)),
    "a100_40gb": Chip(40e9, 312e12, 19.5e12, 1555e9, 300e9, Card("A100", (8, 0), 108, 1.41, 40)),
    "a100": Chip(80e9, 312e12, 19.5e12, 2039e9, 300e9, Card("A100", (8, 0), 108, 1.41, 40)),
    "h100": Chip(80e9, 989e12, 67e12, 3350e9, 450e9, Card("H100", (9, 0), 132, 1.98, 50)),
    "h200": Chip(141e9, 989e12, 67e12, 4800e9, 450e9, Card("H200", (9, 0), 132, 1.98, 50)),
}


class Topology(NamedTuple):
    chip: str
    shape: str

    @classmethod
    def parse(cls, text: str) -> "Topology":
        """Read CHIP:SHAPE, or one of Google's accelerator types, which count the chips."""
        spelt = re.sub(r"a100[-_]?40g?b?(?=[:-])", "a100_40gb", text.strip().lower())
        found = re.fullmatch(r"(\w+)[:-]([1-9]\d*(?:x[1-9]\d*)*)", spelt)
        if not found:
            raise UserError(
                f"A topology is CHIP:SHAPE or CHIP-COUNT, such as v5e:4x4, v5e-16 or h100:8; "
                f"not {text!r}."
            )
        topology = cls(found[1].replace("v5litepod", "v5e"), found[2])
        require_choice("chip", topology.chip, CHIPS)
        if not topology.is_tpu:
            return topology
        shapes = {str(cls(topology.chip, shape).chips): shape for shape in _TPU_SHAPES}
        known = shapes if topology.shape.isdecimal() else _TPU_SHAPES
        require_choice(f"{topology.chip} slice", topology.shape, known)
        return topology._replace(shape=shapes.get(topology.shape, topology.shape))

    def __str__(self) -> str:
        return f"{self.chip}:{self.shape}"

    @property
    def is_tpu(self) -> bool:
        return self.rates.card is None

    @property
    def chips(self) -> int:
        return math.prod(map(int, self.shape.split("x")))

    @property
    def has_several_hosts(self) -> bool:
        return self.chips > _CHIPS_ON_A_HOST

    @property
    def memory(self) -> float:
        """The bytes that a program may use on each chip."""
        return self.rates.memory * self.share_of_memory

    @property
    def share_of_memory(self) -> float:
        """For GPUs this follows JAX's own variables, as they are set where the plan is made."""
        names = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")
        if self.is_tpu or not (name := next(filter(os.environ.get, names), None)):
            return 1.0 if self.is_tpu else _GPU_SHARE
        if not re.fullmatch(r"0?\.\d*[1-9]\d*|1(\.0*)?", share := os.environ[name].strip()):
            raise UserError(f"{name} is {share!r}. Set it to a share of the memory, such as 0.9.")
        return float(share)

    @property
    def rates(self) -> Chip:
        return CHIPS[self.chip]

    def meshes(self) -> list[tuple[int, int]]:
        """List the meshes that use every chip. A GPU's fast links end at its own host."""
        widths = range(1, (self.chips if self.is_tpu else _CHIPS_ON_A_HOST) + 1)
        return [(self.chips // width, width) for width in widths if self.chips % width == 0]

    @property
    def has_compiler(self) -> bool:
        if not self.is_tpu:
            return cards.has_compiler()
        return importlib.util.find_spec("libtpu") is not None

    def devices(self) -> Sequence[Any]:
        """Return devices that a program can be compiled for, but not run on."""
        if card := self.rates.card:
            return card.devices(self.chips, self.rates.memory, self.rates.memory_bytes)
        for name, value in _COMPILER_ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        from jax.experimental import topologies

        described = self._replace(shape="2x2") if self.chips == 1 else self
        devices: Sequence[Any] = topologies.get_topology_desc(str(described), "tpu").devices
        return devices[: self.chips]
