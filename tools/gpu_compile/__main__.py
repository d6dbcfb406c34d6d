"""python -m tools.gpu_compile"""

import argparse
import fnmatch
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from dlm_jax.preflight import cards
from tools.gpu_compile import reading
from tools.gpu_compile.cases import CASES, FURTHER_CASES, compile_case, faults


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.gpu_compile")
    parser.add_argument("only", nargs="*", help="such as 'decode_*', or '*'; default: those of CI")
    parser.add_argument("--jobs", type=int, default=2, help="compilations at a time")
    parser.add_argument("--programs", type=Path, metavar="FOLDER", help="write their text there")
    arguments = parser.parse_args()
    cases = [
        case
        for case in (CASES + FURTHER_CASES if arguments.only else CASES)
        if any(fnmatch.fnmatch(str(case), only) for only in arguments.only or ["*"])
    ]
    if not cases:
        parser.error(f"nothing matches. A case is named like {CASES[0]}")
    if not cards.has_compiler():
        parser.error("the GPU compiler is missing. Install the cuda extra")

    has_failed = False
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        for case, (memory, program) in zip(cases, pool.map(compile_case, cases), strict=True):
            if arguments.programs:
                arguments.programs.mkdir(parents=True, exist_ok=True)
                (arguments.programs / f"{case}.txt").write_text(program)
            found, count = faults(case, program), reading.kernels_per_layer(program)
            figures = f"{memory / 1e9:.2f} GB" + f", {count} kernels a layer" * bool(count)
            print(f"{case}: {figures}", *found, sep="\n  FAULT: ", flush=True)
            has_failed |= bool(found)
    return int(has_failed)


if __name__ == "__main__":
    os.environ["JAX_PLATFORMS"] = "cpu"  # The workers inherit this. Attached cards may be in use.
    sys.exit(main())
