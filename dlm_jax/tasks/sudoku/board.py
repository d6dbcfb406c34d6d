"""The shapes of a Sudoku: the usual 9x9, and a 6x6 that small causal models can learn."""

import dataclasses
import functools


@dataclasses.dataclass(frozen=True)
class Board:
    box_height: int
    box_width: int
    least_givens: int = 0
    """A generated puzzle has at least this many givens, even if fewer would fix its solution."""

    @property
    def side(self) -> int:
        return self.box_height * self.box_width

    @property
    def cells(self) -> int:
        return self.side**2

    @property
    def digits(self) -> str:
        return "123456789"[: self.side]

    @functools.cached_property
    def groups(self) -> tuple[tuple[int, ...], ...]:
        """Each cell's row, column, box, band and stack, as a model's `position_groups`."""

        def of_cell(cell: int) -> tuple[int, ...]:
            row, column = divmod(cell, self.side)
            band, stack = row // self.box_height, column // self.box_width
            return row, column, self.box_height * band + stack, band, stack

        return tuple(zip(*map(of_cell, range(self.cells)), strict=True))

    @functools.cached_property
    def units(self) -> dict[str, list[int]]:
        """The cells of each row, column and box, by names such as "row 1"."""
        return {
            f"{kind} {number + 1}": [cell for cell, of in enumerate(unit_of) if of == number]
            for kind, unit_of in zip(("row", "column", "box"), self.groups[:3], strict=True)
            for number in range(self.side)
        }


NINE, SIX = Board(3, 3), Board(2, 3, least_givens=16)
BOARDS = {"9x9": NINE, "6x6": SIX}


def board_of(cells: int) -> Board:
    return {board.cells: board for board in BOARDS.values()}[cells]
