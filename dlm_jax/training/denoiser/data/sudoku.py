"""Sudoku as training sequences."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

import numpy as np
from jaxtyping import Int
from pydantic import PositiveInt, model_validator

from dlm_jax import hosts, storage
from dlm_jax.errors import UserError
from dlm_jax.storage import Json
from dlm_jax.tasks.sudoku import arrays, layouts, solver
from dlm_jax.tasks.sudoku.board import BOARDS, NINE, Board
from dlm_jax.tasks.sudoku.generator import Puzzle, generate_puzzle, shuffle
from dlm_jax.training.denoiser.data.base import TrainingData, Vocabulary
from dlm_jax.training.denoiser.objective import Corpus, Sequences
from dlm_jax.training.trainer import Progress
from dlm_jax.validation import Probability


class SudokuData(TrainingData):
    layout: Literal["in_place", "prompted", "moves"] = "in_place"
    """The cells with masks in the blanks; the puzzle and then its solution; or, for a causal
    model, each cell's name and digit with the givens first."""
    puzzles: PositiveInt
    """How many to train on."""
    validation_puzzles: PositiveInt = 128
    stalled_share: Probability = 0.0
    """How often a puzzle that singles cannot finish is shown with its singles already filled."""
    order: Literal["solver", "reading", "random"] = "solver"
    """The order of the blanks among the moves."""
    data: str = ""
    """Shah et al.'s array, whose first `puzzles` take the place of generated ones."""
    size: Literal["9x9", "6x6"] = "9x9"

    @model_validator(mode="after")
    def _suits_the_puzzles(self) -> Self:
        if self.stalled_share and (self.data or self.layout == "moves"):
            raise UserError("Set sudoku.stalled_share=0: it needs generated puzzles, and no moves.")
        if self.data and self.board != NINE:
            raise UserError(f"Puzzles of {self.size} are generated. Leave sudoku.data empty.")
        return self

    @property
    def board(self) -> Board:
        return BOARDS[self.size]

    @property
    def vocabulary(self) -> Vocabulary:
        layout = layouts.LAYOUTS[self.layout](self.board)
        vocabulary = Vocabulary.of_symbols(layout.alphabet, layouts.MASK, layout.end)
        places = (*[-1] * layouts.first_name(self.board), *range(self.board.cells))
        if self.layout == "moves":
            return vocabulary._replace(places=places, causal=True)
        return vocabulary._replace(causal=False) if self.layout == "in_place" else vocabulary

    @property
    def length(self) -> int:
        return layouts.LAYOUTS[self.layout](self.board).length

    def fingerprints(self) -> Json:
        if not self.data:
            return {}
        arrays.read_grids(self.data, 1)  # So that a wrong file is refused at once.
        return {"sudoku.data": storage.checksum(self.data)}

    def corpus(self, batch_size: int, folder: Path, progress: Progress) -> Corpus:
        if self.data:
            grids = arrays.read_grids(self.data, self.puzzles)[:, [0, 0, 1, 2]]
        else:
            kept_in = folder / "puzzles.csv"
            grids = as_grids(training_puzzles(self.puzzles, kept_in, progress, self.board))
        numbers = range(self.validation_puzzles)
        held_out = [generate_puzzle("validation", at, self.board) for at in numbers]

        def draw(step: int, rng: np.random.Generator) -> Sequences:
            return self.sequences(grids[rng.integers(len(grids), size=batch_size)], rng)

        return Corpus(draw, self.sequences(as_grids(held_out), np.random.default_rng(0)))

    def sequences(
        self, grids: Int[np.ndarray, "puzzles 4 cells"], rng: np.random.Generator
    ) -> Sequences:
        """Rewrite each of the `grids`, which `as_grids` makes, by a random symmetry."""
        shuffled = shuffle(grids, rng, 3)
        givens, stalled, solution, rounds = (shuffled[:, view] for view in range(4))
        if self.layout == "moves":
            return self._moves(givens == 0, solution, rounds, rng)
        givens = np.where(rng.random((len(grids), 1)) < self.stalled_share, stalled, givens)
        if self.layout == "in_place":
            return Sequences(solution, givens == 0)
        symbols = "0", layouts.SEPARATOR, layouts.END
        blank, separator, end = map(layouts.prompted(self.board).alphabet.index, symbols)
        column = np.ones((len(grids), 1), np.int32)
        puzzle = np.where(givens == 0, blank, givens)
        tokens = np.hstack([puzzle, separator * column, solution, end * column])
        answer = np.arange(tokens.shape[1]) > self.board.cells
        return Sequences(tokens, np.broadcast_to(answer, tokens.shape))

    def _moves(
        self, blank: np.ndarray, solution: np.ndarray, rounds: np.ndarray, rng: np.random.Generator
    ) -> Sequences:
        """The givens come first. Cells that tie are in reading order."""
        turns = {"solver": rounds, "reading": np.zeros(1), "random": rng.random(blank.shape)}
        cells = np.argsort(blank * (1.0 + turns[self.order]), kind="stable")
        names = layouts.first_name(self.board) + cells
        moves = np.stack([names, np.take_along_axis(solution, cells, 1)], -1)
        return Sequences(moves.reshape(len(cells), -1), np.sort(blank).repeat(2, axis=1))


def as_grids(puzzles: Sequence[Puzzle]) -> Int[np.ndarray, "puzzles 4 cells"]:
    """Each puzzle's givens, the grid at which singles stall (or the givens), its solution, and the
    round in which the solver fills each cell."""

    def views(puzzle: Puzzle) -> list[list[int]]:
        stalled = solver.after_singles(puzzle.givens)
        grids = puzzle.givens, stalled if "0" in stalled else puzzle.givens, puzzle.solution
        rounds = solver.solving_order(puzzle.givens, puzzle.solution)
        return [*(list(map(int, grid)) for grid in grids), rounds]

    return np.array(list(map(views, puzzles)), np.uint8)


def training_puzzles(
    count: int, kept_in: Path, progress: Progress, board: Board = NINE
) -> list[Puzzle]:
    """Only about 50 are generated a second, so they are saved as they come, for resuming."""
    lines = storage.read_text(kept_in).split("\n")[1:-1] if kept_in.exists() else []
    puzzles = [Puzzle(*line.split(",")) for line in lines[:count]]
    while len(puzzles) < count:
        puzzles.append(generate_puzzle("train", len(puzzles), board))
        progress("generating puzzles", len(puzzles), count, "")
        if (len(puzzles) % 1000 == 0 or len(puzzles) == count) and hosts.is_leader():
            rows = [("puzzle", "solution", "level"), *puzzles]
            storage.write_text(kept_in, "".join(",".join(row) + "\n" for row in rows))
    return puzzles
