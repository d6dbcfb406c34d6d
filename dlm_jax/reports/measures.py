"""Figures other than accuracy: their titles, and the plot of a run that has only those."""

import collections
from typing import NamedTuple

import numpy as np
from matplotlib.figure import SubFigure

from dlm_jax.reports import styles
from dlm_jax.reports.figures import scale
from dlm_jax.reports.results import Results, shared_settings
from dlm_jax.runs.store import describe_settings
from dlm_jax.storage import Json


class Measure(NamedTuple):
    title: str
    form: str


MEASURES = {
    "cells_right": Measure("Blanks right", ".1%"),
    "final_answer": Measure("Final answer right", ".1%"),
    "flawless": Measure("Flawless text", ".1%"),
    "mean_latent": Measure("Mean latent", ".2f"),
    "ones": Measure("Observations of 1", ".1%"),
    "latent_error": Measure("Squared error at latents", ".4f"),
    "observation_error": Measure("Squared error at observations", ".4f"),
    "loss": Measure("Loss, nats a token", ".3f"),
    "perplexity": Measure("Generative perplexity", ".1f"),
    "entropy": Measure("Entropy, nats", ".2f"),
}
# Each entry gives the horizontal axis, its title, and the settings that vary along one curve.
_AGAINST = {
    "perplexity": ("entropy", "Entropy of a sample's tokens, nats", ("noise",)),
    "loss": ("training_flops", "Training FLOPs", ("model", "length")),
    "latent_error": ("hidden", "Latents hidden", ("hidden",)),
    "observation_error": ("hidden", "Latents hidden", ("hidden",)),
}


def draw(figure: SubFigure, rows: list[Json], results: Results) -> None:
    """Where several rows share a horizontal position, such as one budget, the lowest is drawn."""
    axes = figure.subplots()
    curves: dict[tuple[str, str], list[tuple[float, ...]]] = collections.defaultdict(list)
    shown = sorted(_AGAINST.keys() & {name for row in rows for name in row["metrics"]})
    shared = shared_settings(rows)
    for row in rows:
        figures = row["settings"] | row["metrics"]
        for name in sorted(_AGAINST.keys() & row["metrics"].keys()):
            against, title, varying = _AGAINST[name]
            fixed = describe_settings(row["settings"], row["settings"].keys() - {*varying, *shared})
            label = f"{MEASURES[name].title}: " * (len(shown) > 1) + results.name_of(row["method"])
            label += f" ({fixed})" * bool(fixed)
            place = float(f"{figures.get(against, 0):.3g}")
            point = place, figures[name], *figures[f"{name}_interval"]
            curves[row["method"], label].append(point)
            axes.set_xlabel(title)
    # The rows of a measurement, unlike a method's variants, have nothing else to be told from.
    own_styles = styles.of_curves([of if of in styles.LOOKS else label for of, label in curves])
    for ((_, label), points), style in zip(curves.items(), own_styles, strict=True):
        least = {point[0]: point for point in sorted(points, reverse=True)}
        x, y, low, high = np.array(sorted(least.values())).T
        axes.vlines(x, low, high, color=style["color"], linewidth=0.8, alpha=0.55)
        axes.plot(x, y, label=label, **style)
    if curves:
        title = MEASURES[shown[0]].title if len(shown) == 1 else "Mean"
        axes.set_ylabel(f"{title} (95% interval)")
        for at, which in enumerate("xy"):
            scale(axes, which, [point[at] for points in curves.values() for point in points])
        figure.legend(loc="outside lower center", ncols=1 + (len(curves) > 4))
