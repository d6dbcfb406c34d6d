"""The three labels of a contraction policy on validation word problems, with three seeds each.

dlm run word_problems_labels
"""

from _contraction_recipes import WORD_PROBLEM_THETAS, word_problem_contraction_recipe
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.title = "Word problems: which label a contraction policy should learn"
    config.model = "word_problems_small"
    config.task = "word_problems"
    config.protocol = "answer"
    config.split = "validation"
    config.limit = 300
    config.batch_size = 16

    config.policies = {
        label: word_problem_contraction_recipe(labels=label) for label in WORD_PROBLEM_THETAS
    }

    config.reference = "top_probability"
    config.thresholds = (0.5, 0.6, 0.7, 0.8, 0.9)
    config.rows = (
        {"method": "top_probability"},
        {"method": "threshold"},
        {"method": "threshold", "block_length": 32},
        *(
            {"method": "contraction", "policy": label, "theta": thetas, "training_seeds": (0, 1, 2)}
            for label, thetas in WORD_PROBLEM_THETAS.items()
        ),
    )
    return config
