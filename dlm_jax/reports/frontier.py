"""Accuracy against cost. A plot with many curves is divided into panels."""

import collections
import math
import textwrap
from collections.abc import Callable
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import SubFigure

from dlm_jax.reports import comparisons, measures, styles
from dlm_jax.reports.figures import saved_figure, scale
from dlm_jax.reports.results import Results, shared_settings
from dlm_jax.runs.store import describe_settings, protocol_name
from dlm_jax.storage import Json

_MOST_CURVES = 4  # A panel holds this many, beside the thresholds that they are compared with.
_ACCURACY = "Accuracy, % (95% interval)"
# A comparison is unfair if these differ, so a label shows them wherever they do.
_CONDITIONS = ("model", "adapter", "length", "block_length", "cache", "temperature", "budget")


class Curve(NamedTuple):
    label: str
    rows: list[Json]
    style: Json


class Panel(NamedTuple):
    title: str
    curves: list[Curve]
    axis: str
    """The title of the horizontal axis."""
    place: Callable[[Json], float] | None
    """It gives a row's place on that axis. Without it, each curve is one point in a list."""


def plot(results: Results, path: Path, cost: str = "calls") -> None:
    tasks = list(dict.fromkeys(row["task"] for row in results.rows))
    panels: list[Panel | list[Json]] = []
    for task in tasks:
        rows = _tuned([row for row in results.rows if row["task"] == task])
        if not any(row.get("has_accuracy", True) for row in rows):
            panels.append(rows)
            continue
        for panel in panels_of(curves_of(rows, results), cost):
            title = ": ".join(filter(None, [task * (len(tasks) > 1), panel.title]))
            panels.append(panel._replace(title=title))
    columns = min(len(panels), 2 if len(panels) == 4 else 3)
    lines, width = math.ceil(len(panels) / columns), 6.4 if columns == 1 else 4.6 * columns
    entries = max(len(of.curves) if isinstance(of, Panel) else 6 for of in panels)
    with saved_figure(path, width, 0.3 + lines * (3.3 + 0.18 * entries)) as figure:
        figure.suptitle(textwrap.fill(results.title, int(10 * width)))
        for own, place in zip(panels, figure.subfigures(lines, columns, False).flat, strict=False):
            if isinstance(own, Panel):
                _draw(place, own, 80 if columns == 1 else 60)
            else:
                measures.draw(place, own, results)


def curves_of(rows: list[Json], results: Results) -> list[Curve]:
    """A label shows only what tells its curve from the others. The table has the rest."""
    order = {name: at for at, name in enumerate(styles.LOOKS)}
    found: list[list[Json]] = []
    for joined in comparisons.curves(rows).values():
        # Rows of one cost that no single setting orders would only make a vertical line.
        is_vertical = len({row["nfe"] for row in joined}) == 1 and not _setting_without_cost(joined)
        found += [[row] for row in joined] if is_vertical else [joined]
    found.sort(
        key=lambda own: (
            order.get(own[0]["method"], len(order)),
            "budget" in own[0]["settings"],
            len(shared_settings(own)),
        )
    )
    has_unbudgeted = any("budget" not in row["settings"] for row in rows)
    methods, curves = [own[0]["method"] for own in found], []
    readers = (lambda of: of.get("run"), protocol_name)
    differing = [read for read in readers if len(set(map(read, rows))) > 1]
    for own, method, style in zip(found, methods, styles.of_curves(methods), strict=True):
        shown = {
            key: value
            for key, value in shared_settings(own).items()
            for other, name in zip(found, methods, strict=True)
            if (name == method or key in _CONDITIONS) and shared_settings(other).get(key) != value
        }
        label = "".join(f"{read(own[0])}: " for read in differing) + results.name_of(method)
        label += f" ({describe_settings(shown)})" * bool(shown)
        label += ", by budget" * (has_unbudgeted and "budget" in comparisons.varying(own))
        curves.append(Curve(label, own, style))
    return curves


def panels_of(curves: list[Curve], cost: str = "calls") -> list[Panel]:
    """The horizontal axis is the `cost` in "calls", "time" or "tokens"."""
    if cost == "tokens":
        return _divided(
            curves, "Tokens processed per example", lambda row: row["metrics"]["tokens_processed"]
        )
    if cost == "time":
        return _divided(curves, "Milliseconds per example", lambda row: 1000 * seconds_each(row))
    rows = [row for curve in curves for row in curve.rows]
    if 2 * sum("budget" in row["settings"] for row in rows) > len(rows):
        return _divided(curves, "Budget of network calls", _budget)
    by_setting = collections.defaultdict(list)
    for curve in curves:
        by_setting[_setting_without_cost(curve.rows)].append(curve)
    costly, panels = by_setting.pop("", []), []
    points = [curve for curve in costly if len(curve.rows) == 1]
    if len(points) > _MOST_CURVES or len(points) == len(costly) > 1:
        # These are easier to read as a list. Beside the curves, each method keeps its first.
        panels.append(Panel("", points, _ACCURACY, None))
        firsts = {curve.rows[0]["method"]: curve for curve in reversed(points)}.values()
        kept = [curve for curve in costly if len(curve.rows) > 1 or curve in firsts]
        costly = kept if len(points) < len(costly) else []
    if costly or not curves:
        panels[:0] = _divided(costly, "Network calls per example (NFE)", itemgetter("nfe"))
    for key, own in by_setting.items():
        panels += _divided(own, key, lambda row, key=key: row["settings"][key])  # type: ignore[misc]
    return panels


