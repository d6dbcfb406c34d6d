"""Running an experiment: decode, grade and record every example under every cell."""

import hashlib
import json
from pathlib import Path

from dlm_jax import hosts, sharding, storage
from dlm_jax.checkpoints.model import Model, describe, fingerprint, load_as_stored
from dlm_jax.decoding.generation import Generation, Request, check_requests, stream_chunks
from dlm_jax.runs import folder as run_folder
from dlm_jax.runs.experiment import Cell, Experiment
from dlm_jax.runs.records import Parts
from dlm_jax.runs.stopwatch import Stopwatch
from dlm_jax.runs.summary import summarise
from dlm_jax.storage import Json
from dlm_jax.tasks.registry import get_task
from dlm_jax.tasks.task import Example
from dlm_jax.training.recipe import Progress

# The model and the data are compared by fingerprint, so their files may move.
_FREE_KEYS = ("mesh", "batch_size", "model", "data")


def evaluate(config: Json, name: str, out: Path | None, progress: Progress) -> Path:
    """Run or resume `config` in `out` (by default under runs/), and return that folder.

    Every host decodes. Only the leader grades, and only it needs to see the folder.
    """
    job = hosts.together(lambda: _Job(config))
    experiment = job.experiment
    hosts.require_same("configs", experiment.resolved())
    hosts.require_same("examples or tokenizers", job.data_fingerprint)
    model = load_as_stored(experiment.model, experiment.dtype, job.mesh)
    fingerprints = {"model": fingerprint(model), "data": job.data_fingerprint}
    identity = run_folder.Identity(experiment.resolved(), fingerprints, _FREE_KEYS)

    with run_folder.claim(name, out, identity, job.mesh, model.dtype) as folder:
        parts = hosts.together(lambda: Parts(folder) if hosts.is_leader() else None)
        if not hosts.from_leader((folder / "summary.json").exists):
            model = model.arranged()
            with hosts.deferred_stop() as stop:
                for number in range(len(job.cells)):
                    job.decode(number, model, parts, stop, progress)
            hosts.together(lambda: job.merge(parts, folder) if parts else None)
        hosts.together(lambda: parts.discard() if parts else None)
    return folder


class _Job:
    def __init__(self, config: Json) -> None:
        """Checks all that can be checked before any weight is read."""
        self.experiment = experiment = Experiment.from_config(config)
        self.cells, self.task = experiment.cells(), get_task(experiment.task)
        self.mesh = sharding.make_mesh(experiment.mesh)
        self.examples = examples = self.task.load(experiment.data, experiment.limit)
        description = describe(experiment.model)
        prompts = self.task.prompts(examples, description)
        pairs = zip(examples, prompts.tokens, strict=True)
        self.requests = [Request(example.id, tokens) for example, tokens in pairs]
        self.samplers = [cell.sampler(prompts.response_length) for cell in self.cells]
        for sampler in self.samplers:
            check_requests(description.config, self.requests, sampler)
        digest = hashlib.sha256(json.dumps([examples, prompts]).encode())
        self.data_fingerprint = digest.hexdigest()[:16]

    def decode(
        self, number: int, model: Model, parts: Parts | None, stop: hosts.Stop, progress: Progress
    ) -> None:
        """What is missing of a cell. Each chunk's records are saved while the next one runs."""
        cell, examples = self.cells[number], self.examples
        saved = set(hosts.gather(list(parts.records[number]) if parts else None)[0])
        pending = [index for index, example in enumerate(examples) if example.id not in saved]
        chunks = stream_chunks(
            model,
            [self.requests[index] for index in pending],
            self.samplers[number],
            self.experiment.seed,
            self.experiment.batch_size or None,
            should_stop=stop,
        )
        with Stopwatch() as watch:
            for finished in chunks:
                if parts and finished:
                    records = [self._record(cell, examples[pending[at]], of) for at, of in finished]
                    parts.add(number, records, watch.lap())
                    done = number * len(examples) + len(parts.records[number])
                    remark = f"row {number + 1} of {len(self.cells)}: {cell.method}"
                    progress("decoding", done, len(self.cells) * len(examples), remark)

    def _record(self, cell: Cell, example: Example, result: Generation) -> Json:
        grade = self.task.grade(example.fields, result.text)
        return {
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

    def merge(self, parts: Parts, folder: Path) -> None:
        rows, lines = [], []
        for number, cell in enumerate(self.cells):
            records = [parts.records[number][example.id] for example in self.examples]
            lines += [json.dumps(record) + "\n" for record in records]
            rows.append(
                {"task": self.experiment.task, "model": self.experiment.model}
                | {"method": cell.method, "settings": cell.settings}
                | summarise(records, parts.seconds[number], self.task.levels)
                | {"published": cell.published}
            )
        storage.write_text(folder / "records.jsonl", "".join(lines))
        summary = {"format_version": run_folder.FORMAT_VERSION, "rows": rows}
        storage.write_json(folder / "summary.json", summary)  # Last: it marks the run complete.
