"""Run folders of version 0.1.0, which held one run's records and no store of decodes.

Such a folder's files are kept as they were. Each record enters the store once a run asks for it,
if the old fingerprints show that the same model decoded the same prompt in the same way.
"""

import collections
import contextlib
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

from dlm_jax import storage
from dlm_jax.checkpoints.model import WEIGHTS_OF
from dlm_jax.decoding.needs import needs_of
from dlm_jax.errors import UserError
from dlm_jax.inference.registry import RUN_SETTINGS
from dlm_jax.inference.sampler import LOOP_SETTINGS
from dlm_jax.methods.templates.baselines import AS_GROWN
from dlm_jax.models.config import USUAL_FLOW_STRENGTH
from dlm_jax.runs import decodes, store
from dlm_jax.runs.experiment import Experiment
from dlm_jax.runs.stages import Stage, record_key
from dlm_jax.runs.sweep import as_json
from dlm_jax.runs.train import Training
from dlm_jax.storage import Json

_KEPT = f"{decodes.FOLDER}/version_0.1"
_FILES = ("records.jsonl", "validation.jsonl", "histories.jsonl", "summary.json", "config.json")
_MOVABLE = ("model", "judge", "data", "validation_data", "training_data", "examples", "mesh")
_KINDS = {"policies": "policy", "adapters": "adapter"}
_OF_A_DECODE = (
    *("nfe", "tokens_processed", "answer_tokens", "finish_reason", "spans", "span_sizes"),
    *("final_length", "order", "history", "whole", "seconds"),
)


class Earlier:
    def __init__(self, folder: Path, source: Path, config: Json) -> None:
        self._folder, self._source = folder, source
        self._record = store.read_config(source)
        self._run = _made_ready_again(self._record, config)

    @classmethod
    def find(cls, folder: Path, config: Json) -> "Earlier | None":
        for source in (folder / _KEPT, folder):
            has_config = (source / "config.json").is_file()
            if has_config and store.is_of_first_version(store.read_config(source)):
                return cls(folder, source, config)
        return None

    def defaults(self, config: Json) -> Json:
        """The keys to change in a config, so that it means what it meant in this folder."""
        changes = store.with_first_defaults(config)
        for name, policy in (config.get("policies") or {}).items():
            if name not in self._record["config"]["policies"]:
                changes["policies"][name] = policy
        if self._run and self._run.config.wording == "ours":
            has_wording = any(stage.suite.protocol.wording for stage in self._run.stages)
            changes = changes | {"wording": "ours"} if has_wording else changes
        return {key: value for key, value in changes.items() if value != config.get(key)}

    def keep_files(self) -> None:
        """Copy the files that a run writes again. config.json comes last, and marks the copy."""
        for name in _FILES if self._source == self._folder else ():
            if (path := self._folder / name).is_file():
                storage.write_bytes(self._folder / _KEPT / name, path.read_bytes())

    def hand_over(self, run: Experiment, section: str, name: str, training: Training) -> None:
        """Give an old training's folder the config.json that it lacks, if it is this training."""
        place, config = self._folder / section / name, training.recipe.config
        old = self._run.recipes.get((section, name)) if self._run else None
        if old is None or (place / "config.json").exists() or not storage.names_in(place):
            return
        stored = self._record["fingerprints"]
        if section == "models":
            key = f"training data of {name}"
            is_same = stored.get(key) == run.fingerprints.get(key)
        else:
            is_same = stored.get(f"{_KINDS[section]} {name}") == training.fingerprints["data"]
            start = getattr(config, "start", "")
            is_same &= self._has_same(run, config.model, config.adapter, start)
        then = {"config": old.config.model_dump(mode="json", exclude_unset=True)}
        then["fingerprints"] = training.fingerprints
        if is_same and not training.difference(place, then):
            training.begin(place, run.mesh)

    def _has_same(self, run: Experiment, model: str, adapter: str = "", policy: str = "") -> bool:
        """Whether these names mean the weights that they meant then."""
        stored, role = self._record["fingerprints"], run.denoisers.role(model)
        if run.config.dtype != self._record["dtype"]:
            return False
        if run.config.dtype == "bfloat16" and (adapter or run.denoisers.describe(model).peft):
            return False  # That version rounded an adapter's changes away.

        def is_same(section: str, name: str, *keys: str) -> bool:
            if (section, name) in run.recipes:
                return run.trained_in.get((section, name)) == self._folder / section / name
            return not name or all(stored.get(key) == run.fingerprints.get(key) for key in keys)

        # The very first release lacks the stronger of a model's two fingerprints.
        return (
            is_same("models", model, role, *{WEIGHTS_OF + role} & stored.keys())
            and is_same("adapters", adapter, f"adapter {adapter}")
            and is_same("policies", policy, f"policy {policy}")
        )

    def entries(self, run: Experiment, stage: Stage) -> Iterator[tuple[int, Json]]:
        """Yield the records that fit a stage, each with its request's index."""
        point, stages = stage.point, self._run.stages if self._run else []
        old = next((of for of in stages if _name(of) == _name(stage)), None)
        is_usable = old and point.rule is None and _means_the_same(old, stage)
        if not (old and is_usable and self._has_same(run, point.model, **point.learned)):
            return
        requests = {request.id: request for request in old.requests}
        examples = {example.id: as_json(example.fields) for example in old.suite.examples}
        records = self._records[old.record_key]
        for at, request in enumerate(stage.requests):
            for record in records[request.id] if requests.get(request.id) == request else ():
                # A validation example may have the id of a test example.
                if as_json(record["example"]) == examples[request.id]:
                    entry = {key: record[key] for key in _OF_A_DECODE if key in record}
                    yield at, entry | {"until_end": record.get("until_end", record["text"])}

    @functools.cached_property
    def _records(self) -> dict[str, dict[int | str, list[Json]]]:
        """By their stage, and then by their example's id."""
        found: Any = collections.defaultdict(lambda: collections.defaultdict(list))
        for records, seconds in self._groups():
            for record in records:
                record["seconds"] = seconds / len(records)
                found[record_key(record)][record["id"]].append(record)
        return cast(dict[str, dict[int | str, list[Json]]], found)

    def _groups(self) -> Iterator[tuple[list[Json], float]]:
        """Yield records with the seconds that they took together."""
        source, parts = self._source, self._folder / "parts"
        if (source / "summary.json").is_file():
            histories = {_title(history): history for history in store.read_histories(source)}
            for row, tested, validation in store.read_records(source, *store.read_summary(source)):
                for record in tested:
                    if history := histories.pop(_title(record), None):
                        record["history"] = history
                yield tested, row["metrics"]["seconds"]
                yield validation, row["metrics"]["seconds"] * len(validation) / len(tested)
        for name in filter(re.compile(r"\d+\.json").fullmatch, storage.names_in(parts)):
            with contextlib.suppress(UserError):  # A damaged part is decoded again.
                part = storage.read_json(parts / name)
                if part["seconds"]:  # The others only add grades to earlier records.
                    yield part["records"], part["seconds"]


