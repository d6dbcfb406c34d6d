"""Everything to measure on an accelerator: python -m tools.benchmark.checklist OUT

It stops in time for a lease of ten minutes. Run it again, and it goes on where it stopped.
OUT/tables.md holds all that has been measured so far.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

_LEAST_SECONDS = 30  # Nothing new is started with less time left.
_SECONDS_TO_SAVE = 20


def items(tiny: bool) -> dict[str, str]:
    """The benchmark's flags for each item, the most important first."""
    full = {"llada-8b": "tiny", "dream-7b": "tiny", "sdar-8b": "tiny-blocks"}
    full["llada2-mini"] = "tiny-experts"
    plan = [("llada-8b", of) for of in ("dual", "int8", "batched")] + [("llada2-mini", "exact")]
    plan += [("llada-8b", of) for of in ("none", "prefix")]
    plan += [("dream-7b", of) for of in ("dual", "batched", "none", "prefix")]
    plan += [("sdar-8b", "exact"), ("sdar-8b", "exact-batched"), ("llada2-mini", "exact-batched")]
    plan += [("llada-8b", of) for of in ("drafts", "refresh", "policies")]
    sizes = "--response 32 --prompt 32 --batch 2 --repeats 1 --peer" if tiny else "--response 256"
    return {
        f"{shape} {work}": f"--shape {full[shape] if tiny else shape} --work {work} {sizes}"
        for shape, work in plan
    }


def run_until(deadline: float, words: list[str], out: Path) -> tuple[int | None, str]:
    """The status is None if the time ran out. PyTorch's compiled kernels are kept for a retry."""
    environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(out / "inductor")}
    command = [sys.executable, "-m", *words]
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            printed = process.communicate(timeout=deadline - time.monotonic())[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGTERM)  # A training saves its state on this signal.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=_SECONDS_TO_SAVE)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            return None, ""
    return process.returncode, printed


def train(deadline: float, out: Path, tiny: bool) -> str:
    """Train the ordering paper's plain Sudoku model for the time that is left."""
    folder = out / "sudoku_paper_6m"
    small = "steps=2", "batch_size=2", "sudoku.puzzles=4", "sudoku.validation_puzzles=2"
    keys = [f"--config.{key}" for key in small if tiny]
    run_until(deadline, ["dlm_jax", "train", "sudoku_paper_6m", "--out", str(folder), *keys], out)
    if not (log := folder / "metrics.jsonl").is_file() or not log.read_text().strip():
        return "*Not run.*\n"
    last = json.loads(log.read_text().splitlines()[-1])
    steps = json.loads((folder / "config.json").read_text())["config"]["steps"]
    return f"{last['step']:,} of {steps:,} steps. The last line of its log: `{last}`\n"


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m tools.benchmark.checklist", description=__doc__
    )
    parser.add_argument("out", type=Path, help="a folder")
    parser.add_argument("--minutes", type=float, default=9, help="stop after so long; default: 9")
    parser.add_argument("--tiny", action="store_true", help="try it at tiny sizes, on any device")
    arguments = parser.parse_args()
    out, deadline = arguments.out.resolve(), time.monotonic() + 60 * arguments.minutes
    out.mkdir(parents=True, exist_ok=True)

    sections, is_complete, has_failed = [], True, False
    for name, flags in items(arguments.tiny).items():
        path, text = out / f"{name.replace(' ', '.')}.md", "*Not run.*\n"
        if not path.is_file() and deadline - time.monotonic() > _LEAST_SECONDS:
            status, printed = run_until(deadline, ["tools.benchmark", *flags.split()], out)
            if status == 0:
                path.write_text(printed)
            elif status is not None:
                text, has_failed = f"**It failed,** with status {status}.\n\n{printed}", True
        is_complete &= path.is_file() or text != "*Not run.*\n"
        text = path.read_text() if path.is_file() else text
        sections.append(f"# {name}\n\n`python -m tools.benchmark {flags}`\n\n{text}")
    has_time = is_complete and deadline - time.monotonic() > _LEAST_SECONDS
    trained = train(deadline, out, arguments.tiny) if has_time else "*Not run this time.*\n"
    (out / "tables.md").write_text("\n".join([*sections, f"# sudoku_paper_6m\n\n{trained}"]))
    print(f"Wrote {out / 'tables.md'}." + ("" if is_complete else " Run it again for the rest."))
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
