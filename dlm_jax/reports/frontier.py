"""Accuracy against network calls."""

import collections
import io
import itertools
import textwrap
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from dlm_jax import storage
from dlm_jax.reports.results import Results, describe_settings
from dlm_jax.storage import Json

# Settings that trade accuracy for calls. Rows that differ only in these lie on one curve.
_DIALS = {"steps", "tokens_per_step", "threshold", "factor", "bound", "level", "budget"}


def curves(rows: list[Json]) -> dict[str, list[Json]]:
    """Each curve's label, and its rows from the cheapest."""
    grouped = collections.defaultdict(list)
    for row in sorted(rows, key=lambda row: row["method"]):
        if row["accuracy"] is not None:
            fixed = describe_settings({k: v for k, v in row["settings"].items() if k not in _DIALS})
            run = f"{row['run']}: " if "run" in row else ""
            grouped[run + row["method"] + (f" ({fixed})" if fixed else "")].append(row)
    return {label: sorted(curve, key=lambda row: row["nfe"]) for label, curve in grouped.items()}


def plot(results: Results, path: Path) -> None:
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}):
        figure = Figure(figsize=(7.5, 6), layout="constrained")
        axes = figure.subplots()
        drawn = {}
        for (label, rows), marker in zip(
            curves(results.rows).items(), itertools.cycle("os^Dv<>PX")
        ):
            below = [100 * (row["accuracy"] - row["interval"][0]) for row in rows]
            above = [100 * (row["interval"][1] - row["accuracy"]) for row in rows]
            accuracy = [100 * row["accuracy"] for row in rows]
            calls = [row["nfe"] for row in rows]
            drawn[label] = axes.errorbar(
                calls, accuracy, [below, above], marker=marker, capsize=3, elinewidth=1, alpha=0.85
            )
        axes.set(xlabel="Network calls per example (NFE)", ylabel="Accuracy, % (95% interval)")
        axes.set(xlim=(0, None), ylim=(-2, 102))
        axes.set_title(textwrap.fill(results.title, 70))
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
        handles: list[Any] = list(drawn.values())
        figure.legend(handles, list(drawn), loc="outside lower center", fontsize=8, frameon=False)
        image = io.BytesIO()
        figure.savefig(image, dpi=120, format="png")
    storage.write_bytes(path, image.getvalue())
