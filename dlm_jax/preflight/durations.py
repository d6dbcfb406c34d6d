"""How long a workload would take at the chips' published peak rates, worked out on paper."""

import math

import jax.numpy as jnp

from dlm_jax.models.config import ModelConfig
from dlm_jax.preflight.programs import Aligning, ChipSizes, Decoding
from dlm_jax.preflight.topology import Chip
from dlm_jax.preflight.workloads import Workload


def seconds(work: Workload, chip: Chip, mesh: tuple[int, int], rows: int) -> float:
    """`rows` is for each data shard. Compiling, loading and grading are left out."""
    program, (data, width) = work.program, mesh
    together = work.at_once or max(1, work.total)
    each_shard = math.ceil(together / data)
    passes = math.ceil(each_shard / rows)
    rounds, seats = work.total / together * passes, each_shard / passes
    if isinstance(program, Decoding):
        return rounds * _decode_seconds(work, program, chip, width, seats)
    # The backward pass costs two forward ones, and rematerialising one more.
    forwards = 3 + program.training.rematerialize
    if isinstance(program, Aligning):
        forwards *= program.training.alignment.calls
    else:
        forwards *= program.passes
    sizes = program.length, program.length, program.length
    call = _call_seconds(program.config, program.training.dtype, chip, width, seats, *sizes)
    return rounds * forwards * call


def _decode_seconds(
    work: Workload, program: Decoding, chip: Chip, width: int, rows: float
) -> float:
    """The time from the first call of one batch to its last."""
    sampler, layout, config = program.sampler, program.layout, program.config
    decoder = program.job.decoder
    if program.dtype == "float32":
        chip = chip._replace(flops=chip.float32_flops)
    length = work.mean_prompt + layout.length - layout.response_start
    texts = rows * (2 if sampler.guidance else 1) * (1 + decoder.needs.branches)

    def call(queries: float) -> float:
        sizes = queries, length, layout.block_length
        return _call_seconds(config, program.dtype, chip, width, texts, *sizes, program.quantize)

    if not decoder.cache.stores:
        return work.calls * call(length)
    is_exact = sampler.block_causal or config.causal
    blocks = math.ceil(layout.span / layout.block_length)
    refreshes = 1 if is_exact else math.ceil(blocks / sampler.refresh_every)
    window = layout.block_length
    if sampler.cache == "prefix" and not is_exact:  # It reaches to the response's end.
        window += (layout.span - window) // 2
    return refreshes * call(length) + max(0, work.calls - refreshes) * call(window)


def _call_seconds(
    config: ModelConfig,
    dtype: str,
    chip: Chip,
    width: int,
    rows: float,
    queries: float,
    keys: float,
    predicted: float,
    quantize: str = "",
) -> float:
    """Products or memory reads, whichever take longer, and then each layer's two sums."""
    part = ChipSizes(config, dtype, width)
    head, layers = part.vocab * config.width, part.weights("layers")
    unused = 3 * config.width * config.expert_width * (config.experts - config.experts_per_token)
    active = layers - unused * (config.layers - config.dense_layers) / width
    attention = 2 * config.layers * part.heads * config.head_size * keys
    flops = 2 * rows * (queries * (active + attention) + predicted * head)
    read = (layers + head) * (1 if quantize else part.size)
    read += (queries < keys) * rows * part.cache(math.ceil(keys))
    summed = 2 * config.layers * rows * queries * config.width * jnp.dtype(dtype).itemsize
    sending: float = 2 * (width - 1) / width * summed / chip.ring_bytes
    return max(flops / chip.flops, read / chip.memory_bytes) + sending
