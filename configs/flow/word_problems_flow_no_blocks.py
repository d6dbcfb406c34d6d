"""The flow on word problems, without blocks.

dlm run word_problems_flow_no_blocks
"""

from _word_problem_flow import flow_comparison
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return flow_comparison(
        "the flow without blocks", block_length=None, budgets=(12, 16), block_steps=(8, 12, 16)
    )
