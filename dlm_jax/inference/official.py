"""The official samplers, under their scripts' own argument names, assembled from our parts."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from dlm_jax.decoding.rule import Rule
from dlm_jax.errors import UserError, require_choice, require_flag, require_integer, require_number
from dlm_jax.inference.sampler import Sampler
from dlm_jax.methods.block_diffusion import (
    PlannedCounts,
    QuotaThreshold,
    SubBlockThreshold,
    TokenEditing,
)
from dlm_jax.methods.entropy_bound import EntropyBound
from dlm_jax.methods.ordering import scores
from dlm_jax.methods.ordering.schedules import DreamSchedule, FixedCount, FixedSteps, Vanilla
from dlm_jax.methods.ordering.scores import Score
from dlm_jax.methods.threshold import Factor, Threshold

_DLLM_NAMES = {"max_new_tokens": "gen_length", "block_size": "block_length"}
_SYNONYMS = {
    "dream": {"max_new_tokens": "gen_length"},
    "fastdllm_v2": _DLLM_NAMES,
    "dllm_mdlm": _DLLM_NAMES,
    "dllm_bd3lm": _DLLM_NAMES,
}
_TOKEN_SETTINGS = ("temperature", "top_p", "top_k")
_REMASKING = {"low_confidence": scores.confidence, "random": scores.random_order}
_DREAM_SCORES = {
    "maskgit_plus": scores.confidence,
    "topk_margin": scores.margin,
    "entropy": scores.negative_entropy,
}


def official(name: str, **settings: Any) -> Sampler:
    """An official sampler, with a paper's settings pasted in.

    The names are `llada`, `dream`, `fastdllm_llada`, `fastdllm_v2`, `llada2`, `llada21`, `sdar`,
    `dllm_mdlm` and `dllm_bd3lm`. docs/samplers.md lists their arguments, and where we differ.
    """
    require_choice("official sampler", name, _SAMPLERS)
    build = _SAMPLERS[name]
    for theirs, ours in _SYNONYMS.get(name, {}).items():
        if theirs in settings and ours not in settings:
            settings[ours] = settings.pop(theirs)
    tokens = {key: settings.pop(key) for key in _TOKEN_SETTINGS if key in settings}
    own = [key for key in inspect.signature(build).parameters if key != "tokens"]
    for key in settings:
        require_choice(f"{name} argument", key, [*own, *_TOKEN_SETTINGS])
    if tokens.get("top_k") == 0:  # How transformers spells "off".
        del tokens["top_k"]
    return build(tokens, **settings)


def _llada(
    tokens: dict[str, Any],
    gen_length: int = 128,
    steps: int = 128,
    block_length: int | None = None,
    remasking: str = "low_confidence",
    cfg_scale: float = 0.0,
    logits_eos_inf: bool = False,
    confidence_eos_eot_inf: bool = False,
) -> Sampler:
    block_length, blocks = _blocks(gen_length, block_length)
    return Sampler(
        FixedSteps(_steps_per_block(steps, blocks), _remasking(remasking)),
        length=gen_length,
        block_length=block_length,
        guidance=cfg_scale,
        suppress_eos=logits_eos_inf,
        defer_end=confidence_eos_eot_inf,
        **tokens,
    )


def _fastdllm_llada(
    tokens: dict[str, Any],
    gen_length: int = 128,
    steps: int = 128,
    block_length: int | None = None,
    remasking: str = "low_confidence",
    cache: str | None = "none",
    threshold: float | None = None,
    factor: float | None = None,
) -> Sampler:
    block_length, blocks = _blocks(gen_length, block_length)
    score = _remasking(remasking)
    rule: Rule
    if factor is not None:
        rule = Factor(factor, score)
    elif threshold is not None:
        rule = Threshold(require_number("threshold", threshold, most=1.0), score)
    elif (calls := _steps_per_block(steps, blocks)) > gen_length // blocks > 0:
        rule = FixedCount(1, score)  # Unlike LLaDA, it leaves a block as soon as that is full.
    else:
        rule = FixedSteps(calls, score)
    settings: dict[str, Any] = tokens | {"cache": "none" if cache is None else cache}
    return Sampler(rule, length=gen_length, block_length=block_length, **settings)


def _dream(
    tokens: dict[str, Any],
    gen_length: int = 128,
    steps: int = 512,
    alg: str = "origin",
    alg_temp: float | None = None,
    eps: float = 1e-3,
) -> Sampler:
    require_choice("alg", alg, ["origin", *_DREAM_SCORES])
    require_integer("gen_length", gen_length, least=0)
    noise = require_number("alg_temp", 0 if alg_temp is None else alg_temp)
    rule: Rule
    if alg == "origin":
        rule = Vanilla(steps, eps)
    else:
        score = _DREAM_SCORES[alg]
        rule = DreamSchedule(steps, scores.Noisy(score, noise) if noise else score, eps)
    return Sampler(rule, length=gen_length, tempered_scores=True, **tokens)


def _llada2(
    tokens: dict[str, Any],
    gen_length: int = 2048,
    block_length: int = 32,
    steps: int = 32,
    threshold: float = 0.95,
    minimal_topk: int = 1,
    eos_early_stop: bool = False,
) -> Sampler:
    most = require_integer("gen_length", gen_length, 0) // require_integer(
        "minimal_topk", minimal_topk, 1
    )
    rule = QuotaThreshold(threshold, min(require_integer("steps", steps, least=1), max(most, 1)))
    when = "end_committed" if require_flag("eos_early_stop", eos_early_stop) else "block_ends"
    return _as_llada2(rule, gen_length, block_length, tokens, stop_at_end=True, stop_when=when)


def _llada21(
    tokens: dict[str, Any],
    gen_length: int = 2048,
    block_length: int = 32,
    steps: int = 32,  # The official code takes this and `minimal_topk`, and uses neither.
    minimal_topk: int = 1,
    threshold: float = 0.95,
    editing_threshold: float = 0.9,
    max_post_steps: int = 16,
    num_to_transfer: int = 1,
    eos_early_stop: bool = False,
) -> Sampler:
    rule = TokenEditing(threshold, editing_threshold, max_post_steps, num_to_transfer)
    stops = require_flag("eos_early_stop", eos_early_stop)
    return _as_llada2(
        rule, gen_length, block_length, tokens, stop_at_end=stops, stop_when="block_ends"
    )


def _as_llada2(rule: Rule, length: int, block: int, tokens: dict[str, Any], **loop: Any) -> Sampler:
    """Greedy decoding ignores the filters. When sampling, the confidence is taken after them."""
    settings: dict[str, Any] = tokens | loop | {"tempered_scores": bool(tokens.get("temperature"))}
    return Sampler(
        rule,
        length=length,
        block_length=block,
        block_causal="from_prompt",
        stop_tokens="eos",
        **settings,
    )


def _sdar(
    tokens: dict[str, Any],
    gen_length: int = 128,
    block_length: int = 4,
    denoising_steps: int | None = None,
    remasking_strategy: str = "low_confidence_dynamic",
    confidence_threshold: float = 0.85,
    eb_threshold: float = 0.35,
    stopping_criteria_idx: Sequence[int] | None = None,
) -> Sampler:
    if denoising_steps is not None:
        require_integer("denoising_steps", denoising_steps, least=1)
    level = require_number("confidence_threshold", confidence_threshold, most=1.0)
    rules: dict[str, Rule] = {
        "low_confidence_dynamic": QuotaThreshold(level, denoising_steps),
        "low_confidence_static": QuotaThreshold(1.0, denoising_steps),
        "sequential": QuotaThreshold(1.0, denoising_steps, scores.left_to_right),
        "entropy_bounded": EntropyBound(eb_threshold),
    }
    require_choice("remasking_strategy", remasking_strategy, rules)
    settings: dict[str, Any] = tokens | {
        "tempered_scores": "unfiltered",
        "block_causal": "from_prompt",
    }
    if stopping_criteria_idx:
        settings |= {
            "stop_at_end": True,
            "stop_when": "block_ends",
            "stop_tokens": stopping_criteria_idx,
        }
    return Sampler(
        rules[remasking_strategy], length=gen_length, block_length=block_length, **settings
    )


def _fastdllm_v2(
    tokens: dict[str, Any],
    gen_length: int = 2048,
    block_length: int = 32,
    small_block_size: int = 8,
    threshold: float = 0.9,
    use_block_cache: bool = False,
) -> Sampler:
    size = require_integer("small_block_size", small_block_size, least=1)
    if require_integer("block_length", block_length, least=1) % size:
        raise UserError(f"small_block_size {size} must divide block_length {block_length}.")
    rule = SubBlockThreshold(threshold, size, greedy_first=bool(tokens.get("temperature")))
    stops = {"stop_at_end": True, "stop_when": "block_ends"}
    cache = require_flag("use_block_cache", use_block_cache)
    return _as_llada2(rule, gen_length, block_length, tokens, block_cache=cache, **stops)


def _dllm(
    tokens: dict[str, Any],
    gen_length: int = 128,
    steps: int = 128,
    block_length: int = 128,
    remasking: str = "low_confidence",
    cfg_scale: float = 0.0,
) -> Sampler:
    length = require_integer("gen_length", gen_length, least=0)
    blocks = max(1, -(-length // require_integer("block_length", block_length, least=1)))
    calls = -(-require_integer("steps", steps, least=1) // blocks)
    rule = PlannedCounts.rounded(block_length, calls, _remasking(remasking))
    return Sampler(rule, length=length, block_length=block_length, guidance=cfg_scale, **tokens)


@functools.wraps(_dllm)
def _dllm_bd3lm(tokens: dict[str, Any], **settings: Any) -> Sampler:
    tokens |= {"stop_at_end": True, "stop_when": "block_ends", "stop_tokens": "eos"}
    settings.setdefault("block_length", 32)
    return _dllm(tokens | {"block_causal": "from_response"}, **settings)


def _remasking(name: str) -> Score:
    require_choice("remasking", name, _REMASKING)
    return _REMASKING[name]


def _blocks(gen_length: int, block_length: int | None) -> tuple[int | None, int]:
    """Our block length, and the number of blocks. A lone block takes in the prompt's blanks too."""
    require_integer("gen_length", gen_length, least=0)
    if block_length is None or gen_length in (0, block_length):
        return None, 1
    if gen_length % require_integer("block_length", block_length, least=1):
        raise UserError(f"block_length {block_length} must divide gen_length {gen_length}.")
    return block_length, gen_length // block_length


def _steps_per_block(steps: int, blocks: int) -> int:
    if require_integer("steps", steps, least=1) % blocks:
        raise UserError(f"steps {steps} must be a multiple of the number of blocks, {blocks}.")
    return steps // blocks


_SAMPLERS: dict[str, Callable[..., Sampler]] = {
    "llada": _llada,
    "dream": _dream,
    "fastdllm_llada": _fastdllm_llada,
    "fastdllm_v2": _fastdllm_v2,
    "llada2": _llada2,
    "llada21": _llada21,
    "sdar": _sdar,
    "dllm_mdlm": _dllm,
    "dllm_bd3lm": _dllm_bd3lm,
}
