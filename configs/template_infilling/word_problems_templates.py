"""Templates on word problems, beside no template and a lone final anchor.

dlm run word_problems_templates
"""

import functools

from _word_problem_protocol import CONTROL, comparison, days_of
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = comparison("templates", block_length=None)
    config.templates.anchor = "{118}\nAnswer:{1}"
    # On validation data, spans of 17 did better than those of 15, 18, 19 and 20.
    config.templates.days = functools.partial(_a_line_for_each_day, 17)
    config.templates.short_days = functools.partial(_a_line_for_each_day, 15)

    threshold = {"method": "threshold", "threshold": 0.9}
    growth = {"growth": 0.3, "growth_size": 1, "growth_cap": 2}
    config.reference = "threshold"
    config.validation = 0
    config.rows = (
        threshold,
        {**threshold, "block_length": 32},
        {**threshold, "template": ("anchor", "days", "short_days", "worded")},
        {**threshold, "template": "days", "block_length": 32},
        {**threshold, "template": "short_days", **growth},
        {**threshold, "template": "short_days", **growth, "arrangement": "as_grown"},
        CONTROL,
    )
    return config


def _a_line_for_each_day(size: int, fields: dict[str, str]) -> str:
    """The shortest wording of a line takes 15 tokens, and the longest 19."""
    lines = [f"On {day}{{{size}}}" for day in days_of(fields)]
    return "\n".join(["{12}", *lines, "{6}", "Answer:{1,grow=0}"])
