import functools
import itertools
import math

import jax
import numpy as np
import pytest
from scipy.stats import chisquare

from dlm_jax.tasks.sudoku import layouts, solver
from dlm_jax.tasks.sudoku.board import NINE
from dlm_jax.training.denoiser import objective as denoising
from dlm_jax.training.denoiser.data.sudoku import SudokuData, as_grids
from dlm_jax.training.denoiser.objective import Sequences
from dlm_jax.training.optimizer import OptimizerConfig, schedule
from tests.support import tiny
from tests.support.puzzles import FIRST
from tests.support.trainings import config_of


@pytest.mark.parametrize("family", ["llada", "dream"])
def test_the_loss_is_the_autoregressive_loss_averaged_over_all_orders(model, family):
    text = np.array([9, 5, 6, 7, 8])  # The first token is given.
    subsets = [s for size in range(1, 5) for s in itertools.combinations(range(1, 5), size)]
    masks = np.array([np.isin(range(5), subset) for subset in subsets])
    logits = model(family).logits(np.where(masks, tiny.MASK, text))
    log_p = dict(zip(subsets, np.asarray(jax.nn.log_softmax(logits)), strict=True))
    shift = family == "dream"

    by_orders = -np.mean(
        [
            log_p[tuple(sorted(order[turn:]))][position - shift, text[position]]
            for order in itertools.permutations(range(1, 5))
            for turn, position in enumerate(order)
        ]
    )
    network = model(family).network
    losses = jax.jit(functools.partial(denoising.losses, network, config_of()))
    each = losses(network.weights, Sequences(np.tile(text, (len(masks), 1)), masks))
    by_masks = sum(
        loss / 4 / math.comb(4, mask.sum()) for loss, mask in zip(each, masks, strict=True)
    )
    assert by_masks == pytest.approx(by_orders, rel=1e-5)


def test_corruption_draws_a_uniform_count_and_a_uniform_subset_of_the_open_positions():
    clean = Sequences(np.zeros((9000, 4), int), np.tile([True, False, True, True], (9000, 1)))
    masked = denoising.corrupt(clean, np.random.default_rng(0)).masked
    patterns, counts = np.unique(masked, axis=0, return_counts=True)

    assert not masked[:, 1].any()
    assert chisquare(counts, [3000 / math.comb(3, p.sum()) for p in patterns]).pvalue > 1e-3


def test_a_skew_favours_fully_masked_rows():
    clean = Sequences(np.zeros((4000, 16), int), np.ones((4000, 16), bool))
    masked = denoising.corrupt(clean, np.random.default_rng(0), reveal_skew=4).masked
    assert masked.all(-1).mean() == pytest.approx((1 / 16) ** 0.25, abs=0.03)


def test_the_prompted_layout_is_puzzle_separator_solution_end():
    data = SudokuData(layout="prompted", puzzles=1)
    tokens, masked, *_ = data.sequences(as_grids([FIRST]), np.random.default_rng(0))
    alphabet = layouts.prompted(NINE).alphabet
    puzzle, answer = "".join(alphabet[token] for token in tokens[0]).split("=")

    assert answer == next(solver.solutions(puzzle)) + "$"
    assert masked[0].tolist() == [False] * 82 + [True] * 82


def test_the_rate_warms_up_holds_and_decays():
    config = OptimizerConfig(learning_rate=1, warmup_steps=9, decay="linear", decay_share=0.5)
    rate = schedule(config, 2.0, steps=109)
    assert [rate(step) for step in (0, 9, 59, 84, 109)] == pytest.approx([0.2, 2, 2, 1, 0])
