"""The optimiser and its learning-rate schedule."""

import dataclasses

import optax

from dlm_jax.errors import require_choice, require_integer, require_number
from dlm_jax.models.weights import Weights

_MUON_MATRICES = {"query", "key", "value", "output", "gate", "up", "down"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimizerConfig:
    learning_rate: float
    """Of AdamW."""
    muon_learning_rate: float = 0.0
    """If positive, Muon trains the layers' matrices and AdamW only the rest."""
    weight_decay: float = 0.0
    """On the layers' matrices."""
    clip_norm: float = 1.0
    warmup_steps: int = 0
    decay: str = "cosine"
    decay_share: float = 1.0
    """The final share of the steps, over which the rate falls to zero."""

    def __post_init__(self) -> None:
        for name in ("learning_rate", "muon_learning_rate", "weight_decay"):
            require_number(f"optimizer.{name}", getattr(self, name))
        require_number("optimizer.clip_norm", self.clip_norm, least=1e-6)
        require_integer("optimizer.warmup_steps", self.warmup_steps, least=0)
        require_choice("optimizer.decay", self.decay, ("cosine", "linear"))
        require_number("optimizer.decay_share", self.decay_share, most=1.0)


def schedule(config: OptimizerConfig, peak: float, steps: int) -> optax.Schedule:
    warmup = min(config.warmup_steps, steps - 1)
    decaying = max(1, round((steps - warmup) * config.decay_share))
    phases = [
        optax.linear_schedule(peak / (warmup + 1), peak, max(warmup, 1)),
        optax.constant_schedule(peak),
        optax.cosine_decay_schedule(peak, decaying)
        if config.decay == "cosine"
        else optax.linear_schedule(peak, 0.0, decaying),
    ]
    return optax.join_schedules(phases, [warmup, steps - decaying])


def make_optimizer(config: OptimizerConfig, steps: int) -> optax.GradientTransformation:
    def for_matrices(weights: Weights, chosen: object, other: object) -> object:
        return {
            group: {name: chosen if name in _MUON_MATRICES else other for name in members}
            for group, members in weights.items()
        }

    adam_rate = schedule(config, config.learning_rate, steps)
    if config.muon_learning_rate:
        axes = optax.contrib.MuonDimensionNumbers(reduction_axis=2, output_axis=1)
        update = optax.contrib.muon(
            schedule(config, config.muon_learning_rate, steps),
            weight_decay=config.weight_decay,
            adam_learning_rate=adam_rate,
            adam_b2=0.99,
            muon_weight_dimension_numbers=lambda weights: for_matrices(weights, axes, None),
        )
    else:
        update = optax.adamw(
            adam_rate,
            weight_decay=config.weight_decay,
            mask=lambda weights: for_matrices(weights, True, False),
        )
    return optax.chain(optax.clip_by_global_norm(config.clip_norm), update)
