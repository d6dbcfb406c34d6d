"""Templates on word problems, beside no template and a lone final anchor.

dlm run word_problems_templates
"""

from _word_problem_protocol import CONTROL, comparison
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = comparison("templates", block_length=None)
    config.templates.anchor = "{118}\nAnswer:{1}"
    # On validation data, spans of 17 did better than those of 15, 18, 19 and 20.
    config.templates.days = _a_line_for_each_day
    config.templates.short_days = _a_short_line_for_each_day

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


def _a_line_for_each_day(fields: dict[str, str]) -> str:
    days = [word for word in fields["question"].split() if word.endswith("day")]
    return "\n".join(["{12}", *(f"On {day}{{17}}" for day in days), "{6}", "Answer:{1,grow=0}"])


def _a_short_line_for_each_day(fields: dict[str, str]) -> str:
    """Each span has room only for the shortest wording that any line can have."""
    days = [word for word in fields["question"].split() if word.endswith("day")]
    return "\n".join(["{12}", *(f"On {day}{{15}}" for day in days), "{6}", "Answer:{1,grow=0}"])
