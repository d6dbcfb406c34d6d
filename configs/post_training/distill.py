"""Teach a model to commit more tokens at each call, from its own responses (dParallel).

dlm train distill --config.model=GSAI-ML/LLaDA-8B-Instruct --config.task=gsm8k --out runs/distilled
"""

from _post_training_recipes import distill_recipe, on_its_own
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return on_its_own(distill_recipe())
