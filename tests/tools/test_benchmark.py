import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tools.benchmark.comparisons import OURS
from tools.benchmark.contest import Contest, Timing
from tools.benchmark.ours import Ours
from tools.benchmark.workloads import Decoded, Work

ROOT = Path(__file__).parents[2]


def test_the_limit_counts_each_product_and_each_byte_once():
    work = Work("small", "float32", "dual", batch=2, prompt=512, response=32, block=32, steps=3)
    key_value, rest = 2 * 512 * 512, 2 * 512 * 512 + 3 * 512 * 1536 + 2 * 512 * 544
    head = 32 * 512 * 4096
    full = 8 * 544 * key_value + (7 * 544 + 32) * rest + head
    cached = 8 * 32 * (key_value + rest) + head
    weights = 8 * (4 * 512 * 512 + 3 * 512 * 1536 + 2 * 512) + 512 * 4096
    cache = 2 * 8 * 2 * 512 * 512

    assert work.least_seconds(1.0, np.inf) == 2 * 2 * (full + 2 * cached)
    assert work.least_seconds(np.inf, 1.0) == 4 * (3 * weights + 2 * cache)


def test_ratios_are_for_each_row_and_each_repeat():
    work = Work("tiny", "float32", "dual", 4, 32, 32, 32, 2)
    ours = Timing(work, [2.0, 4.0], 0, 0, np.array([[1, 2], [3, 4], [5, 6], [7, 8]]))
    peer = Timing(work._replace(batch=1), [1.0, 3.0], 0, 0, np.array([[1, 9]]))
    contest = Contest("", {OURS: ours, "peer": peer}, [1.0, 1.0], 1.0)

    assert contest.speed_ups("peer") == [2.0, 3.0]
    assert contest.agreement("peer") == 0.5


@pytest.mark.oracle
@pytest.mark.parametrize("cache", ["none", "prefix", "dual", "exact"])
def test_the_peer_gives_our_tokens(cache):
    from tools.benchmark.peer import Peer

    shape, prompt = ("tiny-blocks", 64) if cache == "exact" else ("tiny", 40)
    work = Work(shape, "float32", cache, batch=2, prompt=prompt, response=64, block=32, steps=5)
    tokens = Ours(work).decode(work.steps)

    assert len(np.unique(tokens)) > 20
    np.testing.assert_array_equal(Peer(work, compiled=False).decode(work.steps), tokens)


@pytest.mark.oracle
def test_a_replay_follows_another_decode_through_ties_and_nowhere_else():
    from tools.benchmark.peer import Peer

    work = Work("tiny", "float32", "dual", batch=1, prompt=40, response=64, block=32, steps=32)
    peer, rng = Peer(work, compiled=False), np.random.default_rng(0)
    other = Decoded(rng.integers(1, 256, (1, 64)), np.arange(64)[None] ^ 21)

    np.testing.assert_array_equal(peer.decode(32, ties_as=other), peer.decode(32))
    peer.model.lm_head.weight.zero_()  # Now every position and every token ties.
    np.testing.assert_array_equal(peer.decode(32, ties_as=other), other.tokens)


@pytest.mark.oracle
@pytest.mark.exhaustive
def test_the_command_prints_the_tables_that_it_has_rows_for():
    flags = "--shape=tiny --work batched puzzles --repeats 1 --peer eager"
    flags += " --prompt 32 --response 32"
    command = [sys.executable, "-m", "tools.benchmark", *flags.split(), "--puzzle-count=40"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout

    for text in (
        "% of the limit",
        "dual cache, 32+32 tokens, batch 16",
        "Peak GB",
        "ten times that",
    ):
        assert text in printed
    assert "Whole jobs" not in printed
