"""The ways that a model can be shown a puzzle."""

from collections.abc import Sequence
from typing import NamedTuple

from dlm_jax.tasks.sudoku.board import Board

MASK, SEPARATOR, END = ".", "=", "$"


class Layout(NamedTuple):
    alphabet: Sequence[str]
    """The tokens, in an order that makes each digit's id its value."""
    length: int
    end: str | None


def in_place(board: Board) -> Layout:
    """The cells, with a mask in each blank."""
    return Layout(MASK + board.digits, board.cells, None)


def prompted(board: Board) -> Layout:
    """The ordering paper's: the puzzle with 0 for a blank, a separator, the solution, an end."""
    return Layout(MASK + board.digits + "0" + SEPARATOR + END, 2 * board.cells + 2, END)


def moves(board: Board) -> Layout:
    """For a causal model: each cell's name and then its digit, the givens first."""
    names = [f" r{row}c{column}=" for row in board.digits for column in board.digits]
    return Layout((*in_place(board).alphabet, *names), 2 * board.cells, None)


def first_name(board: Board) -> int:
    """The id of the first cell's name among the moves."""
    return len(in_place(board).alphabet)


LAYOUTS = {"in_place": in_place, "prompted": prompted, "moves": moves}
