"""Learned policies against the samplers that need no training, without blocks.

dlm run word_problems_no_blocks

Each policy is first trained in blocks, as in word_problems_frontier, where its calls cost less.
"""

from _contraction_recipes import word_problem_contraction_recipe
from _rl_recipes import word_problem_rl_recipe
from _word_problem_protocol import SEEDS, THETAS, comparison, without_training
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = comparison("policies without blocks", block_length=None)
    config.policies = {
        "contraction_in_blocks": word_problem_contraction_recipe(),
        "contraction": _contraction(),
        "rl_in_blocks": word_problem_rl_recipe(alpha=1.0),
        "rl_alpha1": _rl(alpha=1.0, experts=0),
        "rl_alpha3": _rl(alpha=3.0, experts=0),
        "rl_steered": _rl(alpha=1.0, experts=1),
    }
    config.rows = (
        *without_training(blocks=1),
        {"method": "contraction", "policy": "contraction", "theta": THETAS, **SEEDS},
        {"method": "rl_policy", "policy": ("rl_alpha1", "rl_alpha3", "rl_steered"), **SEEDS},
    )
    return config


def _contraction() -> ConfigDict:
    config = word_problem_contraction_recipe(prompts=1024, steps=2000, block_length=None)
    config.start = "contraction_in_blocks"
    config.validation = 100
    config.batch_size = 32
    config.optimizer.learning_rate = 1e-3
    config.optimizer.muon_learning_rate = 3e-3
    return config


def _rl(*, alpha: float, experts: int) -> ConfigDict:
    config = word_problem_rl_recipe(alpha=alpha, steps=45)
    config.start = "rl_in_blocks_seed0"  # All seeds start here, since seed 1 fails in blocks.
    config.settings.block_length = None
    config.policy.scope = "response"
    config.rl.experts = experts
    config.rl.traced_calls = 32
    config.microbatch_size = 16
    return config
