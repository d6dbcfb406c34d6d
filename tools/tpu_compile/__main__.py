"""tools/offline python -m tools.tpu_compile"""

import argparse
import fnmatch
import math
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor

import jax

from tools.tpu_compile import scaling
from tools.tpu_compile.cases import Outcome, all_cases, compile_case


def _memory_row(outcome: Outcome) -> list[str]:
    case = outcome.case
    estimate = case.program().estimate(*case.mesh, case.rows)
    memory = f"{outcome.memory / 1e9:.1f}" if math.isfinite(outcome.memory) else "does not fit"
    return [
        case.kind,
        case.model,
        str(case.topology),
        str(case.mesh),
        memory,
        f"{estimate / 1e9:.1f}",
    ]


def _scaling_row(outcome: Outcome) -> list[str]:
    """More chips only add data shards, so each chip runs the same program on any slice."""
    case = outcome.case
    slices = [
        outcome._replace(case=case._replace(topology=case.topology._replace(shape=shape)))
        for shape in ("2x4", "8x8", "16x16")
    ]
    columns = [
        [f"{scaling.gsm8k_seconds(each, cached=False):.0f}" for each in slices],
        [f"{scaling.gsm8k_seconds(each, cached=True):.0f}" for each in slices],
        [f"{scaling.policy_seconds(each) / 3600:.2f}" for each in slices],
    ]
    return [case.model, case.topology.chip, *map(" / ".join, columns)]


def _print_table(header: str, rows: list[list[str]]) -> None:
    names = header.split("|")
    print()
    for row in (names, ["---"] * len(names), *rows):
        print("| " + " | ".join(row) + " |")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.tpu_compile")
    parser.add_argument("only", nargs="*", default=["*"], help="such as 'decode/*/v5e:2x4'")
    parser.add_argument("--jobs", type=int, default=2, help="compilations at a time")
    arguments = parser.parse_args()
    cases = [
        c for c in all_cases() if any(fnmatch.fnmatch(str(c), only) for only in arguments.only)
    ]
    if not cases:
        parser.error(f"nothing matches. A case is named like {all_cases()[0]}")
    if not cases[0].topology.has_compiler:
        parser.error("the TPU compiler is missing. Install the tpu extra")

    outcomes = []
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        for outcome in pool.map(compile_case, cases):
            print(*_memory_row(outcome), *outcome.faults(), file=sys.stderr, flush=True)
            outcomes.append(outcome)
    _print_table(
        "Step|Model|Slice|Mesh|Compiler, GB|Estimate, GB", list(map(_memory_row, outcomes))
    )
    decodes = {
        (outcome.case.model, outcome.case.topology.chip): outcome
        for outcome in outcomes
        if outcome.case.kind == "decode" and math.isfinite(outcome.memory)
    }
    header = "Model|Chip|GSM8K row, s|With the dual cache, s|Policy training, h"
    _print_table(header, list(map(_scaling_row, decodes.values())))
    print("\nEstimates, on 8 / 64 / 256 chips.")
    if faulty := [str(outcome.case) for outcome in outcomes if outcome.faults()]:
        print(f"Large collectives that should not be there: {', '.join(faulty)}", file=sys.stderr)
    return bool(faulty)


if __name__ == "__main__":
    os.environ["JAX_PLATFORMS"] = "cpu"  # Chips that are attached may be in use.
    jax.config.update("jax_platforms", "cpu")
    sys.exit(main())
