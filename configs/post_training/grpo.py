"""Train a model by reinforcement, with the task's grader or yours as the reward (ESPO).

dlm train grpo --config.model=GSAI-ML/LLaDA-8B-Instruct --config.task=gsm8k --out runs/reinforced
"""

from _post_training_recipes import grpo_recipe, on_its_own
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return on_its_own(grpo_recipe(estimator="espo"))
