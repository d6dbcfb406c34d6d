"""What the tables of results hold."""

import functools
import math
import re
from collections.abc import Callable
from typing import NamedTuple

from dlm_jax.reports import comparisons, targets
from dlm_jax.reports.comparisons import curves
from dlm_jax.reports.frontier import seconds_each
from dlm_jax.reports.measures import MEASURES, Measure
from dlm_jax.reports.results import Results, describe_training_seeds, shared_settings
from dlm_jax.runs import summary
from dlm_jax.runs.intervals import Estimate
from dlm_jax.runs.store import awaits_grading, describe_settings, protocol_name
from dlm_jax.storage import Json

Columns = dict[str, Callable[[Json], str]]


class Table(NamedTuple):
    name: str
    """The name of its LaTeX file."""
    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int
    """How many leading columns are text; the rest are figures."""


def build_tables(
    results: Results, name_of: Callable[[str], str] = str, in_caption: bool = False
) -> list[Table]:
    """With `in_caption`, the rows leave out the settings and the protocol that all share."""
    rows, labels = results.rows, _label_columns(results.rows)
    labels["Method"] = lambda row: name_of(row["method"])
    if in_caption:
        own_keys = set(keys_under(rows, "settings")) - shared_settings(rows).keys()
        labels["Settings"] = lambda row: describe_settings(row["settings"], own_keys)
        if not own_keys:
            del labels["Settings"]
        if len(set(map(protocol_name, rows))) == 1:
            labels.pop("Protocol", None)

    def table(name: str, title: str, figures: Columns, own: list[Json] = rows) -> Table:
        columns = labels | figures
        cells = [[show(row) for show in columns.values()] for row in own]
        return Table(name, title, list(columns), cells, len(labels))

    tables = [table("table", results.title, _accuracy_columns(rows))]
    for task in (tasks := dict.fromkeys(row["task"] for row in rows)):
        own = [row for row in rows if row["task"] == task and row["accuracy"] is not None]
        if len(levels := _level_columns(own)) > 1:
            title = f"{task}: " * (len(tasks) > 1) + "Accuracy % by level"
            tables.append(table("table_levels" + f"_{task}" * (len(tasks) > 1), title, levels, own))
    if passes := _pass_columns(rows):
        tables.append(table("table_pass", "pass@k % (95% interval)", passes))
    tables.append(table("table_cost", "Cost per example (95% interval)", _cost_columns(rows)))
    if results.reference:
        tables += [_paired(results, labels), _reached(results, name_of), _budgets(results, labels)]
        tables.append(_by_training_seed(rows, labels))
    tables.append(_break_even(rows))
    return [one for one in tables if one.rows]


def measures_of(rows: list[Json]) -> dict[str, Measure]:
    """The figures beside accuracy that these rows have, a user's own included."""

    def form(name: str) -> str:
        """A column has one number of decimals, which gives its largest figure three digits."""
        largest = max(abs(row["metrics"].get(name, 0)) for row in rows) or 1
        return f".{max(0, 2 - math.floor(math.log10(largest)))}f"

    own = {name: Measure(name, form(name)) for name in keys_under(rows, "measures")}
    return own | {name: MEASURES[name] for name in keys_under(rows, "metrics") if name in MEASURES}


def keys_under(rows: list[Json], section: str) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row.get(section, {})))


def _label_columns(rows: list[Json]) -> Columns:
    columns: Columns = {"Run": lambda row: row["run"]} if "run" in rows[0] else {}
    if len({row["task"] for row in rows}) > 1:
        columns["Task"] = lambda row: row["task"]
    if set(map(protocol_name, rows)) != {"default"}:
        columns["Protocol"] = protocol_name
    columns["Method"] = lambda row: row["method"]
    columns["Settings"] = lambda row: describe_settings(row["settings"])
    if any(map(describe_training_seeds, rows)):
        columns["Trained under"] = describe_training_seeds
    return columns


