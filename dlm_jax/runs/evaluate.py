"""Running an experiment: decode, grade and record every example under every cell."""

import functools
import hashlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path

from dlm_jax import sharding, storage
from dlm_jax.checkpoints.model import describe, fingerprint, load_as_stored
from dlm_jax.decoding.generation import Request, check_requests, stream
from dlm_jax.runs import folder as run_folder
from dlm_jax.runs.experiment import Experiment
from dlm_jax.runs.records import Parts
from dlm_jax.runs.stopwatch import Stopwatch
from dlm_jax.runs.summary import summarise
from dlm_jax.storage import Json
from dlm_jax.tasks.registry import get_task
from dlm_jax.training.recipe import Progress

SECONDS_PER_PART = 5.0
# The model and the data are compared by fingerprint, so their files may move.
_FREE_KEYS = ("mesh", "batch_size", "model", "data")


def evaluate(config: Json, name: str, out: Path | None, progress: Progress) -> Path:
    """Run or resume `config` in `out` (by default under runs/), and return that folder."""
    experiment = Experiment.from_config(config)
    cells, task = experiment.cells(), get_task(experiment.task)
    mesh = sharding.make_mesh(experiment.mesh)
    examples = task.load(experiment.data, experiment.limit)
    description = describe(experiment.model)
    prompts = task.prompts(examples, description)
    requests = [Request(ex.id, tokens) for ex, tokens in zip(examples, prompts.tokens, strict=True)]
    samplers = [cell.sampler(prompts.response_length) for cell in cells]
    for sampler in samplers:
        check_requests(description.config, requests, sampler)

    model = load_as_stored(experiment.model, experiment.dtype, mesh)
    data = hashlib.sha256(json.dumps([examples, prompts]).encode()).hexdigest()[:16]
    fingerprints = {"model": fingerprint(model), "data": data}
    model = model.arranged()
    identity = run_folder.Identity(experiment.resolved(), fingerprints, _FREE_KEYS)
    folder = out or run_folder.default_folder(name, identity)

    def new_records(number: int) -> Iterator[Json]:
        cell = cells[number]
        pending = [
            i for i, example in enumerate(examples) if example.id not in parts.records[number]
        ]
        batch_size = experiment.batch_size or None
        waiting = [requests[index] for index in pending]
        decoded = stream(model, waiting, samplers[number], experiment.seed, batch_size)
        for done, (index, result) in enumerate(decoded, len(examples) - len(pending) + 1):
            example = examples[pending[index]]
            grade = task.grade(example.fields, result.text)
            yield {
                "id": example.id,
                "method": cell.method,
                "settings": cell.settings,
                "text": result.text,
                "answer": grade.answer,
                "correct": grade.correct,
                "nfe": result.nfe,
                "answer_tokens": result.answer_tokens,
                "level": example.level,
                "example": example.fields,
            }
            remark = f"row {number + 1} of {len(cells)}: {cell.method}"
            progress("decoding", number * len(examples) + done, len(cells) * len(examples), remark)

    with run_folder.claim(folder, identity, mesh, model.dtype):
        parts = Parts(folder)
        if not (folder / "summary.json").exists():
            rows, lines = [], []
            for number, cell in enumerate(cells):
                _save_in_parts(new_records(number), functools.partial(parts.add, number))
                records = [parts.records[number][example.id] for example in examples]
                lines += [json.dumps(record) + "\n" for record in records]
                rows.append(
                    {"task": experiment.task, "model": experiment.model}
                    | {"method": cell.method, "settings": cell.settings}
                    | summarise(records, parts.seconds[number], task.levels)
                    | {"published": cell.published}
                )
            storage.write_text(folder / "records.jsonl", "".join(lines))
            summary = {"format_version": run_folder.FORMAT_VERSION, "rows": rows}
            storage.write_json(folder / "summary.json", summary)  # Last: it marks the run complete.
        parts.discard()
    return folder


def _save_in_parts(records: Iterator[Json], save: Callable[[list[Json], float], None]) -> None:
    held: list[Json] = []
    with Stopwatch() as watch:
        try:
            for record in records:
                held.append(record)
                if watch.elapsed > SECONDS_PER_PART:
                    part, held = held, []
                    save(part, watch.lap())
        finally:
            if held:
                save(held, watch.lap())
