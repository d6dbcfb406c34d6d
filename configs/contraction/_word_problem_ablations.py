"""Contraction policies that differ in one thing, with a short training and few problems."""

from collections.abc import Mapping

from _contraction_recipes import word_problem_contraction_recipe
from _word_problem_protocol import CONTROL, SEEDS, comparison
from ml_collections import ConfigDict


def ablation(title: str, thetas: Mapping[str, tuple[float, ...]]) -> ConfigDict:
    """There is a policy for each key of `thetas`. The caller makes them differ."""
    config = comparison(title, block_length=32)
    config.limit = 150
    config.validation = 150
    config.policies = {name: word_problem_contraction_recipe(steps=2000) for name in thetas}
    config.rows = (
        {"method": "top_probability"},
        {"method": "entropy_bound", "bound": (0.1, 0.3, 0.45)},
        CONTROL,
        *(
            {"method": "contraction", "policy": name, "theta": own, **SEEDS}
            for name, own in thetas.items()
        ),
    )
    return config
