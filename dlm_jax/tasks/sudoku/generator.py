"""Making puzzles: seeded ones with exactly one solution, and equally hard variants of any."""

import functools
import random
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from dlm_jax.tasks.sudoku import solver
from dlm_jax.tasks.sudoku.board import NINE, Board, board_of


class Puzzle(NamedTuple):
    givens: str
    solution: str
    level: str


@functools.lru_cache(2**17)  # The models of one run train on the same puzzles.
def generate_puzzle(split: str, index: int, board: Board = NINE) -> Puzzle:
    """Puzzle `index` of the endless stream named `split`.

    No given is spare, except those that are put back to reach the board's `least_givens`.
    """
    rng = random.Random(f"sudoku/{split}/{index}")
    solution = next(solver.solutions(_random_diagonal_boxes(board, rng), rng))
    givens = solver.without_spare_givens(solution, rng.sample(range(board.cells), board.cells))
    blanks = [cell for cell, digit in enumerate(givens) if digit == "0"]
    put_back = rng.sample(blanks, max(0, board.least_givens + len(blanks) - board.cells))
    givens = "".join(solution[at] if at in put_back else digit for at, digit in enumerate(givens))
    return Puzzle(givens, solution, solver.level(givens))


def _random_diagonal_boxes(board: Board, rng: random.Random) -> str:
    """These boxes share no row or column, and on our boards any filling of them has a solution."""
    grid, stacks = ["0"] * board.cells, board.box_height
    for stack in range(stacks):
        box = board.units[f"box {stack * (stacks + 1) + 1}"]
        for cell, digit in zip(box, rng.sample(board.digits, board.side), strict=True):
            grid[cell] = digit
    return "".join(grid)


def shuffle(
    grids: Int[np.ndarray, "batch views cells"],
    rng: np.random.Generator,
    of_digits: int | None = None,
) -> Int[np.ndarray, "batch views cells"]:
    """Rename digits, reorder lines and perhaps transpose; a row's views are changed alike.

    Only the first `of_digits` views hold digits. Any others are moved, and not renamed.
    """
    count, board = len(grids), board_of(grids.shape[-1])

    def permutations(*shape: int) -> Int[np.ndarray, "..."]:
        return rng.random((count, *shape)).argsort(-1)

    def line_order(in_a_box: int) -> Int[np.ndarray, "batch side"]:
        boxes = board.side // in_a_box
        order = in_a_box * permutations(boxes)[:, :, None] + permutations(boxes, in_a_box)
        return np.reshape(order, (count, board.side))

    rows, columns = line_order(board.box_height), line_order(board.box_width)
    cells = board.side * rows[:, :, None] + columns[:, None, :]
    if board.box_height == board.box_width:
        cells = np.where(rng.random((count, 1, 1)) < 0.5, cells, cells.swapaxes(1, 2))
    moved = np.take_along_axis(grids, cells.reshape(count, 1, -1), axis=-1)
    names = np.pad(1 + permutations(board.side), ((0, 0), (1, 0)))  # A blank stays 0.
    moved[:, :of_digits] = np.take_along_axis(names[:, None], moved[:, :of_digits], axis=-1)
    return moved
