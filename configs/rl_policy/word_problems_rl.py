"""The shipped RL policy for word problems, in blocks of 32.

dlm train word_problems_rl
"""

from _rl_recipes import word_problem_rl_recipe
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = word_problem_rl_recipe(alpha=1.0, steps=90, surer=True)
    config.model = "word_problems_small"
    config.protocol = "fresh"
    return config
