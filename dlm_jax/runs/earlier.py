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
from dlm_jax.runs.stages import Stage
from dlm_jax.runs.sweep import as_json
from dlm_jax.runs.train import Training
from dlm_jax.storage import Json

_KEPT = f"{decodes.FOLDER}/version_0.1"
_FILES = ("records.jsonl", "validation.jsonl", "histories.jsonl", "summary.json", "config.json")
_MOVABLE = ("model", "judge", "data", "validation_data", "training_data", "examples", "mesh")
_KINDS = {"policies": "policy", "adapters": "adapter"}
_OF_A_DECODE = (
    *("nfe", "tokens_processed", "answer_tokens", "finish_reason", "spans", "span_sizes"),
    *("final_length", "order", "history", "whole"),
)


class Earlier:
    def __init__(self, folder: Path, source: Path, config: Json) -> None:
        """Make the old run ready again, with this config's functions and places of files."""
        self._folder, self._source, self._record = folder, source, store.read_config(source)
        stored, templates = self._record["config"], config.get("templates") or {}
        own = stored | {key: config.get(key) for key in _MOVABLE if stored.get(key)}
        own |= {
            "grader": (lambda example, text: False) if stored.get("grader") else None,
            "rows": list(map(_without_code, stored["rows"])),
        }
        own["templates"] = stored["templates"] | {
            name: of for name, of in templates.items() if callable(of)
        }
        self._run: Experiment | None = None
        for wording in dict.fromkeys([stored["wording"], "ours"]):
            with contextlib.suppress(UserError):
                if (run := Experiment(own | {"wording": wording})).data == self._record[
                    "fingerprints"
                ]["data"]:
                    self._run = run
                    break

    @classmethod
    def find(cls, folder: Path, config: Json) -> "Earlier | None":
        for source in (folder / _KEPT, folder):
            if (source / "config.json").is_file() and store.is_of_first_version(
                store.read_config(source)
            ):
                return cls(folder, source, config)
        return None

    def defaults(self, config: Json) -> Json:
        """The keys to change in a config, so that it means what it meant in this folder."""
        then, begun = store.with_first_defaults(config), self._record["config"]["policies"]
        policies = {
            name: (then if name in begun else config)["policies"][name]
            for name in config.get("policies") or {}
        }
        changes = then | {"policies": policies}
        if self._run and any(stage.suite.protocol.wording for stage in self._run.stages):
            changes["wording"] = (
                self._run.config.wording
                if self._run.config.wording == "ours"
                else config.get("wording")
            )
        return {key: value for key, value in changes.items() if value and value != config.get(key)}

    def keep_files(self) -> None:
        """Copy the files that a run writes again. config.json comes last, and marks the copy."""
        for name in _FILES if self._source == self._folder else ():
            if (path := self._folder / name).is_file():
                storage.write_bytes(self._folder / _KEPT / name, path.read_bytes())

    def hand_over(self, run: Experiment, section: str, name: str, training: Training) -> None:
        """Give an old training's folder the config.json that it lacks, if it is this training."""
        place, recipe = self._folder / section / name, training.recipe
        old = self._run.recipes.get((section, name)) if self._run else None
        if old is None or (place / "config.json").exists() or not storage.names_in(place):
            return
        then = {
            "config": old.config.model_dump(mode="json", exclude_unset=True),
            "fingerprints": training.fingerprints,
        }
        stored = self._record["fingerprints"]
        if section == "models":
            is_same = stored.get(f"training data of {name}") == next(
                iter(training.fingerprints.values()), None
            )
        else:
            is_same = stored.get(f"{_KINDS[section]} {name}") == training.fingerprints["data"]
            built_on = {key: getattr(recipe.config, key, "") for key in ("adapter", "start")}
            is_same &= self._has_same(
                run, recipe.config.model, built_on["adapter"], built_on["start"]
            )
        if is_same and not training.difference(place, then):
            training.begin(place, run.mesh)

    def _has_same(self, run: Experiment, model: str, adapter: str, policy: str) -> bool:
        """Whether these names mean the weights that they meant then."""
        stored, now, role = (
            self._record["fingerprints"],
            run.fingerprints,
            run.denoisers.role(model),
        )
        if run.config.dtype != self._record["dtype"]:
            return False
        described = run.denoisers.describe(model)
        if run.config.dtype == "bfloat16" and (adapter or described.peft):
            return False  # That version rounded an adapter's changes away.
        for section, name in (("models", model), ("adapters", adapter), ("policies", policy)):
            # The very first release lacks the stronger of a model's two fingerprints.
            keys = (
                [role, *{WEIGHTS_OF + role} & stored.keys()]
                if section == "models"
                else [f"{_KINDS[section]} {name}"]
            )
            if (section, name) in run.recipes:
                is_same = run.trained_in.get((section, name)) == self._folder / section / name
            else:
                is_same = not name or all(stored.get(key) == now.get(key) for key in keys)
            if not is_same:
                return False
        return True

    def entries(self, run: Experiment, stage: Stage) -> Iterator[tuple[int, Json]]:
        """Yield the records that fit a stage, each with its request's index."""
        point, stages = stage.point, self._run.stages if self._run else []
        old = next((of for of in stages if _name(of) == _name(stage)), None)
        if not (old and point.rule is None and _means_the_same(old, stage)):
            return
        if not self._has_same(
            run, point.model, point.learned.get("adapter", ""), point.learned.get("policy", "")
        ):
            return
        known = {
            of.id: (of, example.fields)
            for of, example in zip(old.requests, old.suite.examples, strict=True)
        }
        records = self._records[
            as_json([old.point.record_fields, old.suite.protocol.name, old.seed])
        ]
        for at, request in enumerate(stage.requests):
            then, fields = known.get(request.id, (None, None))
            for record in records.get(request.id, ()) if then == request else ():
                if as_json(record["example"]) == as_json(
                    fields
                ):  # A validation example may share its id.
                    entry = {
                        key: record[key] for key in (*_OF_A_DECODE, "seconds") if key in record
                    }
                    yield at, entry | {"until_end": record.get("until_end", record["text"])}

    @functools.cached_property
    def _records(self) -> dict[str, dict[int | str, list[Json]]]:
        found: dict[str, dict[int | str, list[Json]]] = collections.defaultdict(dict)
        for records, seconds in self._groups():
            for record in records:
                fields = {
                    key: record[key]
                    for key in ("task", "method", "settings", "training_seed")
                    if key in record
                }
                own = found[as_json([fields, record["protocol"], record["seed"]])]
                own.setdefault(record["id"], []).append(
                    record | {"seconds": seconds / len(records)}
                )
        return found

    def _groups(self) -> Iterator[tuple[list[Json], float]]:
        """Yield records with the seconds that they took together."""
        if (self._source / "summary.json").is_file():
            histories = {_title(of): of for of in store.read_histories(self._source)}
            for row, tested, validation in store.read_records(
                self._source, *store.read_summary(self._source)
            ):
                for record in tested:
                    if history := histories.pop(_title(record), None):
                        record["history"] = {
                            k: v
                            for k, v in history.items()
                            if k not in ("task", "method", "settings")
                        }
                yield tested, row["metrics"]["seconds"]
                yield validation, row["metrics"]["seconds"] * len(validation) / len(tested)
        for name in filter(
            re.compile(r"\d+\.json").fullmatch, storage.names_in(self._folder / "parts")
        ):
            try:
                part = storage.read_json(self._folder / "parts" / name)
            except UserError:
                continue
            if part["seconds"]:  # The others only add grades to earlier records.
                yield part["records"], part["seconds"]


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
