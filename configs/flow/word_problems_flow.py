"""The flow and its learned step sizes on word problems, in blocks of 32.

dlm run word_problems_flow
"""

from _flow_recipes import small_step_size_recipe
from _word_problem_flow import STRENGTH, flow_comparison
from _word_problem_protocol import SEEDS
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = flow_comparison(
        "the flow in blocks of 32", block_length=32, budgets=(20, 24), block_steps=(4, 5, 6)
    )
    sizes = small_step_size_recipe(adapter="aligned", budget=20, task="word_problems")
    sizes.flow.strength = STRENGTH
    sizes.flow.commit_at = 0.9
    sizes.validation = 32
    sizes.steps = 50
    sizes.batch_size = 8
    sizes.log_every = 5
    sizes.optimizer.learning_rate = 3e-3
    config.policies = {"step_sizes": sizes}

    flow = {"method": "flow", "adapter": "aligned", "commit_at": 0.9, **SEEDS}
    config.rows += (
        {**flow, "policy": "step_sizes", "budget": 20},
        {**flow, "budget": 32},  # This is a quarter of the reference's calls.
    )
    return config
