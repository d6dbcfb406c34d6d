"""Mathematics in a method's display name, which a user marks on purpose, as in `\\(\\alpha\\)`.

A marked part travels through labels between private characters, so that no other text is ever taken
for mathematics.
"""

import contextlib
import re

from matplotlib.mathtext import MathTextParser

_EDGE = "\ue000"
_UNBREAKABLE = {" ": "\ue001", "-": "\ue002"}  # A label's lines must not be broken inside it.


def marked(name: str) -> str:
    """Only what Matplotlib can typeset counts, which also rules out LaTeX's other commands."""

    def mark(found: re.Match[str]) -> str:
        with contextlib.suppress(ValueError):
            MathTextParser("path").parse(f"${found[1]}$")
            return _EDGE + found[1].translate(str.maketrans(_UNBREAKABLE)) + _EDGE
        return found[0]

    return re.sub(r"\\\(([^$%#&\n]+?)\\\)", mark, name)


def split(label: str) -> list[tuple[str, bool]]:
    """A label's parts, and whether each is mathematics."""
    restore = str.maketrans({private: plain for plain, private in _UNBREAKABLE.items()})
    return [(part.translate(restore), at % 2 == 1) for at, part in enumerate(label.split(_EDGE))]
