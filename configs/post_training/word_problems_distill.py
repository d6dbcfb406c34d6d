"""Distillation on word problems, beside the same training without the entropy term.

dlm run word_problems_distill
"""

from _post_training_recipes import small_distill_recipe
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.title = "Word problems: distillation, in blocks of 32"
    config.model = "word_problems_small"
    config.task = "word_problems"
    config.limit = 300
    config.validation = 200
    config.batch_size = 16
    config.settings = {"block_length": 32}
    config.adapters = {
        # On validation data this weight did better than the paper's 2.
        "distilled": small_distill_recipe(entropy_weight=0.5),
        "control": small_distill_recipe(entropy_weight=0.0),
    }

    trained = {"method": "threshold", "training_seeds": (0, 1, 2)}
    config.reference = "top_probability"
    config.rows = (
        {"method": "top_probability"},
        {"method": "threshold", "threshold": (0.8, 0.85, 0.9)},
        {"method": "entropy_bound", "bound": (0.3, 0.6)},
        {**trained, "adapter": "distilled", "threshold": (0.9, 0.95, 0.98)},
        {**trained, "adapter": "control", "threshold": (0.9, 0.93, 0.96)},
    )
    return config
