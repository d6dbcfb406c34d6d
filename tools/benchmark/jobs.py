"""Whole jobs, from a cold start. Each returns its figures by name."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import dlm_jax
from dlm_jax import FixedCount, Sampler, Threshold
from tools.benchmark.ours import random_model
from tools.benchmark.workloads import BLOCK, Work

Figures = dict[str, float]

LEVELS = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.99, 0.995, 0.999)
SWEEP_EXAMPLES, SWEEP_BATCH = 50, 40


def compiling() -> Figures:
    """Forty prompts of 15 to 1,510 tokens; then shorter responses, and a whole number's level."""
    model, programs = random_model(Work("tiny", "float32", "none", 1, 1, 1, 1, 1)), []

    def note(event: str, duration_secs: float, **details: str | int) -> None:
        if event.endswith("backend_compile_duration") and "advance" in str(details):
            programs.append(event)

    jax.monitoring.register_event_duration_secs_listener(note)
    prompts, began = [[1] * int(of) for of in np.geomspace(15, 1510, 40)], time.perf_counter()
    dlm_jax.generate(model, prompts, Sampler(Threshold(0.0), length=2 * BLOCK, block_length=BLOCK))
    seconds, first = time.perf_counter() - began, len(programs)
    for level, length in ((0.0, 56), (0.0, 40), (0, 2 * BLOCK)):
        sampler = Sampler(Threshold(level), length=length, block_length=BLOCK)
        dlm_jax.generate(model, prompts, sampler)
    return {
        "forty prompts, seconds": seconds,
        "forty prompts, compilations": first,
        "two more lengths and a whole-number level, compilations": len(programs) - first,
    }


def main_job() -> Figures:
    return _command("the main job", "sudoku_ordering")


def sweep() -> Figures:
    flags = "--config.rows=({'method':'threshold'},)", f"--config.thresholds={LEVELS}"
    return _command("12 thresholds", "sudoku_ordering", f"--config.limit={SWEEP_EXAMPLES}", *flags)


def idle() -> Figures:
    """The share of the sweep's row-steps that no unfinished row needed."""
    from tools.benchmark import puzzles

    model, samplers = puzzles.model(), [Sampler(Threshold(of), length=0) for of in LEVELS]
    prompts = puzzles.prompts("", SWEEP_EXAMPLES)

    def percent(groups: list[list[Sampler]]) -> float:
        needed = made = 0
        for group in groups:
            engine = dlm_jax.Engine(model, SWEEP_BATCH, expects_more=False)
            for sampler, prompt in itertools.product(group, prompts):
                engine.submit(prompt, sampler)
            needed += sum(result.nfe for results in engine.drain() for _, result in results)
            made += engine.usage.row_steps
        return 100 * (1 - needed / made)

    return {
        "12 thresholds, % of row-steps idle": percent([samplers]),
        "the same, a threshold at a time": percent([[sampler] for sampler in samplers]),
    }


def savings() -> Figures:
    """What `refresh_every` costs and what `drafts` saves, under trained models' confidences."""
    from dlm_jax.tasks.arithmetic import problems

    prompts, found = list(itertools.islice(problems.listed("test"), 1000)), Figures()
    for name in ("arithmetic_llada", "arithmetic_dream"):
        model = dlm_jax.load(name, "float32", (1, 1))
        for every in (1, 8):
            own = Sampler(Threshold(), length=48, block_length=8, cache="dual", refresh_every=every)
            results = zip(prompts, dlm_jax.generate(model, prompts, own), strict=True)
            right = [dlm_jax.grade("arithmetic", of, result.text).correct for of, result in results]
            found[f"{name}, % right with `refresh_every={every}`"] = 100 * float(np.mean(right))
        plain, drafted = (
            dlm_jax.generate(model, prompts[:100], Sampler(FixedCount(1), length=48, drafts=drafts))
            for drafts in (0, 4)
        )
        calls = [sum(result.nfe for result in of) for of in (plain, drafted)]
        same = np.mean([a.tokens == b.tokens for a, b in zip(plain, drafted, strict=True)])
        found[f"{name}, % of the calls with `drafts=4`"] = 100 * calls[1] / calls[0]
        found[f"{name}, % of answers unchanged by them"] = 100 * float(same)
    return found


def _command(title: str, *words: str) -> Figures:
    code = Path(dlm_jax.__file__).parents[1]
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONPATH": str(code), "JAX_COMPILATION_CACHE_DIR": folder}
        environment["JAX_ENABLE_COMPILATION_CACHE"] = "true"
        began, command = time.perf_counter(), [sys.executable, "-m", "dlm_jax", "run", *words]
        command += ["--out", "run"]
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
        seconds = time.perf_counter() - began
        rows = json.loads(Path(folder, "run", "summary.json").read_bytes())["rows"]
    return {
        f"{title}, seconds": seconds,
        f"{title}, examples solved": sum(row["accuracy"] * row["n"] for row in rows),
    }


TIMED = {"compiling": compiling, "sweep": sweep, "main": main_job}
COUNTED = {"idle": idle, "savings": savings}
