"""A puzzle of our own generator, in the forms that tests need."""

from dlm_jax.tasks.sudoku.generator import generate_puzzle

FIRST, SECOND = (generate_puzzle("examples", index) for index in range(2))


def dotted(grid):
    return grid.replace("0", ".")


def nine_lines(grid, between=""):
    return "".join(between.join(grid[start : start + 9]) + "\n" for start in range(0, 81, 9))
