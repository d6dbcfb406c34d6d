"""RoPE scaling lets a model read longer texts, by slowing some of its frequencies."""

import dataclasses
import math

import numpy as np
from jaxtyping import Float

from dlm_jax.checkpoints.families.settings import Settings
from dlm_jax.errors import UserError
from dlm_jax.models.config import ModelConfig

KINDS = ("default", "linear", "yarn", "llama3")

Pairs = Float[np.ndarray, " pairs"]


def with_rope_scaling(config: ModelConfig, settings: Settings) -> ModelConfig:
    section = "rope_scaling" if settings.get("rope_scaling") else "rope_parameters"
    rope = Settings(settings.rope_section(section))
    if (kind := rope.get("rope_type", rope.get("type", "default"))) == "default":
        return config
    rope = Settings(rope.values, f"config.json's {kind} {section}")
    key = "original_max_position_embeddings"
    trained = settings.size(key, rope.size(key, config.max_length))
    is_implied = kind == "yarn" and rope.get("factor", 0) is None
    if (factor := config.max_length / trained if is_implied else rope.number("factor")) <= 0:
        raise UserError(f"The factor in config.json's {section} must be above 0.")

    size, theta = config.head_size - config.unrotated, config.rope_theta or 1.0
    # This is how often each pair of features turns over the length that the model was trained at.
    turns = trained * theta ** (-np.arange(0, size, 2) / size) / (2 * math.pi)
    kept, gain = np.zeros_like(turns), 1.0
    if kind == "llama3":
        slow, fast = rope.number("low_freq_factor"), rope.number("high_freq_factor")
        kept = np.interp(turns, [slow, fast], [0, 1])
    elif kind == "yarn":
        kept, gain = _kept_by_yarn(rope, turns, theta), _gain_of_yarn(rope, factor)
    longest = config.max_length if kind == "llama3" else max(config.max_length, factor * trained)
    slowdown = tuple((1 / (kept + (1 - kept) / factor)).tolist())
    return dataclasses.replace(
        config, rope_slowdown=slowdown, rope_gain=gain, max_length=int(longest)
    )


def _kept_by_yarn(rope: Settings, turns: Pairs, theta: float) -> Pairs:
    """Fast pairs keep their frequency and slow ones do not (Peng et al. 2023, arXiv 2309.00071)."""
    limits = [
        rope.number(key) if rope.get(key) else usual
        for key, usual in (("beta_fast", 32), ("beta_slow", 1))
    ]
    first, last = len(turns) * np.log(turns[0] / np.array(limits)) / math.log(theta)
    if rope.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * len(turns) - 1)
    slowed = (np.arange(len(turns)) - first) / (last - first or 1e-3)
    return np.asarray(1 - np.clip(slowed, 0, 1))


def _gain_of_yarn(rope: Settings, factor: float) -> float:
    if rope.get("attention_factor") is not None:
        return rope.number("attention_factor")
    growth = 0.1 * math.log(max(factor, 1))
    if rope.get("mscale") and rope.get("mscale_all_dim"):
        return (1 + growth * rope.number("mscale")) / (1 + growth * rope.number("mscale_all_dim"))
    return 1 + growth
