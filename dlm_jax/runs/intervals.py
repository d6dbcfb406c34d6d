"""95% intervals. The example is the unit: an example's seeds are averaged first."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def widened(self, radius: float, least: float = 0.0, most: float = math.inf) -> "Estimate":
        """Also cover an independent source of error, whose own interval has this radius."""
        below, above = (math.hypot(bound - self.value, radius) for bound in self[1:])
        wider = self.value, max(least, self.value - below), min(most, self.value + above)
        return Estimate(*wider) if radius else self


def student_radius(values: Sequence[float]) -> float:
    """Give the radius of Student's interval for a mean, or 0 if the values do not vary."""
    if len(set(values)) < 2:
        return 0.0
    return float(scipy.stats.t.ppf(0.975, len(values) - 1) * scipy.stats.sem(values))


def share_interval(scores: Sequence[float]) -> list[float]:
    """Wilson's interval, for as many yes-or-no trials as would make their mean vary this much."""
    mean, variance = statistics.fmean(scores), statistics.pvariance(scores)
    trials = round(len(scores) * (min(mean * (1 - mean) / variance, 1e4) if variance else 1))
    low, high = scipy.stats.binomtest(round(mean * trials), trials).proportion_ci(method="wilson")
    return [min(float(low), mean), max(float(high), mean)]


def paired_difference(scores: Sequence[float], baseline: Sequence[float]) -> Estimate:
    """Compare two scores on the same examples, by Bonett and Price's adjusted Wald interval.

    It adds one win and one loss, so that two methods that never differ still get some width.
    """
    differences = np.subtract(scores, baseline)
    padded = np.append(differences, [1.0, -1.0])
    bounds = scipy.stats.norm.interval(0.95, padded.mean(), scipy.stats.sem(padded, ddof=0))
    return Estimate(differences.mean(), *np.clip(bounds, -1, 1))


def sign_test(scores: Sequence[float], baseline: Sequence[float]) -> float:
    """The exact two-sided p. On right-or-wrong scores it is McNemar's."""
    wins, losses = (int(test(scores, baseline).sum()) for test in (np.greater, np.less))
    return float(scipy.stats.binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0


def paired_ratio(values: Sequence[float], baseline: Sequence[float]) -> Estimate:
    """Compare two means over the same examples, by the percentile bootstrap."""

    def ratio(top: np.ndarray, bottom: np.ndarray, axis: int = -1) -> np.ndarray:
        return np.asarray(np.sum(top, axis) / np.maximum(np.sum(bottom, axis), 1e-9))

    pairs = np.array([values, baseline]).repeat(2 if len(values) == 1 else 1, axis=1)
    options = {"paired": True, "method": "percentile", "n_resamples": 2000, "batch": 100, "rng": 0}
    found = scipy.stats.bootstrap(pairs, ratio, **options).confidence_interval
    return Estimate(float(ratio(*pairs)), *found)
