"""The optimiser and its learning-rate schedule."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import jax
import optax
from jaxtyping import Array, PyTree
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat

from dlm_jax.models.weights import Weights
from dlm_jax.validation import Probability, Section

_MUON_MATRICES = {"query", "key", "value", "output", "gate", "up", "down"}
_POLICY_MATRICES = {"hidden", "query_key_value", "output", "up", "down"}


class OptimizerConfig(Section):
    learning_rate: NonNegativeFloat
    """The peak rate of AdamW."""
    muon_learning_rate: NonNegativeFloat = 0.0
    """If positive, Muon trains the layers' matrices and AdamW only the rest."""
    weight_decay: NonNegativeFloat = 0.0
    """In a denoiser, it applies only to the layers' matrices."""
    clip_norm: PositiveFloat = 1.0
    warmup_steps: NonNegativeInt = 0
    decay: Literal["cosine", "linear"] = "cosine"
    decay_share: Probability = 1.0
    """The last share of the steps, over which the rate falls to zero."""


def schedule(config: OptimizerConfig, peak: float, steps: int) -> optax.Schedule:
    warmup = min(config.warmup_steps, steps - 1)
    decaying = max(1, round((steps - warmup) * config.decay_share))
    rising = optax.linear_schedule(peak / (warmup + 1), peak, max(warmup, 1))
    falling = optax.cosine_decay_schedule(peak, decaying)
    if config.decay == "linear":
        falling = optax.linear_schedule(peak, 0.0, decaying)
    phases = [rising, optax.constant_schedule(peak), falling]
    return optax.join_schedules(phases, [warmup, steps - decaying])


def make_optimizer(config: OptimizerConfig, steps: int) -> optax.GradientTransformation:
    def for_matrices(weights: Weights, chosen: object, other: object) -> object:
        return {
            group: {name: chosen if name in _MUON_MATRICES else other for name in members}
            for group, members in weights.items()
        }

    if config.muon_learning_rate:
        axes = optax.contrib.MuonDimensionNumbers(reduction_axis=2, output_axis=1)
        update = _muon(config, steps, lambda weights: for_matrices(weights, axes, None))
    else:
        mask = functools.partial(for_matrices, chosen=True, other=False)
        rate = schedule(config, config.learning_rate, steps)
        update = optax.adamw(rate, weight_decay=config.weight_decay, mask=mask)
    return optax.chain(optax.clip_by_global_norm(config.clip_norm), update)


def policy_optimizer(config: OptimizerConfig, steps: int) -> optax.GradientTransformation:
    def axes(path: tuple[Any, ...], weight: Array) -> object:
        is_matrix = weight.ndim == 2 and path[0].key in _POLICY_MATRICES
        return optax.contrib.MuonDimensionNumbers() if is_matrix else None

    if config.muon_learning_rate:
        update = _muon(config, steps, functools.partial(jax.tree.map_with_path, axes))
    else:
        rate = schedule(config, config.learning_rate, steps)
        update = optax.adamw(rate, b2=0.99, weight_decay=config.weight_decay)
    return optax.chain(optax.clip_by_global_norm(config.clip_norm), update)


def _muon(
    config: OptimizerConfig, steps: int, axes: Callable[[PyTree], PyTree]
) -> optax.GradientTransformation:
    """`axes` gives the axes of each matrix that Muon trains, and None for the other weights."""
    return optax.contrib.muon(
        schedule(config, config.muon_learning_rate, steps),
        weight_decay=config.weight_decay,
        adam_learning_rate=schedule(config, config.learning_rate, steps),
        adam_b2=0.99,
        muon_weight_dimension_numbers=axes,
    )