def _divided(curves: list[Curve], axis: str, place: Callable[[Json], float]) -> list[Panel]:
    """Too many curves get a panel for each kind of method, with the threshold in each."""
    if sum(len(curve.rows) > 1 for curve in curves) <= _MOST_CURVES and len(curves) <= 8:
        return [Panel("", curves, axis, place)]
    thresholds = [curve for curve in curves if curve.rows[0]["method"] == "threshold"]
    # The flow's fair rivals are the thresholds under its budgets, which may have an adapter too.
    budgeted = [curve for curve in thresholds if _is_budgeted(curve)]
    budgeted = budgeted if len(budgeted) <= 3 and len(budgeted) < len(curves) else []
    kinds = collections.defaultdict(list)
    for curve in curves:
        if curve not in (*thresholds[:1], *budgeted):
            look = styles.LOOKS.get(curve.rows[0]["method"])
            kinds[look.kind if look else "Other methods"].append(curve)
    panels = []
    for kind, own in kinds.items():
        size = math.ceil(len(own) / math.ceil(len(own) / (_MOST_CURVES + 1)))
        for part in (own[at : at + size] for at in range(0, len(own), size)):
            rivals = budgeted if budgeted and any(map(_is_budgeted, part)) else thresholds[:1]
            panels.append(Panel(kind * (len(kinds) > 1), rivals + part, axis, place))
    shown = [curve for panel in panels for curve in panel.curves]
    if rest := [curve for curve in curves if curve not in shown]:
        panels.append(Panel("Thresholds", rest, axis, place))
    return panels


def _is_budgeted(curve: Curve) -> bool:
    return "budget" in curve.rows[0]["settings"]


def _setting_without_cost(rows: list[Json]) -> str:
    """Name the swept setting if it leaves the calls as they are, as noise does. Else return ""."""
    swept = {key for row in rows for key in row["settings"]} - shared_settings(rows).keys()
    is_flat = len({row["nfe"] for row in rows}) == 1 and len(swept) == 1
    return swept.pop() if is_flat and all(swept <= row["settings"].keys() for row in rows) else ""


def _tuned(rows: list[Json]) -> list[Json]:
    """If validation data have chosen among the rows of each budget, keep only the chosen ones."""
    if not (chosen := comparisons.tuned_for_budgets(rows)):
        return rows
    return [row for row in rows if "budget" not in row["settings"]] + [
        row | {"settings": {k: v for k, v in row["settings"].items() if k not in comparisons.TUNED}}
        for row, *_ in chosen
    ]


def _budget(row: Json) -> float:
    return float(row["settings"].get("budget", row["nfe"]))


def seconds_each(row: Json) -> float:
    metrics = row.get("metrics", {})
    return float(metrics.get("seconds_per_example", metrics.get("seconds", 0) / row["n"]))


def _draw(figure: SubFigure, panel: Panel, label_width: int) -> None:
    axes, places, handles = figure.subplots(), [], []
    axes.set_title(panel.title, fontsize=10)
    axes.set_xlabel(panel.axis)
    for at, curve in enumerate(panel.curves):
        # Points are joined in the order of their calls, since timing noise would make a zigzag.
        rows = sorted(curve.rows, key=lambda row: (row["nfe"], panel.place and panel.place(row)))
        accuracy = [100 * row["accuracy"] for row in rows]
        low, high = ([100 * row["interval"][side] for row in rows] for side in (0, 1))
        style = curve.style
        if len(rows) == 1:  # Single points often tie, so each is drawn larger than those above it.
            size = style["markersize"] + 0.7 * min(at, 4) * bool(panel.place)
            style = style | {"linestyle": "none", "markersize": size, "zorder": 3 - at / 100}
        bars: Json = {"color": style["color"], "linewidth": 0.8, "alpha": 0.55}
        if panel.place is None:
            axes.hlines(at, low, high, **bars)
            axes.plot(accuracy, [at], **style)
        else:
            places += (own := list(map(panel.place, rows)))
            axes.vlines(own, low, high, **bars)
            handles += axes.plot(own, accuracy, **style)
    labels = [curve.label for curve in panel.curves]
    if panel.place is None:
        calls = [f"{curve.rows[0]['nfe']:.3g} calls" for curve in panel.curves]
        if len(set(calls)) > 1:
            labels = list(map(": ".join, zip(labels, calls, strict=True)))
        elif not panel.title:
            axes.set_title(f"With {calls[0]}", fontsize=10)
        labels = [textwrap.fill(label, label_width // 2) for label in labels]
        axes.set_yticks(range(len(labels)), labels, fontsize=8)
        axes.set_ylim(len(labels) - 0.5, -0.5)
    elif handles:
        axes.set_ylabel(_ACCURACY)
        scale(axes, "x", places)
        labels = [textwrap.fill(label, label_width) for label in labels]
        columns = max(1, min(3, label_width // (8 + max(map(len, labels)))))
        figure.legend(handles, labels, loc="outside lower center", ncols=columns)
