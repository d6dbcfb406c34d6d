"""The shipped contraction policy for word problems, in blocks of 32.

dlm train word_problems_contraction
"""

from _contraction_recipes import word_problem_contraction_recipe
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = word_problem_contraction_recipe()
    config.model = "word_problems_small"
    config.protocol = "fresh"
    return config
