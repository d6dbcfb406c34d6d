"""The three labels of a contraction policy on word problems, with three seeds each.

dlm run word_problems_labels
"""

from _word_problem_ablations import ablation
from _word_problem_protocol import THETAS
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    # Fewer labels are positive under `contraction`, so its useful thetas are lower.
    thetas = {"stable": THETAS, "final": THETAS, "contraction": (0.1, 0.3, 0.65, 0.9)}
    config = ablation("which label a contraction policy should learn", thetas)
    for label in thetas:
        config.policies[label].teacher.labels = label
    return config
