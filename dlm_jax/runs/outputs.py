"""A run's outputs: finding them in the folder's store, and decoding those that it lacks."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable

from dlm_jax import hosts
from dlm_jax.errors import notify
from dlm_jax.inference.engine import Engine, Results
from dlm_jax.inference.results import unless_diverged
from dlm_jax.inference.sampler import Sampler
from dlm_jax.methods.templates.baselines import as_grown
from dlm_jax.runs import identity, records
from dlm_jax.runs.decodes import Decodes
from dlm_jax.runs.earlier import Earlier
from dlm_jax.runs.experiment import Experiment
from dlm_jax.runs.stages import grown_counterpart
from dlm_jax.storage import Json, digest
from dlm_jax.training.trainer import Progress

Place = tuple[int, int]
"""The number of a stage, and the index of one of its examples."""


class Outputs:
    """A stage is named by its number. Only the leader has the store, and it tells the others."""

    def __init__(self, run: Experiment, store: Decodes, progress: Progress) -> None:
        self._run, self.store, self._progress = run, store, progress
        self._example_keys = functools.partial(identity.example_keys, prompts={})
        self._requests = [stage.requests for stage in run.stages]
        self._examples = list(map(self._example_keys, self._requests))
        self.keys = [
            identity.stage_key(stage, run.weights_of(stage.point), program)
            for stage, program in zip(run.stages, run.programs, strict=True)
        ]
        self._total = sum(map(len, self._examples))
        self._done, self._has_tried_grading = 0, False

    def of(self, number: int) -> list[Json]:
        stored = self.store.of(self.keys[number])
        return [stored[key] for key in self._examples[number]]

    def complete(self, earlier: Earlier | None) -> None:
        """A signal waits for the next pause, so that hosts stop together."""
        stages, groups = self._run.stages, collections.defaultdict(list)
        for number, stage in enumerate(stages):
            # A control that copies the span sizes of another stage must wait for that stage.
            is_control = grown_counterpart(stage, stages) is not None
            weights = stage.point.model, stage.point.learned.get("adapter", "")
            groups[is_control, weights].append(number)
        new = len(self._pending(range(len(stages)), earlier))
        self._done = reused = self._total - new
        if self._total:
            notify(f"Of {self._total:,} decodes, {reused:,} are reused and {new:,} are new.")
        with hosts.deferred_stop() as must_stop:
            for key in sorted(groups, key=lambda key: key[0]) if new else ():
                if not must_stop() and (pending := self._pending(groups[key], earlier)):
                    self._decode(pending, must_stop)

    def _pending(self, numbers: Iterable[int], earlier: Earlier | None) -> list[Place]:
        found: list[Place] = []
        for number in numbers:
            other = grown_counterpart(self._run.stages[number], self._run.stages)
            if other is not None and not self._pending([other], earlier):
                self._resize(number, other)
            lacking = hosts.from_leader(functools.partial(self._missing, number, earlier))
            found += [(number, at) for at in lacking]
        return found

    def _resize(self, number: int, other: int) -> None:
        grown = hosts.from_leader(lambda: [entry["span_sizes"] for entry in self.of(other)])
        stage = self._run.stages[number]
        rooms = [(of.template, stage.model.max_length - len(of.prompt)) for of in stage.requests]
        resized = zip(stage.requests, as_grown(rooms, grown), strict=True)  # type: ignore[arg-type]
        self._requests[number] = [request._replace(template=own) for request, own in resized]
        self._examples[number] = self._example_keys(self._requests[number])

    def _missing(self, number: int, earlier: Earlier | None) -> list[int]:
        key, examples = self.keys[number], self._examples[number]
        stored = self.store.of(key)
        if earlier and not stored.keys() >= set(examples):
            found = earlier.entries(self._run, self._run.stages[number])
            new = {examples[at]: entry for at, entry in found if examples[at] not in stored}
            self.store.add(key, new)
        return [at for at, example in enumerate(examples) if example not in stored]

    def _decode(self, pending: list[Place], must_stop: Callable[[], bool]) -> None:
        """All share one engine, so that stages which differ only in numbers fill one batch."""
        run, sampler_of = self._run, functools.cache(self._sampler)
        model = run.model(run.stages[pending[0][0]].point)
        engine = Engine(model, run.config.batch_size or None, expects_more=False)
        places: dict[int, Place] = {}
        known = set()  # Rows that differ only in how they are shown or graded share their decodes.
        for number, at in pending:
            if (key := (self.keys[number], self._examples[number][at])) not in known:
                known.add(key)
                request, seed = self._requests[number][at], run.stages[number].seed
                places[engine.add(request, sampler_of(number), seed)] = number, at
        for finished in engine.drain():
            self._save(finished, places)
            if must_stop():
                self._save(engine.step(), places)
                break

    def _sampler(self, number: int) -> Sampler:
        sampler, program = self._run.stages[number].sampler, self._run.programs[number]
        if not program:
            return sampler
        return dataclasses.replace(sampler, rule=identity.Traced(sampler.rule, program))

    def _save(self, finished: Results, places: dict[int, Place]) -> None:
        stages = self._run.stages
        by_stage: dict[int, dict[int, Json]] = collections.defaultdict(dict)
        for ticket, result in finished if hosts.is_leader() else ():
            number, at = places[ticket]
            if result.finish_reason != "diverged":
                by_stage[number][at] = records.entry_of(stages[number], at, result)
        for number, entries in by_stage.items():
            keyed = {self._examples[number][at]: entry for at, entry in entries.items()}
            self.store.add(self.keys[number], keyed)
            self._done += len(entries)
            self._progress("decoding", self._done, self._total, stages[number].point.method)
        for _, result in finished:
            unless_diverged(result)
        if finished and not self._has_tried_grading:  # A faulty grader should not wait for hours.
            self._has_tried_grading = True
            hosts.from_leader(lambda: self._try_grading(by_stage))

    def _try_grading(self, by_stage: dict[int, dict[int, Json]]) -> None:
        for number, entries in by_stage.items():
            stage = self._run.stages[number]
            task = self._run.config.get_task(stage.point.task)
            if task.has_accuracy and not task.runs_code(stage.suite.protocol):
                own = [records.record_of(stage, *of, False) for of in entries.items()]
                records.graded(own, task, stage.suite.protocol, 0)

    def once(self, key: str, compute: Callable[[], Json]) -> Json:
        """Store a result that is no decode. Every host computes it, if it is not stored yet."""
        stage = digest(key)
        if (found := hosts.from_leader(lambda: self.store.of(stage).get("result"))) is None:
            self.store.add(stage, {"result": (found := compute())})
        return found
