"""Pictures of single decodes: the order of the commits, a flow's progress, and a replay."""

import math
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from dlm_jax import storage
from dlm_jax.errors import UserError
from dlm_jax.reports import animation
from dlm_jax.reports.figures import saved_figure
from dlm_jax.runs import store
from dlm_jax.runs.store import describe_settings
from dlm_jax.storage import Json

_MOST_PANELS, _COLUMNS = 24, 3


def plot_order(histories: list[Json], path: Path) -> None:
    _panels(histories, path, _draw_order)


def plot_mean_order(rows: list[Json], path: Path) -> None:
    """Draw a panel for each model, with a line for each of its rows."""
    models = list(dict.fromkeys(row["model"] for row in rows))
    with saved_figure(path, 5.5 * len(models), 4.5) as figure:
        for model, axes in zip(
            models, figure.subplots(1, len(models), squeeze=False)[0], strict=True
        ):
            for row in (row for row in rows if row["model"] == model):
                order = row["metrics"]["mean_order"]
                settings = describe_settings(row["settings"], row["settings"].keys() - {"model"})
                label = textwrap.fill(f"{row['method']} ({settings})", 70)
                axes.plot((np.arange(len(order)) + 0.5) / len(order), order, ".-", label=label)
            axes.set(title=model, xlabel="relative position", ylabel="mean relative order")
            axes.set_ylim(0, 1)
            axes.legend(fontsize=7, frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.15))


def _panels(histories: list[Json], path: Path, draw: Callable[[Axes, Json], None]) -> None:
    """Draw a panel for each history or, if there are too many, for an even selection."""
    shown = histories[:: math.ceil(len(histories) / _MOST_PANELS)]
    columns, rows = min(_COLUMNS, len(shown)), math.ceil(len(shown) / _COLUMNS)
    with saved_figure(path, max(7, 4.4 * columns), 0.6 + 3.2 * rows) as figure:
        for at, history in enumerate(shown):
            axes = figure.add_subplot(rows, columns, at + 1)
            draw(axes, history)
            axes.set(xlabel="position", ylabel="network call")
            axes.yaxis.set_major_locator(MaxNLocator(integer=True))
            axes.set_title(textwrap.fill(history["label"][:180], 60), fontsize=8)
        marks: dict[str, Any] = {}
        for axes in figure.axes:
            handles, labels = axes.get_legend_handles_labels()
            marks |= dict(zip(labels, handles, strict=True))
        if marks:
            figure.legend(marks.values(), marks, loc="outside lower center", ncols=4, frameon=False)


def _draw_order(axes: Axes, history: Json) -> None:
    step, added = np.array(history["commit_step"]), np.array(history["added_step"])
    positions = np.arange(len(step))
    if (step < 0).any():
        given, full = positions[step < 0], axes.get_xaxis_transform()
        axes.bar(given, 1, 1, color="0.87", transform=full, label="anchor or given")
    for label, where, calls, style in (
        ("committed", (step >= 0) & (added < 0), step, "C0o"),
        ("committed in grown room", added >= 0, step, "C1^"),
        ("room added", added >= 0, added, "C1_"),
    ):
        if where.any():
            axes.plot(positions[where], calls[where] + 1, style, markersize=3, label=label)
    axes.set_ylim(0, history["nfe"] + 1)


def _draw_progress(axes: Axes, history: Json) -> None:
    is_given = np.array(history["commit_step"]) < 0
    progress = np.where(is_given, np.nan, history["progress"])
    extent = (-0.5, len(is_given) - 0.5, 0.5, len(progress) + 0.5)
    image = axes.imshow(progress, vmin=0, vmax=1, origin="lower", aspect="auto", extent=extent)
    axes.grid(False)
    axes.figure.colorbar(image, ax=axes, label="progress")


def write_replay(histories: list[Json], path: Path) -> None:
    """Write a GIF of the first, or one page whose text is all escaped and never in a script."""
    if path.suffix.lower() == ".gif":
        return animation.write(histories[0], path)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    page = environment.from_string(Path(__file__).with_name("replay.html").read_text("utf-8"))
    storage.write_text(path, page.render(histories=histories, zip=zip))


def write_for_runs(runs: list[Path], folder: Path, asked: bool) -> list[str]:
    """Draw the pictures if they are `asked` for or the runs are about them, and name the files."""
    histories = [history for run in runs for history in store.read_histories(run)]
    if asked and not histories:
        raise UserError("These runs kept no histories of their decodes. Run them again.")
    for history in histories:
        row = f"{history['task']}, {history['method']} ({describe_settings(history['settings'])})"
        history["label"] = f"{row}: example {history['id']}"
    firsts = {of["label"].rpartition(": example")[0]: of for of in reversed(histories)}
    written = []
    if asked or any({"template", "template_file"} & of["settings"].keys() for of in histories):
        plot_order(list(firsts.values())[::-1], folder / "order.png")
        write_replay(histories, folder / "replay.html")
        written += ["order.png", "replay.html"]
    rows = [row for run in runs for row in store.read_summary(run)[1]]
    if ordered := [row for row in rows if "mean_order" in row.get("metrics", {})]:
        plot_mean_order(ordered, folder / "mean_order.png")
        written.append("mean_order.png")
    if flows := [history for history in histories if "progress" in history]:
        _panels(flows, folder / "progress.png", _draw_progress)
        written.append("progress.png")
    return written
