"""Solving and grading Sudoku. A grid is its digits in reading order, 0 for a blank.

All candidates live in one integer, bit `cells * digit + cell`, so a few shifts test every
constraint of a kind at once. That makes generating tens of thousands of puzzles practical.
"""

import functools
import itertools
import random
from collections.abc import Iterable, Iterator

from dlm_jax.tasks.sudoku.board import NINE, board_of

CELLS, UNITS = NINE.cells, NINE.units
ROWS, COLUMNS, BOXES, BANDS, STACKS = NINE.groups
LEVELS = ("easy", "medium", "hard")


def _bits(indices: Iterable[int]) -> int:
    return sum(1 << index for index in indices)


def _indices(bits: int) -> Iterator[int]:
    while bits:
        index = bits.bit_length() - 1
        bits ^= 1 << index
        yield index


def _singles(candidates: int, kind: tuple[list[int], int, int]) -> int | None:
    """The candidates that are alone in a constraint of this kind. None if one has no candidate."""
    offsets, shape, anchors = kind
    once = twice = 0
    for offset in offsets:
        shifted = candidates >> offset
        twice |= once & shifted
        once |= shifted
    return (anchors & ~twice) * shape & candidates if anchors & once == anchors else None


class _Rules:
    """One board's constraints. Each is a set of candidates of which exactly one is true."""

    def __init__(self, cells: int) -> None:
        side, units = board_of(cells).side, board_of(cells).units

        def for_each_digit(some: Iterable[int]) -> int:
            return _bits(cell + cells * digit for cell in some for digit in range(side))

        self.cells, self.everything = cells, (1 << side * cells) - 1
        self.first_cell = for_each_digit([0])
        # The constraints of a kind are the same offsets from different anchors:
        # (offsets, the offsets as bits, anchors).
        self.kinds = [
            (offsets, _bits(offsets), anchors)
            for offsets, anchors in (
                (list(range(0, side * cells, cells)), _bits(range(cells))),
                (units["row 1"], for_each_digit(units["column 1"])),
                (units["column 1"], for_each_digit(units["row 1"])),
                (units["box 1"], for_each_digit(units[f"box {n + 1}"][0] for n in range(side))),
            )
        ]
        self.constraints = [of << at for _, of, anchors in self.kinds for at in _indices(anchors)]
        self.compatible = [self.everything] * (side * cells)
        for constraint in self.constraints:
            for index in _indices(constraint):
                self.compatible[index] &= ~constraint | 1 << index

    def grid(self, placed: int) -> str:
        digits = ["0"] * self.cells
        for index in _indices(placed):
            digits[index % self.cells] = str(index // self.cells + 1)
        return "".join(digits)

    def place_singles(self, candidates: int, placed: int, new: int) -> tuple[int, int]:
        """Place `new`, then naked and hidden singles while any remain. (0, 0) if they clash."""
        while True:
            for index in _indices(new):
                candidates &= self.compatible[index]
            placed |= new
            for kind in self.kinds:
                if (singles := _singles(candidates, kind)) is None:
                    return 0, 0
                if new := singles & ~placed:
                    break
            else:
                return candidates, placed

    def narrowest_choice(self, candidates: int) -> int:
        narrowest, size = 0, self.cells
        for constraint in self.constraints:
            options = candidates & constraint
            if 1 < (count := options.bit_count()) < size:
                narrowest, size = options, count
                if size == 2:
                    break
        return narrowest

    def search(
        self, candidates: int, placed: int, new: int, rng: random.Random | None
    ) -> Iterator[int]:
        candidates, placed = self.place_singles(candidates, placed, new)
        if candidates == placed:
            if placed:
                yield placed
            return
        options = list(_indices(self.narrowest_choice(candidates)))
        if rng:
            rng.shuffle(options)
        for index in options:
            yield from self.search(candidates, placed, 1 << index, rng)

    def without_locked_candidates(self, candidates: int) -> int:
        """Drop each candidate that would leave some constraint with no option."""
        for constraint in self.constraints:
            options = candidates & constraint
            if 1 < options.bit_count() <= 3:
                survivors = 0
                for index in _indices(options):
                    survivors |= self.compatible[index]
                candidates &= survivors
        return candidates


_rules = functools.cache(_Rules)


def _givens(grid: str) -> int:
    given = ((cell, int(digit)) for cell, digit in enumerate(grid) if digit != "0")
    return _bits(len(grid) * (digit - 1) + cell for cell, digit in given)


def solutions(puzzle: str, rng: random.Random | None = None) -> Iterator[str]:
    """Every solution, lazily; in a random order if `rng` is given."""
    rules = _rules(len(puzzle))
    return map(rules.grid, rules.search(rules.everything, 0, _givens(puzzle), rng))


def without_spare_givens(solution: str, cells: Iterable[int]) -> str:
    """Blank each of `cells` in turn, unless that would allow a second solution."""
    rules, givens = _rules(len(solution)), _givens(solution)
    for cell in cells:
        given = givens & rules.first_cell << cell
        if not any(rules.search(rules.everything ^ given, 0, givens ^ given, None)):
            givens ^= given
    return rules.grid(givens)


def after_singles(puzzle: str) -> str:
    """The puzzle with every cell filled that naked and hidden singles can fill."""
    rules = _rules(len(puzzle))
    return rules.grid(rules.place_singles(rules.everything, 0, _givens(puzzle))[1])


def level(puzzle: str) -> str:
    """`easy`: singles solve it. `medium`: singles and locked candidates do. Otherwise `hard`."""
    rules = _rules(len(puzzle))
    candidates, placed = rules.place_singles(rules.everything, 0, _givens(puzzle))
    if candidates == placed:
        return "easy"
    while (fewer := rules.without_locked_candidates(candidates)) != candidates:
        candidates, placed = rules.place_singles(fewer, placed, 0)
    return "medium" if candidates == placed else "hard"


def solving_order(puzzle: str, solution: str) -> list[int]:
    """For each cell, the round that fills it, and 0 for a given.

    A round fills all the singles in sight. Without any it tries locked candidates, and then makes
    the right guess in the narrowest choice.
    """
    rules = _rules(len(puzzle))
    candidates, placed, new, rounds = rules.everything, 0, _givens(puzzle), [0] * rules.cells
    for number in itertools.count():
        for index in _indices(new):
            candidates &= rules.compatible[index]
            rounds[index % rules.cells] = number
        placed |= new
        if candidates == placed:
            break
        new = 0
        for kind in rules.kinds:
            new |= (_singles(candidates, kind) or 0) & ~placed
        if not new:
            before, candidates = candidates, rules.without_locked_candidates(candidates)
            if candidates == before:
                new = rules.narrowest_choice(candidates) & _givens(solution)
    return rounds


def clash(grid: str) -> str | None:
    """Describe the first digit that a row, column or box holds twice."""
    for name, cells in board_of(len(grid)).units.items():
        digits = sorted(grid[cell] for cell in cells if grid[cell] != "0")
        for digit, following in itertools.pairwise(digits):
            if digit == following:
                return f"{name} holds {digit} twice"
    return None


def solves(grid: str, puzzle: str) -> bool:
    """Whether `grid` is full, valid and keeps the givens. Any of several solutions passes."""
    digits = board_of(len(puzzle)).digits
    if len(grid) != len(puzzle) or not set(grid) <= set(digits) or clash(grid):
        return False
    return all(given in ("0", digit) for given, digit in zip(puzzle, grid, strict=True))
