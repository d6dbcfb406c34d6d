"""From a training config's key `train` to the class that checks it and the recipe that runs it."""

from dlm_jax.errors import require_choice
from dlm_jax.inference.registry import FindPolicy
from dlm_jax.policies.store import load_policy
from dlm_jax.storage import Json
from dlm_jax.training import policy_recipe
from dlm_jax.training.config import TrainingConfig
from dlm_jax.training.denoiser.fine_tuning import FineTuning, FineTuningConfig
from dlm_jax.training.denoiser.from_scratch import TEST_BEDS, FromScratch, FromScratchConfig
from dlm_jax.training.denoiser.recipe import DenoiserRecipe
from dlm_jax.training.flow_alignment.config import AlignmentConfig
from dlm_jax.training.flow_alignment.recipe import AlignmentRecipe
from dlm_jax.training.policy_recipe import PolicyConfig, PolicyRecipe
from dlm_jax.training.post_training.config import DistillConfig, GRPOConfig, PostTrainingConfig
from dlm_jax.training.post_training.recipe import PostTrainingRecipe
from dlm_jax.training.prompts import PromptSet, ReadPrompts
from dlm_jax.training.recipe import Recipe

CONFIGS: dict[str, type[TrainingConfig]] = {
    **{f"{name}_denoiser": FromScratchConfig for name in TEST_BEDS},
    "fine_tune": FineTuningConfig,
    "rl_policy": policy_recipe.RLConfig,
    "contraction": policy_recipe.SupervisedConfig,
    "learn2pd": policy_recipe.SupervisedConfig,
    "flow_policy": policy_recipe.StepSizeConfig,
    "alignment": AlignmentConfig,
    "distill": DistillConfig,
    "grpo": GRPOConfig,
}


def config_class(config: Json) -> type[TrainingConfig]:
    require_choice("thing to train", config.get("train"), CONFIGS)
    return CONFIGS[config["train"]]


def recipe_for(
    config: Json,
    find: FindPolicy = load_policy,
    prompt_set: ReadPrompts = PromptSet,
    adapted: policy_recipe.Adapt = policy_recipe.adapted,
) -> Recipe:
    """Check the whole config and read its data. No weight of the denoiser is read yet."""
    parsed = config_class(config).parse(config)
    if isinstance(parsed, FromScratchConfig):
        return DenoiserRecipe(
            parsed, FromScratch(parsed.model, parsed.test_bed, parsed.block_length)
        )
    if isinstance(parsed, FineTuningConfig):
        return DenoiserRecipe(parsed, FineTuning(parsed))
    if isinstance(parsed, PolicyConfig):
        return PolicyRecipe(parsed, find, prompt_set, adapted)
    if isinstance(parsed, PostTrainingConfig):
        return PostTrainingRecipe(parsed, prompt_set)
    assert isinstance(parsed, AlignmentConfig)
    return AlignmentRecipe(parsed, prompt_set)
