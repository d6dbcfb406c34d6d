"""Saving a Matplotlib figure in which users' text stays text."""

import contextlib
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import LogLocator

from dlm_jax import storage
from dlm_jax.errors import printable
from dlm_jax.reports import maths

_WIDE_RANGE = 8
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "pdf.fonttype": 42,  # Publishers refuse the default, which is Type 3.
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "0.92",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "legend.handlelength": 3.5,
}


@contextlib.contextmanager
def saved_figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of this size in inches. When the block ends, save it as PNG and as PDF."""
    with matplotlib.rc_context(_STYLE):
        yield (figure := Figure(figsize=(width, height), layout="constrained"))
        for text in figure.findobj(Text):
            parts = maths.split(printable(text.get_text()))
            if len(parts) == 1:
                text.set_text(parts[0][0])
            else:
                pieces = (
                    f"${of}$" if is_maths else of.replace("$", r"\$") for of, is_maths in parts
                )
                text.set(text="".join(pieces), parse_math=True)
        if path.suffix != ".pdf":
            figure.savefig(image := io.BytesIO(), dpi=130, format="png")
            storage.write_bytes(path, image.getvalue())
        figure.savefig(image := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
        storage.write_bytes(path.with_suffix(".pdf"), image.getvalue())


def scale(axes: Axes, which: str, values: Sequence[float]) -> None:
    """Make the axis "x" or "y" logarithmic if its values span a wide range."""
    if not max(values) > _WIDE_RANGE * min(values) > 0:
        return
    axes.set(**{f"{which}scale": "log"})
    axis, is_vast = axes.xaxis if which == "x" else axes.yaxis, max(values) > 300 * min(values)
    axis.set_major_locator(LogLocator(subs=(1,) if is_vast else (1, 2, 5)))
    axis.set_major_formatter("{x:g}")  # The default writes mathematics, which is turned off.
    axis.set_minor_formatter("")
