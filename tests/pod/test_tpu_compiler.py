"""A few of the real 7-8B programs under XLA:TPU. tools/tpu_compile makes them all."""

import importlib.util
import re

import pytest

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
        ("decode", "llada-8b", "v6e:2x4"),
        ("train", "llada-8b", "v5e:16x16"),
    ],
)
def test_it_compiles_fits_and_moves_nothing_large(kind, model, topology):
    case = Case(kind, model, Topology.parse(topology))
    outcome = compile_case(case)

    assert outcome.memory < case.topology.memory
    assert 0.5 < case.program().estimate(*case.mesh, case.rows) / outcome.memory < 2
    assert outcome.collectives and not outcome.faults()


def test_plan_uses_the_compiler(dlm):
    flags = ("--topology=v5e:2x2", "--config.batch_size=4096", "--config.methods=threshold")
    status, out, _ = dlm("plan", "sudoku_ordering", *flags)

    assert status == 0
    assert re.search(r"Memory per chip: 0\.\d\d GB of 16\.9 GB \(from the TPU compiler\)", out)
