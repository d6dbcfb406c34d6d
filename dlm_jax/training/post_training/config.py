"""The keys of a post-training's config."""

from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from dlm_jax.errors import require_choice
from dlm_jax.storage import Json
from dlm_jax.tasks.user_functions import name_of
from dlm_jax.training.denoiser.objective import LoRA
from dlm_jax.training.post_training.estimators import ESTIMATORS, Estimator
from dlm_jax.training.prompts import PromptConfig
from dlm_jax.validation import Section


class PostTrainingConfig(PromptConfig):
    lora: LoRA = LoRA(rank=16)
    sampler: Json = {"method": "confidence"}
    """The method that writes the responses to learn from, with its own settings."""
    validation_sampler: Json = {"method": "threshold", "threshold": 0.9}
    """The method that decodes the held-out prompts, at temperature 0."""
    validate_every: PositiveInt = 1000
    """The steps between two such decodes. The last step has one too."""
    rematerialize: bool = False
    """Keep only each layer's input for the gradient, to save memory."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _a_file_implies_the_task(cls, values: Any) -> Any:
        lacks_task = isinstance(values, dict) and values.get("data") and not values.get("task")
        return values | {"task": "custom"} if lacks_task and not values.get("examples") else values

    @property
    def low_rank(self) -> LoRA:
        return self.lora


class Distillation(Section):
    """The section `distill` of a config."""

    entropy_weight: NonNegativeFloat = 2.0
    """The weight of the entropy of the predictions that are already right. 0 is the control."""
    entropy_temperature: PositiveFloat = 0.5
    masked_share: Literal["half", "uniform"] = "half"
    """One view masks half of a block, as in the paper, or a uniformly drawn share of it. The other
    view masks the rest."""
    only_right: bool = True
    """Learn only from the responses that the grader accepts."""


class DistillConfig(PostTrainingConfig):
    distill: Distillation = Distillation()


def _known(estimator: Any) -> Any:
    """A stored config holds a function's name, which is refused only when it is to be run."""
    if not callable(estimator) and not str(estimator).endswith("()"):
        require_choice("grpo.estimator", estimator, ESTIMATORS)
    return estimator


_Estimator = Annotated[
    Any,
    pydantic.AfterValidator(_known),
    pydantic.PlainSerializer(lambda of: name_of(of) if callable(of) else of),
]


class GroupOptimisation(Section):
    """The section `grpo` of a config."""

    estimator: _Estimator = "espo"
    """How a response's likelihood is estimated: `diffu_grpo`, `espo`, or a function of yours."""
    group: Annotated[int, Field(ge=2)] = 6
    """The responses to each prompt."""
    updates: PositiveInt = 8
    """The optimiser steps on each round of responses, each under masks of its own."""
    clip: NonNegativeFloat = 0.2
    kl_weight: NonNegativeFloat = 0.001
    """The weight of the divergence from the base model."""
    leave_one_out: bool = True
    """Compare a reward with the mean of the group's others. If off, with the whole group's."""

    @property
    def estimate(self) -> Estimator:
        if callable(self.estimator):
            return self.estimator  # type: ignore[no-any-return]
        require_choice("grpo.estimator (a folder holds no code)", self.estimator, ESTIMATORS)
        return ESTIMATORS[self.estimator]


class GRPOConfig(PostTrainingConfig):
    grpo: GroupOptimisation = GroupOptimisation()
