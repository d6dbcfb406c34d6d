"""Sudoku as moves for a causal model, and Shah et al.'s arrays of them."""

import jax
import numpy as np
import pytest

import dlm_jax
from dlm_jax import UserError
from dlm_jax.checkpoints.model import Model
from dlm_jax.runs import config_files
from dlm_jax.sharding import make_mesh
from dlm_jax.tasks.data.source import Source
from dlm_jax.tasks.sudoku import arrays, layouts, solver, task
from dlm_jax.tasks.sudoku.board import NINE
from dlm_jax.tasks.sudoku.generator import generate_puzzle
from dlm_jax.tasks.task import Example
from dlm_jax.training.denoiser.data.sudoku import SudokuData, as_grids
from dlm_jax.training.denoiser.from_scratch import FromScratch, Shape
from tests.support.puzzles import published_row

FIRST_CELL = layouts.first_name(NINE)
PUZZLES = [generate_puzzle("test", index) for index in range(6)]
EASY = next(puzzle for puzzle in PUZZLES if puzzle.level == "easy")


def moves_of(data, grids):
    rows = data.sequences(grids, np.random.default_rng(0))
    cells, digits = rows.tokens[0, ::2] - FIRST_CELL, rows.tokens[0, 1::2]
    return rows, list(zip(cells, digits, rows.masked[0, ::2], strict=True))


def is_single(grid, cell, digit):
    units = [unit for unit in solver.UNITS.values() if cell in unit]

    def fits(at, value):
        peers = {peer for unit in solver.UNITS.values() if at in unit for peer in unit}
        return not grid[at] and all(grid[peer] != value for peer in peers)

    is_naked = [value for value in range(1, 10) if fits(cell, value)] == [digit]
    return is_naked or any([at for at in unit if fits(at, digit)] == [cell] for unit in units)


@pytest.mark.parametrize(("order", "all_singles"), [("solver", True), ("reading", False)])
def test_only_in_the_solvers_order_is_each_move_of_an_easy_puzzle_forced(order, all_singles):
    data, grid, forced = SudokuData(puzzles=1, layout="moves", order=order), [0] * 81, []
    for cell, digit, is_learned in moves_of(data, as_grids([EASY]))[1]:
        forced += [is_single(grid, cell, digit)] if is_learned else []
        grid[cell] = digit
    assert len(forced) == EASY.givens.count("0") and all(forced) == all_singles


def test_a_training_row_is_the_right_answer_to_the_prompt_that_a_run_makes():
    data = SudokuData(puzzles=1, layout="moves")
    rows, moves = moves_of(data, as_grids(PUZZLES[:1]))
    givens = {cell: str(digit) for cell, digit, is_learned in moves if not is_learned}
    fields = {"puzzle": "".join(givens.get(cell, "0") for cell in range(81))}
    model = FromScratch(
        Shape(width=8, layers=1, heads=2, mlp_width=8, causal=True), data
    ).describe()

    assert task.prompts([Example(0, fields)], model).tokens == (rows.tokens * ~rows.masked).tolist()
    whole, part = (model.tokenizer.decode(rows.tokens[0, :end]) for end in (None, -2))
    assert dlm_jax.grade("sudoku", fields, whole).correct
    partly, blanks = dlm_jax.grade("sudoku", fields, part, "with_cells"), 81 - len(givens)
    assert not partly.correct and partly.measures == {"cells_right": (blanks - 1) / blanks}


def test_the_bias_follows_the_cell_that_a_move_names_and_nothing_looks_ahead():
    shape = Shape(
        width=8, layers=1, heads=2, mlp_width=8, causal=True, position_groups=(solver.ROWS,)
    )
    subject = FromScratch(shape, SudokuData(puzzles=1, layout="moves"))
    network, _ = subject.start(make_mesh((1, 1)), 0)
    network.weights["layers"]["group_bias"] *= 20  # Each token then sees its own row alone.
    tokens = np.ones((3, 162), np.int32)
    tokens[:, :6] = [FIRST_CELL + 40, 1, FIRST_CELL, 2, FIRST_CELL + 44, 3]
    tokens[1, 3], tokens[1, 5], tokens[2, 1] = 7, 7, 7  # Another row's and a later one; its row's.
    logits = jax.device_get(Model("", network, None).logits(tokens))[:, 4]
    np.testing.assert_allclose(logits[1], logits[0], atol=1e-6)
    assert np.abs(logits[2] - logits[0]).max() > 1e-3


def test_the_baselines_match_the_shipped_model_in_shape_and_each_other_in_tokens():
    models = config_files.load(config_files.find("sudoku_baselines"), {})["models"]
    shipped = config_files.load(config_files.find("sudoku_small"), {})["model"]
    for key in ("width", "layers", "heads", "mlp_width", "position_groups"):
        assert all(of["model"][key] == shipped[key] for of in models.values())
    lengths = [SudokuData(**of["sudoku"]).length for of in models.values()]
    assert (
        len(
            {
                of["steps"] * of["batch_size"] * n
                for of, n in zip(models.values(), lengths, strict=True)
            }
        )
        == 1
    )


def test_a_published_array_is_read_for_a_run_and_for_training(tmp_path):
    np.save(path := tmp_path / "Sudoku-test-data.npy", list(map(published_row, PUZZLES)))
    read = task.examples(Source(str(path)), task.SUDOKU.protocol(None))
    assert [of.fields["puzzle"] for of in read] == [puzzle.givens for puzzle in PUZZLES]

    givens, solution, turns = arrays.read_grids(path, 2)[1]
    assert "".join(map(str, solution)) == PUZZLES[1].solution
    assert np.argsort(turns).tolist() == [
        9 * r + c for r, c in np.reshape(published_row(PUZZLES[1])[1:], (81, 4))[:, :2]
    ]
    data = SudokuData(puzzles=2, validation_puzzles=1, layout="moves", data=str(path))
    batch = data.corpus(8, tmp_path, None).draw(1, np.random.default_rng(0))
    assert set(batch.masked.sum(-1) // 2) <= {PUZZLES[0].givens.count("0"), (givens == 0).sum()}


@pytest.mark.parametrize(
    ("column", "value", "named"),
    [(0, 90, "count of givens"), (1, 9, "each cell once"), (3, 0, "valid grid")],
)
def test_a_bad_row_of_an_array_is_named(tmp_path, column, value, named):
    rows = np.array(list(map(published_row, PUZZLES)))
    rows[2, column] = value
    np.save(tmp_path / "bad.npy", rows)
    with pytest.raises(UserError, match=f"row 3: .*{named}"):
        arrays.read_grids(tmp_path / "bad.npy", 9)


@pytest.mark.parametrize(
    ("array", "named"), [(np.zeros((2, 81)), "325"), (np.array([{}]), "Cannot")]
)
def test_other_arrays_are_refused(tmp_path, array, named):
    np.save(tmp_path / "other.npy", array)
    with pytest.raises(UserError, match=named):
        arrays.read_grids(tmp_path / "other.npy", 9)
