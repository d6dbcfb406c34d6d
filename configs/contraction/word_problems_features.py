"""What a contraction policy should read on word problems, with three seeds each.

dlm run word_problems_features
"""

from _word_problem_ablations import ablation
from _word_problem_protocol import THETAS
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    thetas = dict.fromkeys(("both", "confidence", "hidden"), THETAS)
    config = ablation("what a contraction policy should read", thetas)
    for features in thetas:
        config.policies[features].features = features
    config.policies.hidden.policy.surer = False  # That input is made of confidences.
    return config
