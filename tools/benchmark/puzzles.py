"""Continuous batching under real confidences: Sudokus, which take from 1 call to 60."""

import random
import time
from typing import NamedTuple

import jax

from dlm_jax import Model, Sampler, Threshold, load
from dlm_jax.checkpoints.model import describe
from dlm_jax.inference.engine import Engine, Usage
from dlm_jax.tasks.data.source import Source
from dlm_jax.tasks.prompting import load_examples
from dlm_jax.tasks.sudoku import task as sudoku
from dlm_jax.tasks.task import Example
from tools.benchmark import tables

MODEL, LEVEL, BATCH_SIZE = "sudoku_small", 0.99, 40


class Decode(NamedTuple):
    puzzles: int
    seconds: float
    blanks: int
    nfe: int
    usage: Usage
    device_bytes: int
    compilations: int

    @property
    def wasted_share(self) -> float:
        return 1 - self.nfe / self.usage.row_steps


def decodes(path: str, count: int) -> dict[str, Decode]:
    """A shuffled `count` of the file's puzzles; then a tenth of them, once and ten times over."""
    loaded, drawn = model(), prompts(path, count)
    compilations: list[str] = []

    def note_compilation(event: str, duration_secs: float, **_: str | int) -> None:
        if event.endswith("backend_compile_duration"):
            compilations.append(event)

    def decode(prompts: list[list[int]]) -> Decode:
        sampler = Sampler(Threshold(LEVEL), length=0)
        blanks = nfe = held = 0
        compilations.clear()
        began, engine = time.perf_counter(), Engine(loaded, BATCH_SIZE, expects_more=False)
        for prompt in prompts:
            engine.submit(prompt, sampler)
        while not engine.is_finished:
            for _, result in engine.step():
                blanks, nfe = blanks + result.answer_tokens, nfe + result.nfe
            held = max(held, sum(array.nbytes for array in jax.live_arrays()))
        seconds = time.perf_counter() - began
        return Decode(len(prompts), seconds, blanks, nfe, engine.usage, held, len(compilations))

    jax.monitoring.register_event_duration_secs_listener(note_compilation)
    tenth = drawn[: max(BATCH_SIZE, len(drawn) // 10)]
    decode(tenth[:BATCH_SIZE])
    return {"all": decode(drawn), "a tenth": decode(tenth), "ten times that": decode(tenth * 10)}


def model() -> Model:
    return load(MODEL, mesh=(1, 1))


def prompts(path: str, count: int) -> list[list[int]]:
    examples = read_examples(path)
    examples = random.Random(0).sample(examples, min(count, len(examples)))
    return sudoku.prompts(examples, describe(MODEL)).tokens


def table(decodes: dict[str, Decode]) -> str:
    rows = [
        [
            f"{name} ({decode.puzzles})",
            f"{decode.seconds:.1f}",
            f"{decode.blanks / decode.nfe:.1f}",
            f"{100 * decode.wasted_share:.1f}",
            f"{decode.usage.calls / decode.usage.launches:.0f}",
            f"{decode.device_bytes / 1e6:.2f}",
            str(decode.compilations),
        ]
        for name, decode in decodes.items()
    ]
    header = ["Puzzles", "Seconds", "Cells a call", "Row-steps on finished rows, %"]
    return tables.table([*header, "Calls a launch", "Arrays held, MB", "Compilations"], rows)


def read_examples(path: str, limit: int = 0) -> list[Example]:
    return load_examples(sudoku.SUDOKU, Source(path), sudoku.SUDOKU.protocol(None), limit)