def _made_ready_again(record: Json, config: Json) -> Experiment | None:
    """The old run with this config's functions and places of files, if its data are the same."""
    stored, templates = record["config"], config.get("templates") or {}
    functions = {name: template for name, template in templates.items() if callable(template)}
    own = stored | {key: config.get(key) for key in _MOVABLE if stored.get(key)}
    own["grader"] = (lambda example, text: False) if stored.get("grader") else None
    own["rows"] = list(map(_without_code, stored["rows"]))
    own["templates"] = stored["templates"] | functions
    for wording in dict.fromkeys([stored["wording"], "ours"]):
        with contextlib.suppress(UserError):
            run = Experiment(own | {"wording": wording})
            if run.data == record["fingerprints"]["data"]:
                return run
    return None


def _title(record: Json) -> str:
    return as_json([record[key] for key in ("task", "method", "settings", "id")])


def _name(stage: Stage) -> tuple[object, ...]:
    return stage.point.record_fields, stage.seed, stage.is_validation


def _without_code(row: Json) -> Json:
    """A user's rule cannot be checked, so it is decoded again. Any rule gives the same prompts."""
    if "rule" not in row:
        return row
    keys = {
        "method",
        "task",
        "protocol",
        "protocol_changes",
        "model",
        *LOOP_SETTINGS,
        *RUN_SETTINGS,
    }
    return {key: of for key, of in row.items() if key in keys} | {"rule": lambda seen: seen.masked}


def _means_the_same(old: Stage, new: Stage) -> bool:
    """Whether the stages are alike, and decode now as they did in that version."""
    sampler = new.sampler.for_model(new.model)
    protocols = [
        (of.settings, of.stop, of.infill) for of in (old.suite.protocol, new.suite.protocol)
    ]
    is_changed = (
        (sampler.drafts and sampler.growth)
        or (sampler.stop_at_end and needs_of(sampler.rule).revealed)
        or (
            sampler.flow
            and "strength" not in new.point.settings
            and sampler.flow.strength != USUAL_FLOW_STRENGTH
        )
        or new.point.settings.get("arrangement") == AS_GROWN
        or (new.model.block_length and "block_length" not in new.point.settings)
    )
    return protocols[0] == protocols[1] and old.sampler.length == sampler.length and not is_changed
