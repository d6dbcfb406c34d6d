"""The calls that a method needs to keep a share of the reference's accuracy.

On the validation data, a curve crosses the target between two neighbouring settings. Sending a
share of the examples to each would land on the target exactly, so a coarse grid decides nothing.
The test figures are those of that same mixture.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from dlm_jax.reports import comparisons
from dlm_jax.reports.results import Results
from dlm_jax.runs import intervals, summary
from dlm_jax.runs.intervals import Estimate
from dlm_jax.runs.store import describe_settings
from dlm_jax.storage import Json

TARGETS = (0.95, 0.98, 0.99)
_RESAMPLES = 1000
_AIDS = {"policy", "adapter", "template", "template_file"}
"""A row with one of these settings has more than a sampler: trained weights, or given text."""

Means = Float[np.ndarray, "samples seeds rows"]
"""Sample 0 is the examples themselves, and the others are bootstrap resamples of them."""


class Reached(NamedTuple):
    target: float
    curve: list[Json]
    label: str
    reference: Json
    mixture: Means
    """Each row's share of the examples. It is all zero where the target is out of reach."""
    calls: Float[np.ndarray, "samples seeds"]
    """The calls on the test data, which are infinite where the target is out of reach."""

    def mean(self, values: list[float]) -> float:
        """Mix a figure of the curve's rows."""
        return float((self.mixture[0] @ values).mean())

    @property
    def accuracy(self) -> float:
        return float((self.mixture * _means(self.curve, "records", summary.score))[0].sum(1).mean())

    @property
    def chosen(self) -> str:
        """Name the cheapest and the costliest of the settings that are mixed."""
        used = np.flatnonzero(self.mixture[0].any(0))
        ends = (self.curve[at]["settings"] for at in dict.fromkeys(used[[0, -1]]))
        shown = comparisons.SPEED_SETTINGS | comparisons.varying(self.curve)
        return " to ".join(describe_settings(of, shown) or "the defaults" for of in ends)

    @property
    def is_upper_bound(self) -> bool:
        """Whether even the cheapest of several settings reaches the target, under some seed."""
        return len(self.curve) > 1 and bool((self.mixture[0, :, 0] == 1).any())

    def estimate(self, over: "Reached | None" = None) -> Estimate:
        """Give the calls, or their ratio to those of another curve on the same examples.

        The interval covers the validation examples, the test examples and the training seeds.
        """
        with np.errstate(invalid="ignore"):
            each = self.calls / (over.calls.mean(1, keepdims=True) if over else 1)
        bounds = np.nanquantile(each.mean(1), [0.025, 0.975], method="nearest")
        return Estimate(each[0].mean(), *bounds).widened(intervals.student_radius(each[0].tolist()))


def calls_to_reach(results: Results, name_of: Callable[[str], str] = str) -> list[Reached]:
    rows = [of for of in results.rows if "validation" in of and "budget" not in of["settings"]]
    found = []
    for label, curve in comparisons.curves(rows, comparisons.LENGTHS, name_of).items():
        reference = comparisons.reference_for(curve[0], results)
        if reference is None or "validation" not in reference:
            continue
        curve.sort(key=lambda row: row["validation"]["nfe"])
        accuracy = _means(curve, "validation_records", summary.score)
        full = _means([reference], "validation_records", summary.score).mean(1, keepdims=True)
        nfe = _means(curve, "records", summary.nfe)
        for target in TARGETS:
            shares = mixture(accuracy, target * full)
            calls = np.where(shares.any(-1), (shares * nfe).sum(-1), np.inf)
            found.append(Reached(target, curve, label, reference, shares, calls))
    return sorted(found, key=lambda one: one.target)


def threshold_for(one: Reached, found: list[Reached]) -> Reached | None:
    """Find the plainest threshold that can be compared with this curve."""
    rivals = (of for of in _comparable(one, found) if of.curve[0]["method"] == "threshold")
    return min(rivals, key=lambda of: len(of.curve[0]["settings"]), default=None)


def best_untrained_for(one: Reached, found: list[Reached]) -> Reached | None:
    """Of the samplers that need no training, find the one with the fewest validation calls."""

    def validation_calls(of: Reached) -> float:
        return of.mean([row["validation"]["nfe"] for row in of.curve])

    rivals = (of for of in _comparable(one, found) if _AIDS.isdisjoint(of.curve[0]["settings"]))
    return min(rivals, key=validation_calls, default=None)


def _comparable(one: Reached, found: list[Reached]) -> list[Reached]:
    """The curves that reach the same target, with the same reference and examples."""
    return [
        of
        for of in found
        if of.target == one.target
        and of.reference is one.reference
        and np.isfinite(of.calls[0]).all()
        and comparisons.have_same_examples(of.curve[0], one.curve[0])
    ]


def mixture(accuracy: np.ndarray, needed: np.ndarray | float) -> np.ndarray:
    """Share the examples between the first row that is accurate enough and the row before it."""
    is_enough = accuracy >= needed
    upper = is_enough.argmax(-1, keepdims=True)
    lower = np.maximum(upper - 1, 0)
    high, low = (np.take_along_axis(accuracy, at, -1) for at in (upper, lower))
    share = np.where(upper > 0, (needed - low) / np.maximum(high - low, 1e-12), 1)
    rows = np.arange(accuracy.shape[-1])
    shares = share * (rows == upper) + (1 - share) * (rows == lower)
    return np.asarray(shares * is_enough.any(-1, keepdims=True))


def _means(curve: list[Json], records: str, value: Callable[[Json], float]) -> Means:
    def of_row(row: Json) -> Float[np.ndarray, "samples seeds"]:
        by_seed = summary.by_training_seed(row[records]).values()
        values = np.array([list(summary.by_example(of, value).values()) for of in by_seed])
        return np.asarray(_counts(values.shape[1], records) @ values.T / values.shape[1])

    return np.stack(np.broadcast_arrays(*map(of_row, curve)), axis=-1)


@functools.lru_cache(4)
def _counts(size: int, split: str) -> Float[np.ndarray, "samples examples"]:
    """How often each sample holds each example. All rows share these, which pairs them."""
    drawn = np.random.default_rng(list(split.encode())).multinomial(
        size, np.full(size, 1 / size), _RESAMPLES
    )
    return np.vstack([np.ones(size), drawn])