def _accuracy_columns(rows: list[Json]) -> Columns:
    def published(title: str) -> Callable[[Json], str]:
        return lambda row: _figure(row.get("published", {}).get(title), "g")

    def accuracy(row: Json) -> str:
        return "not graded" if awaits_grading(row) else _percent(row)

    columns: Columns = {}
    if any(row.get("has_accuracy", True) for row in rows):
        columns["Accuracy % (95% interval)"] = accuracy
    for name, of in measures_of(rows).items():
        columns[of.title] = functools.partial(_mean, name=name, form=of.form)
    columns["NFE"] = lambda row: f"{row['nfe']:.1f}"
    if "final_length" in keys_under(rows, "metrics"):
        columns["Final length"] = lambda row: _mean(row, "final_length", ".1f")
    if any(row.get("metrics", {}).get("no_answer") for row in rows):
        columns["No answer found"] = _unanswered
    return columns | {f"Published: {key}": published(key) for key in keys_under(rows, "published")}


def _unanswered(row: Json) -> str:
    """A row that pools several seeds has more outputs than examples, so it says how many."""
    sampling_seeds = len(row["metrics"].get("accuracy_by_seed", ())) or 1
    training_seeds = len(row.get("training_seeds", ())) or 1
    outputs = row["n"] * sampling_seeds * training_seeds
    count = _figure(row["metrics"].get("no_answer"), "d")
    return f"{count} of {outputs}" if count and outputs > row["n"] else count


def _level_columns(rows: list[Json]) -> Columns:
    def title(level: str) -> str:
        sizes = {row["levels"][level]["n"] for row in rows if level in row.get("levels", {})}
        return f"{level} (n={sizes.pop()})" if len(sizes) == 1 else level

    def accuracy(level: str) -> Callable[[Json], str]:
        return lambda row: _percent(row.get("levels", {}).get(level))

    return {title(level): accuracy(level) for level in keys_under(rows, "levels")}


def _pass_columns(rows: list[Json]) -> Columns:
    def percent(name: str, row: Json) -> str:
        own = row.get("metrics", {})
        return _percent({"accuracy": own.get(name), "interval": own.get(f"{name}_interval")})

    names = (key for key in keys_under(rows, "metrics") if re.fullmatch(r"pass@\d+", key))
    return {name: functools.partial(percent, name) for name in names}


def _cost_columns(rows: list[Json]) -> Columns:
    columns: Columns = {
        "NFE": lambda row: _mean(row, "nfe", ".2f"),
        "Tokens processed": lambda row: _mean(row, "tokens_processed", ".0f"),
        "Seconds": lambda row: f"{seconds_each(row):.3g}",
        "Answer tokens/s": lambda row: _figure(row.get("tokens_per_second"), ".1f"),
    }
    if "training_flops" in keys_under(rows, "metrics"):
        columns["Layers' weights"] = lambda row: _mean(row, "weights", ",d")
        columns["Training FLOPs"] = lambda row: _mean(row, "training_flops", ".2g")
    if any("published_speed" in row for row in rows):
        columns["Published: tokens/s"] = lambda row: _figure(row.get("published_speed"), "g")
    return columns


def _paired(results: Results, labels: Columns) -> Table:
    cells, settings = [], set()
    own_keys = comparisons.varying(results.rows)
    for row in results.rows:
        reference = comparisons.reference_for(row, results)
        if reference is not None and reference is not row:
            settings.add(describe_settings(reference["settings"], own_keys))
            figures = ["other examples, or not graded", "", ""]
            if pair := comparisons.paired(row, reference):
                difference = _estimate(pair.accuracy_difference, "+.1f", 100)
                figures = [difference, _figure(pair.p, ".2g"), _estimate(pair.nfe_ratio, ".3f")]
            cells.append([*(show(row) for show in labels.values()), *figures])
    header = [*labels, "Accuracy, points (95% interval)", "p", "NFE ratio (95% interval)"]
    which = f" ({settings.pop()})" if len(settings) == 1 and any(settings) else ""
    return Table(
        "table_against",
        f"Against {results.reference}{which}, example by example",
        header,
        cells,
        len(labels),
    )


