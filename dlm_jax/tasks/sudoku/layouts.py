"""The two ways that a model can be shown a puzzle."""

from typing import NamedTuple

from dlm_jax.tasks.sudoku.solver import CELLS

MASK, SEPARATOR, END = ".", "=", "$"


class Layout(NamedTuple):
    alphabet: str
    """One token per character. A digit's id is its value."""
    length: int
    end: str | None


IN_PLACE = Layout(MASK + "123456789", CELLS, None)
"""The 81 cells, with a mask in each blank."""

PROMPTED = Layout(MASK + "1234567890" + SEPARATOR + END, 2 * CELLS + 2, END)
"""As in the ordering paper: the puzzle with 0 for a blank, a separator, the solution, an end."""

LAYOUTS = {"in_place": IN_PLACE, "prompted": PROMPTED}
