"""Sudoku as a task. Files hold 9x9 puzzles, and the protocol `small` generates 6x6 ones."""

import itertools
import re
import statistics
from collections.abc import Iterator, Mapping
from typing import Any

from dlm_jax.checkpoints.model import Description
from dlm_jax.errors import UserError, require_choice
from dlm_jax.storage import Json
from dlm_jax.tasks import numerals
from dlm_jax.tasks.data.source import Source
from dlm_jax.tasks.protocol import Protocol
from dlm_jax.tasks.sudoku import arrays, files, layouts, solver
from dlm_jax.tasks.sudoku.board import BOARDS, NINE, Board, board_of
from dlm_jax.tasks.sudoku.generator import generate_puzzle
from dlm_jax.tasks.task import Example, Grade, Prompts, Task


def examples(source: Source, protocol: Protocol) -> Iterator[Example]:
    """Read a file's puzzles or, by default, generate them, from a stream for each split."""
    require_choice("size of a Sudoku", size := protocol.variant or "9x9", BOARDS)
    board = BOARDS[size]
    if source.data and board != NINE:
        raise UserError(f"Puzzles of {size} are generated. Leave data empty, or change protocol.")
    if source.data:
        read = arrays.read_puzzles if arrays.holds_array(source.data) else files.read_puzzles
        listed = read(source.data)
        puzzles = ((givens, level or solver.level(givens)) for givens, level in listed)
    else:
        generated = (generate_puzzle(source.split, at, board) for at in itertools.count())
        puzzles = ((puzzle.givens, puzzle.level) for puzzle in generated)
    return (Example(at, {"puzzle": givens}, level) for at, (givens, level) in enumerate(puzzles))


def prompts(examples: list[Example], model: Description) -> Prompts:
    """Use the layout that the model's vocabulary was made for, or else mask the blanks in place."""
    puzzles = [example.fields["puzzle"] for example in examples]
    board, id_of = board_of(len(puzzles[0])), model.tokenizer.token_id

    def has_ids_of(layout: layouts.Layout) -> bool:
        return list(map(id_of, layout.alphabet)) == list(range(len(layout.alphabet)))

    if has_ids_of(layouts.moves(board)):
        return Prompts([_as_moves(puzzle, board) for puzzle in puzzles], 0)
    if has_ids_of(layout := layouts.prompted(board)):
        texts = [puzzle + layouts.SEPARATOR for puzzle in puzzles]
        return Prompts([list(map(layout.alphabet.index, text)) for text in texts], board.cells + 1)
    if any(len(of) != board.cells for of in model.config.position_groups):
        raise UserError(
            f"This model was not made for a Sudoku of {board.side}x{board.side}. "
            "The protocol small has 6x6 puzzles, and the others 9x9."
        )
    cells = {digit: id_of(digit) for digit in board.digits} | {"0": model.config.mask_id}
    cell_ids = {cell: id_ for cell, id_ in cells.items() if id_ is not None}
    if cell_ids != cells:
        raise UserError(
            "Sudoku needs a model with tokens for the mask and each digit, such as sudoku_small."
        )
    return Prompts([[cell_ids[cell] for cell in puzzle] for puzzle in puzzles], 0)


def _as_moves(puzzle: str, board: Board) -> list[int]:
    givens = (at for at, digit in enumerate(puzzle) if digit != "0")
    first, layout = layouts.first_name(board), layouts.moves(board)
    tokens = [token for at in givens for token in (first + at, int(puzzle[at]))]
    return tokens + [layout.alphabet.index(layouts.MASK)] * (layout.length - len(tokens))


def check(row: Any) -> Json:
    values = row.values() if isinstance(row, Mapping) else row
    line = row if isinstance(row, str) else "\t".join(map(str, values))
    if re.fullmatch(r"[0-6]{36}", line) and any(solver.solutions(line)):  # A generated 6x6 puzzle.
        return {"puzzle": line}
    return {"puzzle": files.parse_line(line).givens}


def sound(fields: Json, output: str) -> Grade:
    answer = _grid_in(output, board_of(len(fields["puzzle"])))
    return Grade(answer is not None and solver.solves(answer, fields["puzzle"]), answer)


def with_cells(fields: Json, output: str) -> Grade:
    """Also measure the share of blanks that are filled rightly, which tells weak models apart."""
    grade, puzzle = sound(fields, output), fields["puzzle"]
    cells = zip(puzzle, grade.answer or puzzle, next(solver.solutions(puzzle)), strict=True)
    right = [grade.correct or written == true for given, written, true in cells if given == "0"]
    return grade._replace(measures={"cells_right": statistics.fmean(right or [grade.correct])})


def _grid_in(output: str, board: Board) -> str | None:
    """Find the last whole grid, whatever is drawn between them, or else moves such as r1c2=5."""
    runs = re.findall(r"[0-9]+", re.sub(r"[\s,|+\-\[\]]", "", numerals.normalise(output)))
    if whole := next((run for run in reversed(runs) if len(run) == board.cells), None):
        return str(whole)
    moves = dict(re.findall(r"(r[1-9]c[1-9])=([1-9])", output))
    names = (f"r{row}c{column}" for row in board.digits for column in board.digits)
    return "".join(moves.get(name, "0") for name in names) if moves else None


SUDOKU = Task(
    examples=examples,
    check=check,
    protocols=[
        Protocol(),
        Protocol(name="with_cells", extractor="with_cells"),
        Protocol(name="small", extractor="with_cells", variant="6x6"),
    ],
    graders={"sound": sound, "with_cells": with_cells},
    own_prompts=prompts,
    default_size=200,
    takes_text=True,
    levels=solver.LEVELS,
)
