"""Learned policies against the samplers that need no training, in blocks of 32.

dlm run word_problems_frontier
"""

from _contraction_recipes import word_problem_contraction_recipe
from _rl_recipes import word_problem_rl_recipe
from _word_problem_protocol import SEEDS, THETAS, comparison, without_training
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = comparison("policies in blocks of 32", block_length=32)
    config.policies = {
        "contraction": word_problem_contraction_recipe(),
        "rl_surer": word_problem_rl_recipe(alpha=1.0, steps=90, surer=True),
        "rl_alpha1": word_problem_rl_recipe(alpha=1.0),
        "rl_alpha3": word_problem_rl_recipe(alpha=3.0),
    }
    rl = {"method": "rl_policy", **SEEDS}
    config.rows = (
        *without_training(blocks=4),
        {"method": "contraction", "policy": "contraction", "theta": THETAS, **SEEDS},
        {**rl, "policy": "rl_surer", "policy_temperature": (1.0, 0.5)},
        {**rl, "policy": ("rl_alpha1", "rl_alpha3")},
        {"method": "rl_policy", "policy": "rl_alpha1_seed0", "untrained": True},
    )
    return config
