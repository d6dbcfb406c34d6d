"""What a contraction policy should read, on validation word problems, with three seeds each.

dlm run word_problems_features
"""

from _contraction_recipes import WORD_PROBLEM_THETAS, word_problem_contraction_recipe
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.title = "Word problems: what a contraction policy should read"
    config.note = "The policy that reads both is `stable` in word_problems_labels."
    config.model = "word_problems_small"
    config.task = "word_problems"
    config.protocol = "answer"
    config.split = "validation"
    config.limit = 300
    config.batch_size = 16

    config.policies = {}
    for features in ("confidence", "hidden"):
        config.policies[features] = word_problem_contraction_recipe(labels="stable")
        config.policies[features].features = features

    row = {"method": "contraction", "theta": WORD_PROBLEM_THETAS["stable"]}
    config.rows = tuple(
        {**row, "policy": name, "training_seeds": (0, 1, 2)} for name in config.policies
    )
    return config
