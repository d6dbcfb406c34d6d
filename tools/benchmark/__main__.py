"""python -m tools.benchmark"""

import argparse
import importlib.metadata
import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from dlm_jax.errors import UserError
from tools.benchmark import comparisons, contest, jobs, ours, puzzles, tables
from tools.benchmark.comparisons import BASELINE, OURS, PEERS
from tools.benchmark.workloads import BLOCK, SHAPES, Work

_JOBS = jobs.TIMED | jobs.COUNTED
_WORKS = (*comparisons.NAMES, *_JOBS, "puzzles")


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark", description=contest.__doc__)
    add = parser.add_argument
    add("--shape", nargs="+", choices=SHAPES, help="default: small on a CPU, else both real ones")
    add("--work", nargs="+", choices=_WORKS, default=_WORKS, help="batched is the dual cache")
    add("--peer", nargs="*", choices=PEERS, help="default: both, where torch can run")
    add("--baseline", metavar="COMMIT", help="also time this commit of dlm-jax")
    add("--prompt", type=_positive, default=512)
    add("--response", nargs="+", type=_positive, default=[64, 256])
    add("--batch", type=_positive, default=16)
    add("--repeats", type=_positive, default=3)
    add("--dtype", choices=("float32", "bfloat16"), help="default: float32 on a CPU only")
    add("--puzzles", default="", metavar="FILE", help="Sudokus; default: 200 generated ones")
    add("--puzzle-count", type=_positive, default=2000)
    arguments = parser.parse_args()
    if any(length % BLOCK for length in arguments.response):
        parser.error(f"--response must be a multiple of the block, {BLOCK}")
    if arguments.peer and not importlib.util.find_spec("torch"):
        parser.error("--peer needs torch. Install the oracle extra")
    return arguments


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def run(arguments: argparse.Namespace, scratch: Path) -> int:
    if arguments.puzzles:
        puzzles.read_examples(arguments.puzzles, 1)  # A bad file fails now, not at the end.
    baseline = _checked_out(arguments.baseline, scratch) if arguments.baseline else None
    platform, device = contest.elsewhere(ours.device)
    on_cpu, peers = platform == "cpu", arguments.peer
    if peers is None:
        peers = list(PEERS) if importlib.util.find_spec("torch") and platform != "tpu" else []
    dtype = arguments.dtype or ("float32" if on_cpu else "bfloat16")
    packages = ["jax", *(["torch", "transformers"] if peers else [])]
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    print(f"{device}, {dtype}; {versions}. Median (range) of {arguments.repeats} repeats.")

    faults: list[str] = []
    codes = [BASELINE] * bool(baseline) + [PEERS[peer] for peer in peers]
    for shape in arguments.shape or (["small"] if on_cpu else ["llada-8b", "dream-7b"]):
        like, contests = (
            Work(shape, dtype, "", arguments.batch, arguments.prompt, 0, BLOCK, BLOCK),
            [],
        )
        for each in comparisons.comparisons(arguments.work, like, arguments.response, codes):
            contests.append(held := contest.hold(each, arguments.repeats, on_cpu, baseline))
            print(*tables.speed([held]).splitlines()[2:], sep="\n", file=sys.stderr)
            parted = [name for name in each.rivals if held.agreement(name) not in (1, None)]
            if dtype == "float32":  # In bfloat16, rounding alone parts them.
                faults += [f"{each.title}: the tokens of {name} are not ours." for name in parted]
        if contests:
            print(f"\n## {shape}: random weights and a fixed schedule\n")
            print(tables.speed(contests), tables.rates(contests), sep="\n\n", flush=True)
    if names := [name for name in arguments.work if name in _JOBS]:
        print(f"\n## Whole jobs\n\n{_jobs(names, arguments.repeats, baseline)}", flush=True)
    if "puzzles" in arguments.work:
        decodes = contest.elsewhere(puzzles.decodes, arguments.puzzles, arguments.puzzle_count)
        print(f"\n## Sudoku: threshold {puzzles.LEVEL}, batch {puzzles.BATCH_SIZE}")
        print(f"\n{puzzles.table(decodes)}")
    print(*faults, sep="\n", file=sys.stderr)
    return bool(faults)


def _checked_out(commit: str, scratch: Path) -> Path:
    command = ["git", "archive", commit, "dlm_jax", "configs", "tools"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        raise UserError(f"--baseline must be a commit of this repository, not {commit!r}.")
    subprocess.run(["tar", "-x", "-C", scratch], input=archive.stdout, check=True)
    return scratch


def _jobs(names: list[str], repeats: int, baseline: Path | None) -> str:
    """The releases take turns. Jobs that only count are run once."""
    codes = {OURS: None} | ({BASELINE: baseline} if baseline else {})
    found: dict[str, dict[str, list[float]]] = {}
    for name in names:
        for code in list(codes) * (repeats if name in jobs.TIMED else 1):
            for figure, value in contest.elsewhere(_JOBS[name], code=codes[code]).items():
                found.setdefault(figure, {}).setdefault(code, []).append(value)
    rows = [
        [figure, *(tables.spread(each[of], ".1f") if of in each else "" for of in codes)]
        for figure, each in found.items()
    ]
    return tables.table(["Figure", *codes], rows)


if __name__ == "__main__":
    # The contenders share a GPU, and compile times are from cold.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("JAX_ENABLE_COMPILATION_CACHE", "false")
    with tempfile.TemporaryDirectory() as empty:
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", f"{empty}/inductor")
        try:
            sys.exit(run(_parse(), Path(empty)))
        except UserError as error:
            sys.exit(str(error))