def _reached(results: Results, name_of: Callable[[str], str]) -> Table:
    found = targets.calls_to_reach(results, name_of)

    def cells(one: targets.Reached) -> list[str]:
        names = [f"{one.target:.0%}", one.label, describe_training_seeds(one.curve[0])]
        if not math.isfinite(one.calls[0].sum()):
            return [*names, "not reached", *[""] * 6]
        bound = "at most " * one.is_upper_bound

        def over(rival: targets.Reached | None) -> str:
            return bound + _estimate(one.estimate(rival), ".3f") if rival else ""

        threshold, best = targets.threshold_for(one, found), targets.best_untrained_for(one, found)
        return [
            *names,
            one.chosen,
            f"{100 * one.accuracy:.1f}",
            f"{one.accuracy / max(one.reference['accuracy'], 1e-9):.1%}",
            bound + _estimate(one.estimate(), ".2f"),
            "" if threshold is one else over(threshold),
            "the best" if best is one else over(best),
            f"{one.mean(list(map(seconds_each, one.curve))):.3g}",
        ]

    header = ["Target", "Method", "Trained under", "Chosen on validation", "Test accuracy %"]
    header += ["Of the reference", "NFE (95% interval)", "NFE over the threshold's"]
    header += ["Over the best without training", "Seconds"]
    title = f"Calls to reach a share of the accuracy of {name_of(results.reference)}"
    return Table("table_targets", title, header, list(map(cells, found)), 4)


def _budgets(results: Results, labels: Columns) -> Table:
    def lead(row: Json, rival: Json | None) -> str:
        pair = comparisons.paired(row, rival) if rival and rival is not row else None
        return _estimate(pair.accuracy_difference, "+.1f", 100) if pair else ""

    cells = []
    for row, rival, plain_rival in comparisons.tuned_for_budgets(results.rows):
        figures = [_percent(row), f"{row['nfe']:.2f}", lead(row, rival), lead(row, plain_rival)]
        cells.append([*(show(row) for show in labels.values()), *figures])
    header = [*labels, "Test accuracy %", "NFE", "Points over the best threshold (95% interval)"]
    header += ["Over the best with no adapter"]
    return Table(
        "table_budgets", "Under each budget, tuned on validation data", header, cells, len(labels)
    )


def _by_training_seed(rows: list[Json], labels: Columns) -> Table:
    """A pooled row can hide a training that failed."""
    cells = []
    for row in rows:
        if len(row.get("training_seeds", ())) > 1 and row["accuracy"] is not None:
            by_seed = summary.by_training_seed(row["records"])
            each = [summary.accuracy(by_seed[seed]) for seed in row["training_seeds"]]
            figures = (
                [f"{100 * of['accuracy']:.1f}" for of in each],
                [f"{of['nfe']:.1f}" for of in each],
            )
            cells.append([*(show(row) for show in labels.values()), *map(", ".join, figures)])
    header = [*labels, "Accuracy %", "NFE"]
    return Table("table_seeds", "By training seed", header, cells, len(labels))


def _break_even(rows: list[Json]) -> Table:
    """A policy that adds the share o to a step must save o / (1 + o) of the calls."""
    cells = [
        [label, f"{added:.1%}", f"{added / (1 + added):.1%}"]
        for label, own in curves(rows, comparisons.LENGTHS).items()
        if (added := own[0].get("metrics", {}).get("overhead")) is not None
    ]
    header = ["Policy", "Added to a compiled step", "Share of the calls that it must save"]
    return Table("table_break_even", "Break-even", header, cells, 1)


def _percent(score: Json | None) -> str:
    if score is None or score["accuracy"] is None:
        return ""
    low, high = score["interval"]
    return f"{100 * score['accuracy']:.1f} ({100 * low:.1f}-{100 * high:.1f})"


def _mean(row: Json, name: str, form: str) -> str:
    metrics = row.get("metrics", {})
    low, high = metrics.get(f"{name}_interval", (0, 0))
    spread = f" ({low:{form}}-{high:{form}})" if f"{low:{form}}" != f"{high:{form}}" else ""
    return _figure((row | metrics).get(name), form) + spread


def _estimate(estimate: Estimate, form: str, scale: float = 1) -> str:
    value, low, high = (f"{scale * figure:{form}}" for figure in estimate)
    return f"{value} ({low} to {high})"


def _figure(value: float | None, form: str) -> str:
    return "" if value is None else f"{value:{form}}"
