"""Comparing rows: along curves of accuracy against cost, and with a reference row."""

import collections
import functools
from collections.abc import Callable, Collection
from typing import NamedTuple

from dlm_jax.reports.results import Results
from dlm_jax.runs import intervals, summary
from dlm_jax.runs.intervals import Estimate
from dlm_jax.runs.store import describe_settings, protocol_name
from dlm_jax.storage import Json

TUNED = ("threshold", "commit_at", "quota")
LENGTHS = ("length", "block_length", "budget")
# Where several settings are swept, a curve runs along these, which trade accuracy for calls.
SPEED_SETTINGS = {"steps", "tokens_per_step", "threshold", "factor", "bound", "level", "budget"}
SPEED_SETTINGS |= {"speed", "theta", "growth", "commit_at", "confidence", "divergence", "gap"}


class Paired(NamedTuple):
    accuracy_difference: Estimate
    p: float | None
    """The sign test treats only the examples as drawn, so rows of several trainings have none."""
    nfe_ratio: Estimate


class Tuned(NamedTuple):
    row: Json
    rival: Json | None
    """The best threshold under the same budget, with or without any adapter."""
    plain_rival: Json | None
    """The best of those that have no adapter."""


def reference_for(row: Json, results: Results) -> Json | None:
    """Find the reference's row that is most like this one. Among equals, take the costliest."""

    def likeness(other: Json) -> tuple[bool, bool, bool, bool, bool, float]:
        names_a_run = other.get("run") == results.reference
        return (
            protocol_name(other) == protocol_name(row),
            names_a_run and all(other[key] == row[key] for key in ("method", "settings")),
            other.get("run") == row.get("run"),
            all(other["settings"].get(key) == row["settings"].get(key) for key in LENGTHS),
            "template" not in other["settings"],
            other["nfe"],
        )

    graded = (of for of in results.rows if of["task"] == row["task"] and of["accuracy"] is not None)
    named = [of for of in graded if results.reference in (of["method"], of.get("run"))]
    return max(named, key=likeness, default=None)


def have_same_examples(row: Json, other: Json) -> bool:
    own, others = ({of["id"]: of["example"] for of in side["records"]} for side in (row, other))
    return own == others


def paired(row: Json, reference: Json) -> Paired | None:
    """Compare two rows example by example, if both were graded on the very same examples."""
    if row["accuracy"] is None or not have_same_examples(row, reference):
        return None
    sides = row, reference
    ids = list(summary.by_example(row["records"], summary.nfe))
    scores, calls = (
        [list(map(summary.by_example(of["records"], value).__getitem__, ids)) for of in sides]
        for value in (summary.score, summary.nfe)
    )
    difference, ratio = intervals.paired_difference(*scores), intervals.paired_ratio(*calls)
    for side in sides:
        radius = functools.partial(summary.radius_over_training_seeds, side["records"])
        difference = difference.widened(radius(summary.score), -1, 1)
        ratio = ratio.widened(ratio.value * radius(summary.nfe) / max(side["nfe"], 1e-9))
    is_pooled = any(len(of.get("training_seeds", ())) > 1 for of in sides)
    return Paired(difference, None if is_pooled else intervals.sign_test(*scores), ratio)


def tuned_for_budgets(rows: list[Json]) -> list[Tuned]:
    """For each budget and variant of a method, choose the best settings on the validation data."""

    def best(among: list[Json]) -> Json | None:
        return max(among, key=lambda row: row["validation"]["accuracy"], default=None)

    groups = collections.defaultdict(list)
    for row in rows:
        if _budget(row) and row.get("validation", {}).get("accuracy") is not None:
            context = row.get("run", ""), row["task"], protocol_name(row), _budget(row)
            fixed = {key: value for key, value in row["settings"].items() if key not in TUNED}
            groups[context, row["method"], repr(sorted(fixed.items()))].append(row)
    rivals: dict[object, list[Json]] = collections.defaultdict(list)
    for (context, method, _), own in groups.items():
        rivals[context] += own if method == "threshold" else []
    in_order = sorted(groups, key=lambda key: key[0])
    plain = {
        key: [of for of in own if "adapter" not in of["settings"]] for key, own in rivals.items()
    }
    return [Tuned(best(groups[k]) or {}, best(rivals[k[0]]), best(plain[k[0]])) for k in in_order]


def _budget(row: Json) -> int:
    return int(row["settings"].get("budget", 0))


def varying(rows: list[Json]) -> set[str]:
    keys = {key for row in rows for key in row["settings"]}
    return {key for key in keys if len({repr(row["settings"].get(key)) for row in rows}) > 1}


def curves(
    rows: list[Json], apart: Collection[str] = (), name_of: Callable[[str], str] = str
) -> dict[str, list[Json]]:
    """Group the rows into curves, each under its label and sorted from the cheapest row.

    Rows that differ only in one number lie on one curve, unless that setting is to be kept `apart`.
    """
    # A label names the run, the task and the protocol only if the rows differ in them.
    readers = (lambda of: of.get("run"), lambda of: of.get("task"), protocol_name)
    differing = [read for read in readers if len(set(map(read, rows))) > 1]
    graded = sorted((of for of in rows if of["accuracy"] is not None), key=lambda of: of["method"])

    def label(row: Json, swept: Collection[str]) -> str:
        fixed = describe_settings(row["settings"], row["settings"].keys() - {*swept})
        prefix = "".join(f"{read(row)}: " for read in differing)
        return prefix + name_of(row["method"]) + (f" ({fixed})" if fixed else "")

    def curve_of(row: Json) -> str:
        """Under a budget only the budget varies, so each threshold has a curve of its own."""
        if "budget" in row["settings"]:
            return label(row, ["budget"]) + ", by budget"
        return label(row, SPEED_SETTINGS)

    grouped = collections.defaultdict(list)
    for row in graded:
        grouped[curve_of(row)].append(row)
    # Join the rows that are still alone, along whichever number joins the most of them.
    alone = {name: own[0] for name, own in grouped.items() if len(own) == 1}
    while alone:
        joined = collections.defaultdict(list)
        for name, row in alone.items():
            for key, value in row["settings"].items():
                if type(value) in (int, float) and key not in ("rule", *apart):
                    joined[key, label(row, [key])].append(name)
        best = max(joined, key=lambda key: len(joined[key]), default=("", ""))
        if len(joined[best]) < 2:
            break
        own = [alone.pop(name) for name in joined[best] if grouped.pop(name)]
        grouped[best[1] + f", by {best[0]}" * (best[1] in grouped)] = own
    return {name: sorted(curve, key=lambda row: row["nfe"]) for name, curve in grouped.items()}
