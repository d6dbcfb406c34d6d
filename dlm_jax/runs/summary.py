"""From records to the figures of a table's row."""

import math
import statistics
from collections.abc import Sequence

from dlm_jax.storage import Json

_Z95 = statistics.NormalDist().inv_cdf(0.975)


def wilson_interval(successes: int, trials: int) -> list[float]:
    """The 95% Wilson score interval, which stays sound near 0 and 1."""
    centre = (successes + _Z95**2 / 2) / (trials + _Z95**2)
    radius = _Z95 * math.sqrt(successes * (trials - successes) / trials + _Z95**2 / 4)
    radius /= trials + _Z95**2
    return [centre - radius if successes else 0.0, centre + radius if successes < trials else 1.0]


def summarise(records: Sequence[Json], seconds: float, level_order: Sequence[str]) -> Json:
    present = dict.fromkeys(record["level"] for record in records if record["level"] is not None)
    levels = list(level_order) if present.keys() <= set(level_order) else list(present)
    by_level = {
        level: _accuracy([record for record in records if record["level"] == level])
        for level in levels
        if level in present
    }
    return _accuracy(records) | {
        "tokens_per_second": sum(record["answer_tokens"] for record in records) / seconds,
        "metrics": {
            "seconds": seconds,
            "no_answer": sum(record["answer"] is None for record in records),
        },
        "levels": by_level,
    }


def _accuracy(records: Sequence[Json]) -> Json:
    correct = sum(record["correct"] for record in records)
    return {
        "n": len(records),
        "accuracy": correct / len(records),
        "interval": wilson_interval(correct, len(records)),
        "nfe": statistics.fmean(record["nfe"] for record in records),
    }
