"""The programs that are compiled for a GPU, and what each may not do."""

import dataclasses
import math
from typing import NamedTuple

from dlm_jax import Sampler, Threshold, sharding
from dlm_jax.inference.request import Request
from dlm_jax.models.network import weight_specs
from dlm_jax.models.quantization import Quantize
from dlm_jax.preflight.plan import compile_if_it_fits, peak_memory
from dlm_jax.preflight.programs import Aligning, Decoding, Program, Training
from dlm_jax.preflight.topology import Topology
from dlm_jax.training.denoiser.fine_tuning import FineTuningConfig
from dlm_jax.training.flow_alignment.config import AlignmentConfig
from tools.benchmark.workloads import BLOCK, SHAPES
from tools.gpu_compile import reading
from tools.tpu_compile.reading import collectives

PROMPT, RESPONSE, LAYERS, RANK = 512, 256, 3, 16
MOST_KERNELS_PER_LAYER = 14
_SMALL = 2**16  # Bytes. A collective of this size costs only its latency.


class Case(NamedTuple):
    kind: str
    model: str
    card: str
    mesh: tuple[int, int]
    rows: int
    """On each data shard."""
    quantize: Quantize = ""

    def __str__(self) -> str:
        sizes = "x".join(map(str, self.mesh)), str(self.rows)
        return "_".join(filter(None, (self.kind, self.model, self.card, *sizes, self.quantize)))

    def program(self) -> Program:
        config = dataclasses.replace(SHAPES[self.model], layers=LAYERS)
        if self.kind == "decode":
            sampler = Sampler(Threshold(), length=RESPONSE, block_length=BLOCK)
            if not config.block_length:
                sampler = dataclasses.replace(sampler, cache="dual")
            return Decoding(config, "bfloat16", sampler, Request(0, [1] * PROMPT), self.quantize)
        keys = {"model": self.model, "steps": 10, "batch_size": self.rows * self.mesh[0]}
        keys |= {"dtype": "bfloat16", "rematerialize": True, "optimizer": {"learning_rate": 1e-4}}
        if self.kind == "lora":
            keys |= {"train": "fine_tune", "data": "unread", "lora": {"rank": RANK}}
            return Training(config, FineTuningConfig.parse(keys), PROMPT + RESPONSE)
        keys |= {"train": "flow_alignment", "task": "gsm8k", "alignment": {"rank": RANK}}
        keys |= {"settings": {"length": RESPONSE, "block_length": BLOCK}}
        return Aligning(config, AlignmentConfig.parse(keys), PROMPT + RESPONSE)


CASES = (
    Case("decode", "llada2-mini", "h100", (1, 1), 1),
    Case("align", "llada-8b", "h100", (4, 2), 1),
    Case("lora", "llada-8b", "h100", (8, 1), 1),
    Case("decode", "llada2-mini", "rtx4090", (1, 1), 1, "int8"),
    Case("decode", "llada-8b", "h100", (1, 1), 1),
    Case("decode", "dream-7b", "h100", (8, 1), 16),
    Case("decode", "llada-8b", "h100", (2, 4), 2, "int8"),
)
FURTHER_CASES = (
    Case("decode", "llada2-mini", "h100", (2, 4), 2),
    Case("decode", "llada2-mini", "h100", (1, 1), 16),
    Case("decode", "llada-8b", "h100", (1, 1), 16),
    Case("decode", "llada-8b", "h100", (1, 1), 1, "int8"),
    Case("decode", "sdar-8b", "l4", (1, 1), 1, "int8"),
    Case("decode", "llada-8b", "a100_40gb", (1, 1), 2),
    Case("lora", "llada-8b", "h100", (1, 1), 1),
    Case("lora", "llada2-mini", "h100", (2, 4), 1),
    Case("align", "llada-8b", "h100", (8, 1), 1),
)


def compile_case(case: Case) -> tuple[float, str]:
    """Return the bytes that the program needs on each card, and its text."""
    devices = Topology(case.card, str(math.prod(case.mesh))).devices()
    compiled = compile_if_it_fits(case.program(), sharding.make_mesh(case.mesh, devices), case.rows)
    assert compiled is not None
    return peak_memory(compiled), compiled.as_text() or ""


def faults(case: Case, program: str) -> list[str]:
    return [*_copies(case, program), *_traffic(case, program), *_launches(case, program)]


def _copies(case: Case, program: str) -> list[str]:
    launched = [kernel for body in reading.kernels(program) for kernel in body]
    if case.kind != "decode":
        return _copies_in_training(case, launched)
    weights = reading.arguments(program, "weights")
    cache = reading.arguments(program, "cache", least=0)
    found = [] if weights and cache else ["the weights and the cache were not recognised"]
    for kernel in (of for of in launched if not of.writes_in_place):
        if any(reading.is_like(own, shape) for own in kernel.shapes for shape in weights):
            found.append(f"{kernel.name} copies a weight: {kernel.shapes}")
        # A refresh of a batch's only row computes new keys that have the cache's shape.
        is_new = case.rows == 1 and "/refresh/" in kernel.source
        if not is_new and cache.intersection(kernel.shapes):
            found.append(f"{kernel.name} copies the cache: {kernel.shapes}")
    return found


def _copies_in_training(case: Case, launched: list[reading.Kernel]) -> list[str]:
    """A layer at a time is taken out of its stack and gathered. Nothing more may be made."""
    config, (data, width) = SHAPES[case.model], case.mesh
    sizes = [math.prod(of.shape) for of in weight_specs(config)["layers"].values()]
    stacks = {LAYERS * size // ways for size in sizes for ways in (width, data * width)}
    sides = config.width, config.mlp_width
    matrices = [(config.width, side // width) for side in sides]

    def is_copy(shape: reading.Shape) -> bool:
        is_stack = LAYERS in shape and math.prod(shape) in stacks and math.prod(shape) > 2**21
        return is_stack or any(reading.is_joined(shape, matrix, RANK) for matrix in matrices)

    return [
        f"{of.name} copies a weight: {of.shapes}" for of in launched if any(map(is_copy, of.shapes))
    ]


def _traffic(case: Case, program: str) -> list[str]:
    """Tensor parallelism sums activations. Training also gathers weights and sums gradients."""
    config = SHAPES[case.model]
    largest = {"all-reduce": math.inf if case.mesh[1] > 1 else 0}
    if case.kind != "decode":
        tokens = case.rows * (PROMPT + RESPONSE) * (2 if config.block_length else 1)
        gradient = LAYERS * RANK * 20 * config.width  # The adapter has fewer values than this.
        summed = 4 * max(gradient, 3 * tokens * config.width)
        largest = {"all-reduce": summed, "reduce-scatter": summed}
        largest["all-gather"] = 2 * 2 * config.vocab_size * config.width
    return [
        f"{of.kind} of {of.size / 1e6:.1f} MB"
        for of in collectives(program)
        if of.size > max(_SMALL, largest.get(of.kind, 0))
    ]


def _launches(case: Case, program: str) -> list[str]:
    if (case.kind, case.model, case.mesh, case.rows) != ("decode", "llada-8b", (1, 1), 1):
        return []
    count = reading.kernels_per_layer(program)
    return [] if 0 < count <= MOST_KERNELS_PER_LAYER else [f"a layer launches {count} kernels"]
