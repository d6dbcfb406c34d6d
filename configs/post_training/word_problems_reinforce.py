"""GRPO on word problems without blocks, where a threshold often ends a solution too early.

dlm run word_problems_reinforce
"""

from _post_training_recipes import small_grpo_recipe
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.title = "Word problems: GRPO, without blocks"
    config.model = "word_problems_small"
    config.task = "word_problems"
    config.limit = 500
    config.batch_size = 16
    config.adapters = {"espo": small_grpo_recipe(estimator="espo")}

    config.reference = "threshold"
    threshold = {"method": "threshold", "threshold": 0.9}
    config.rows = (
        threshold,
        {**threshold, "adapter": "espo", "training_seeds": (0, 1, 2)},
    )
    return config
