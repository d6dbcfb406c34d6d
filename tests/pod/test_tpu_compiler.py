"""A few of the real 7-8B programs under XLA:TPU. tools/tpu_compile makes them all."""

import importlib.util
import re

import pytest

from dlm_jax.preflight import plan
from dlm_jax.preflight.topology import Topology
from tools.tpu_compile.cases import Case, compile_case

pytestmark = pytest.mark.pod


@pytest.fixture(autouse=True)
def compiler(offline):
    if not importlib.util.find_spec("libtpu"):
        pytest.skip("the TPU compiler is not installed; add the tpu extra")


@pytest.mark.parametrize(
    ("kind", "model", "topology"),
    [
        ("decode", "dream-7b", "v5e:2x4"),
        ("train", "llada-8b", "v5e:16x16"),
    ],
)
def test_it_compiles_fits_and_moves_nothing_large(kind, model, topology):
    case = Case(kind, model, Topology.parse(topology))
    outcome = compile_case(case)

    assert outcome.memory < case.topology.memory
    assert 0.5 < case.program().estimate(*case.mesh, case.rows) / outcome.memory < 2
    assert outcome.collectives and not outcome.faults()


def test_a_data_parallel_decode_has_no_large_collective():
    """At a tiny shape: the real one takes minutes to compile."""
    outcome = compile_case(Case("decode", "tiny", Topology.parse("v6e:2x4")))
    assert 0 < max(each.size for each in outcome.collectives) <= 16


def test_plan_uses_the_compiler(dlm, monkeypatch):
    monkeypatch.setattr(plan, "MOST_ROWS", 2)
    flags = ("--topology=v5e:1x1", "--config.batch_size=1", "--config.limit=1")
    status, out, _ = dlm("plan", "sudoku_ordering", *flags)

    assert status == 0
    assert re.search(r"Memory per chip: 0\.\d\d GB of 16\.9 GB \(from the TPU compiler\)", out)
    assert "Largest batch_size that fits: 2 or more." in out
