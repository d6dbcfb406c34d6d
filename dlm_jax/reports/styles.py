"""Each method's display name, colour and marker, which are the same in every plot.

Within a plot no two methods share a colour, and no two curves share a marker, so the marker alone
tells them apart in grey. A method's further variants keep its colour, and take unused markers.
"""

import collections
import colorsys
import itertools
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from dlm_jax.storage import Json


class Look(NamedTuple):
    name: str
    kind: str
    """A crowded plot gives each kind of method a panel."""
    color: str
    marker: Any


_FIXED, _ADAPTIVE, _LEARNED = "Fixed schedules", "Adaptive rules", "Learned policies"
# The commonest methods have Okabe and Ito's colours, which colour-blind readers can tell apart.
# A marker (n, 0, angle) is a polygon with n corners, (n, 1, angle) a star, and 2 an asterisk.
LOOKS = {
    "threshold": Look("Threshold", _ADAPTIVE, "#000000", "o"),
    "vanilla": Look("Vanilla", _FIXED, "#8c8c8c", "s"),
    "top_probability": Look("Top probability", _FIXED, "#0072b2", "^"),
    "top_margin": Look("Top margin", _FIXED, "#e69f00", "D"),
    "entropy": Look("Entropy", _FIXED, "#009e73", "v"),
    "confidence": Look("Confidence", _FIXED, "#332288", (3, 1, 0)),
    "left_to_right": Look("Left to right", _FIXED, "#882255", ">"),
    "random": Look("Random order", _FIXED, "#b8a88a", "H"),
    "remdm": Look("ReMDM", _FIXED, "#ee3377", (6, 1, 0)),
    "factor": Look("Factor", _ADAPTIVE, "#999933", "<"),
    "entropy_bound": Look("Entropy bound", _ADAPTIVE, "#56b4e9", "p"),
    "klass": Look("KLASS", _ADAPTIVE, "#aa4499", (4, 1, 0)),
    "prophet": Look("Prophet", _ADAPTIVE, "#117733", (3, 1, 180)),
    "lopa": Look("LoPA", _ADAPTIVE, "#0099bb", (5, 1, 180)),
    "adablock": Look("AdaBlock", _ADAPTIVE, "#bb5500", (7, 1, 0)),
    "daedal": Look("DAEDAL", _ADAPTIVE, "#664400", (7, 0, 0)),
    "quota_threshold": Look("Quota threshold", _ADAPTIVE, "#5c5c99", "8"),
    "token_editing": Look("Token editing", _ADAPTIVE, "#cc6677", (4, 1, 45)),
    "rl_policy": Look("RL policy", _LEARNED, "#d55e00", "P"),
    "contraction": Look("Contraction", _LEARNED, "#cc79a7", "X"),
    "learn2pd": Look("Learn2PD", _LEARNED, "#44aa99", (5, 0, 180)),
    "flow": Look("Flow", "Flow", "#7b3fe4", "d"),
    "template": Look("Template", "Templates", "#8c510a", "h"),
}
_SPARE = [
    ("#e31a1c", "*"),
    ("#00a5c4", (3, 0, 30)),
    ("#5aa800", (8, 1, 0)),
    ("#b000d0", (4, 0, 20)),
]
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)), (0, (8, 3)))


def of_curves(methods: Sequence[str]) -> list[Json]:
    """Return Matplotlib's options for each curve of a plot, given the curves' methods."""
    looks = {name: (LOOKS[name].color, LOOKS[name].marker) for name in methods if name in LOOKS}
    for name in sorted(set(methods) - LOOKS.keys()):
        looks[name] = next(of for of in _spare_looks(name) if of not in looks.values())
    taken = [marker for _, marker in looks.values()]
    further = ((3 + at % 5, 2 - at % 2, 11 + 17 * at) for at in itertools.count())
    unused = (of for of in itertools.chain("s^Dv<>pPXh*d", further) if of not in taken)
    variants, styles = collections.Counter[str](), []
    for name in methods:
        (color, marker), variant = looks[name], variants[name]
        marker = next(unused) if variant else marker
        is_star = marker == "*" or (isinstance(marker, tuple) and marker[1] == 1)
        style: Json = {"color": color, "marker": marker, "markersize": 9 if is_star else 6}
        style |= {"linestyle": _DASHES[variant % len(_DASHES)], "linewidth": 1.3}
        style |= {"fillstyle": "none" if variant else "full", "markeredgewidth": 0.9}
        styles.append(style)
        variants[name] += 1
    return styles


def _spare_looks(name: str) -> Iterator[tuple[str, Any]]:
    """A user's method gets the look that its name picks, unless another in the plot has that."""
    first = zlib.crc32(name.encode()) % len(_SPARE)
    yield from _SPARE[first:] + _SPARE[:first]
    for number in itertools.count(1):  # Steps of the golden ratio keep the hues apart.
        color = bytes(round(255 * of) for of in colorsys.hsv_to_rgb(number * 0.618 % 1, 0.8, 0.65))
        yield f"#{color.hex()}", (3 + number % 5, 2 - number % 2, 17 * number)
