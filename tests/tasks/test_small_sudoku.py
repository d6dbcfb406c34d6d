"""The 6x6 board, checked against rules that are written out here."""

import itertools

import numpy as np
import pytest

import dlm_jax
from dlm_jax import UserError
from dlm_jax.checkpoints.model import describe
from dlm_jax.tasks.data.source import Source
from dlm_jax.tasks.sudoku import solver, task
from dlm_jax.tasks.sudoku.board import SIX
from dlm_jax.tasks.sudoku.generator import generate_puzzle, shuffle
from dlm_jax.tasks.task import Example
from dlm_jax.training.denoiser.data.sudoku import SudokuData, as_grids
from dlm_jax.training.denoiser.from_scratch import FromScratch, Shape

SMALL = task.SUDOKU.protocol("small")
PUZZLES = [generate_puzzle("test", index, SIX) for index in range(8)]


def completions(grid):
    if (cell := grid.find("0")) < 0:
        return [grid]
    rows = np.array(list(grid)).reshape(6, 6)
    row, column = divmod(cell, 6)
    top, left = row // 2 * 2, column // 3 * 3
    taken = {*rows[row], *rows[:, column], *rows[top : top + 2, left : left + 3].ravel()}
    tried = (grid.replace("0", digit, 1) for digit in sorted(set("123456") - taken))
    return [whole for of in tried for whole in completions(of)]


def as_text(digits):
    return "".join(map(str, digits))


def test_a_puzzle_has_sixteen_givens_and_one_solution():
    for givens, solution, _ in PUZZLES:
        assert completions(givens) == [solution] and givens.count("0") == 36 - 16


def test_without_its_spare_givens_a_puzzle_needs_every_one():
    givens = solver.without_spare_givens(PUZZLES[0].solution, range(36))
    assert completions(givens) == [PUZZLES[0].solution]
    for cell in (at for at, digit in enumerate(givens) if digit != "0"):
        fewer = givens[:cell] + "0" + givens[cell + 1 :]
        assert sorted(solver.solutions(fewer)) == completions(fewer) != [PUZZLES[0].solution]


def test_every_filling_of_the_diagonal_boxes_has_a_solution():
    for box in map(as_text, itertools.permutations("123456")):
        assert any(solver.solutions(f"123000456000000{box[:3]}000{box[3:]}".ljust(36, "0")))


def test_a_shuffled_puzzle_is_still_solved_by_its_shuffled_solution():
    grids = as_grids(PUZZLES)
    shuffled = shuffle(grids, np.random.default_rng(0), 3)
    for before, (givens, _, solution, rounds) in zip(grids, shuffled, strict=True):
        assert completions(as_text(givens)) == [as_text(solution)] != [as_text(before[2])]
        assert ((rounds == 0) == (givens != 0)).all()


@pytest.mark.parametrize("layout", ["in_place", "prompted", "moves"])
def test_a_training_row_is_the_right_answer_to_the_prompt_that_a_run_makes(layout):
    data = SudokuData(puzzles=1, layout=layout, size="6x6")
    grids = as_grids(PUZZLES[:1])
    rows = data.sequences(grids, np.random.default_rng(0))
    fields = {"puzzle": as_text(shuffle(grids, np.random.default_rng(0), 3)[0, 0])}
    shape = Shape(width=8, layers=1, heads=2, mlp_width=8, causal=layout == "moves")
    model = FromScratch(shape, data).describe()

    prompts = task.prompts([Example(0, fields)], model)
    asked = prompts.tokens[0] + [model.config.mask_id] * prompts.response_length
    assert asked == (rows.tokens * ~rows.masked)[0].tolist()
    whole, part = (model.tokenizer.decode(of) for of in (rows.tokens[0], asked))
    assert task.sound(fields, whole).correct and not task.sound(fields, part).correct


def test_a_generated_example_is_graded_through_the_public_function():
    (example,) = itertools.islice(task.examples(Source(""), SMALL), 1)
    assert example.fields == {"puzzle": PUZZLES[0].givens}
    assert dlm_jax.grade("sudoku", example.fields, PUZZLES[0].solution).correct
    assert not dlm_jax.grade("sudoku", example.fields, PUZZLES[1].solution).correct


def test_a_file_or_a_model_for_the_other_size_is_refused():
    with pytest.raises(UserError, match="6x6 are generated"):
        task.examples(Source("puzzles.csv"), SMALL)
    with pytest.raises(UserError, match="6x6 are generated"):
        SudokuData.parse({"puzzles": 1, "size": "6x6", "data": "puzzles.npy"})
    with pytest.raises(UserError, match="not made for a Sudoku of 6x6"):
        task.prompts([Example(0, {"puzzle": PUZZLES[0].givens})], describe("sudoku_small"))
