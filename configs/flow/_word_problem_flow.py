"""The flow on word problems, beside a threshold on a model that has had the same extra training."""

from _flow_recipes import small_alignment_recipe
from _word_problem_protocol import CONTROL, SEEDS, comparison
from ml_collections import ConfigDict

# On validation data this did better than 0.2 and than 1, when only the final answer was graded.
STRENGTH = 0.6
LEVELS = (0.8, 0.9)


def flow_comparison(
    title: str, *, block_length: int | None, budgets: tuple[int, ...], block_steps: tuple[int, ...]
) -> ConfigDict:
    """`block_steps` are the budgets of one block for which the models are trained."""
    config = comparison(title, block_length=block_length)
    config.limit = 500
    config.adapters = {}
    for name, strength in (("aligned", STRENGTH), ("control", 0.0)):
        adapter = small_alignment_recipe(strength=strength, steps=400, block_steps=block_steps)
        adapter.prompts = 768  # It learns from the model's own responses to these.
        adapter.validation = 64
        adapter.alignment.calls = 5
        adapter.batch_size = 6
        config.adapters[name] = adapter

    under = {"budget": budgets}
    config.rows = (
        {"method": "top_probability"},
        {"method": "flow", "adapter": "aligned", "commit_at": LEVELS, **under, **SEEDS},
        {"method": "threshold", "adapter": "control", "threshold": LEVELS, **under, **SEEDS},
        {"method": "threshold", "threshold": LEVELS, **under},
        {"method": "entropy_bound", "bound": 0.3, **under},
        CONTROL,
    )
    return config
