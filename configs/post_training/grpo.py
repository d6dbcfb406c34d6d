"""Train a model by reinforcement, with the task's grader or yours as the reward (ESPO).

dlm train grpo --config.model=GSAI-ML/LLaDA-8B-Instruct --config.task=gsm8k --out runs/reinforced
"""

from _post_training_recipes import grpo_recipe, on_its_own
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = on_its_own(grpo_recipe(estimator="espo"))
    # This keeps the scale at 1 for any rank. The authors have half that scale, and twice the rate.
    config.lora.alpha = 0.0
    config.optimizer.learning_rate = 1.5e-6
    return config
