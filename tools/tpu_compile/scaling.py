"""How long jobs would take, on paper, at the chips' published peak rates."""

import math

from dlm_jax.models.network import flops_per_token
from dlm_jax.preflight.programs import ChipSizes
from tools.tpu_compile import cases
from tools.tpu_compile.cases import BLOCK, PROMPT, RESPONSE, Outcome

GSM8K_PROBLEMS = 1319
# The RL paper's run: an epoch of 15,000 prompts of up to 200 tokens, 16 a batch, 8 rollouts each.
_POLICY_BATCHES, _POLICY_ROLLOUTS, _POLICY_PROMPT = 15_000 // 16, 16 * 8, 200
_ASSUMED_CALLS_A_ROLLOUT = 64


def gsm8k_seconds(outcome: Outcome, cached: bool) -> float:
    """A table's row, at one token a call."""
    each_shard = math.ceil(GSM8K_PROBLEMS / outcome.case.mesh[0])
    waves = math.ceil(each_shard / outcome.case.rows)
    seats, blocks = each_shard / waves, RESPONSE // BLOCK
    if not cached:
        return waves * RESPONSE * _call_seconds(outcome, PROMPT, seats, cached=False)
    refreshes = each_shard * blocks * _call_seconds(outcome, PROMPT, 1, cached=False)
    return refreshes + waves * (RESPONSE - blocks) * _call_seconds(outcome, PROMPT, seats, True)


def policy_seconds(outcome: Outcome) -> float:
    """Uncached rollouts. The update never calls the denoiser, so it is left out."""
    rows = math.ceil(_POLICY_ROLLOUTS / outcome.case.mesh[0])
    call = _call_seconds(outcome, _POLICY_PROMPT, rows, cached=False)
    return _POLICY_BATCHES * _ASSUMED_CALLS_A_ROLLOUT * call


def _call_seconds(outcome: Outcome, prompt: int, rows: float, cached: bool) -> float:
    """Products or memory reads, whichever take longer; then the collectives, not overlapped."""
    case = outcome.case
    rates, width = case.topology.rates, case.mesh[1]
    program = cases.decoding(case.model, prompt)
    chip, length = ChipSizes(program.config, program.dtype, width), program.layout.length
    read = chip.weights("layers") + chip.vocab * program.config.width
    read = read * chip.size + cached * rows * chip.cache(length)
    flops = (BLOCK if cached else length) * flops_per_token(program.config, length)
    flops += 2 * BLOCK * program.config.vocab_size * program.config.width
    busy = max(rows * flops / width / rates.flops, read / rates.memory_bytes)

    call = "step" if cached else "refresh"
    sent: float = sum(each.size * each.repeats for each in outcome.collectives if each.call == call)
    sent *= rows / case.rows if cached else rows * length / (PROMPT + RESPONSE)
    return busy + 2 * (width - 1) / width * sent / rates.ring_bytes
