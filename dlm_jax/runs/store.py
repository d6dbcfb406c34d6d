"""The files of a finished run: its config, its rows and its records."""

import collections
import functools
import json
import operator
from collections.abc import Container
from pathlib import Path
from typing import Any, NamedTuple

from dlm_jax import storage
from dlm_jax.errors import UserError
from dlm_jax.storage import Json

FORMAT_VERSION = 1
NEXT_CONFIG = "next_config.json"
"""Holds the config of a run that is under way in a folder that still shows an earlier table."""
IN_OUR_WORDS = (
    "This was begun with the instructions in our words, and goes on with them. For the published "
    "ones, choose a new --out."
)
WITH_FIRST_DEFAULTS = (
    "This was begun by dlm-jax 0.1.0, and goes on with that version's defaults. For today's, "
    "choose a new --out."
)
_HISTORIES = "histories.jsonl"
_FOLDER_KEYS = "config fingerprints dtype devices.kind devices.count"
_RUN_KEYS = (
    "fingerprints.data config.title config.note config.task config.model config.data config.seed"
)
_ROW_KEYS = "task model method settings n accuracy interval nfe tokens_per_second"
_RECORD_KEYS = "id method settings text answer correct nfe answer_tokens level example"


class Scored(NamedTuple):
    """A row of the summary, with its test records and its validation records."""

    row: Json
    records: list[Json]
    validation: list[Json]


def write(folder: Path, scored: list[Scored], run: Json) -> None:
    """Write a table with its config.json. Without summary.json, no reader takes it for whole."""
    (folder / "summary.json").unlink(missing_ok=True)
    storage.write_json(folder / "config.json", run)
    (folder / NEXT_CONFIG).unlink(missing_ok=True)
    tested = [dict(record) for own in scored for record in own.records]
    # Histories are kept apart because their confidences, unlike the records, depend on the mesh.
    histories = [
        {key: record[key] for key in ("task", "method", "settings")} | record.pop("history")
        for record in tested
        if "history" in record
    ]
    for name, records in (
        ("records.jsonl", tested),
        (_HISTORIES, histories),
        ("validation.jsonl", [record for own in scored for record in own.validation]),
    ):
        if records:
            storage.write_text(folder / name, "".join(json.dumps(r) + "\n" for r in records))
        else:
            (folder / name).unlink(missing_ok=True)
    summary = {"format_version": FORMAT_VERSION, "rows": [own.row for own in scored]}
    storage.write_json(folder / "summary.json", summary)  # This marks the run as complete.


def read_config(folder: Path, name: str = "config.json") -> Json:
    """Read the config.json of a run or a training. It keeps the meaning that it was stored with."""
    path = folder / name
    record = _complete(storage.read_versioned(path, FORMAT_VERSION), _FOLDER_KEYS, path)
    if is_of_first_version(record):
        first = (
            {}
            if "train" in record["config"]
            else {"wording": "ours", "templates": {}, "policies": {}}
        )
        record["config"] = with_first_defaults(first | record["config"])
    return record


def is_of_first_version(record: Json) -> bool:
    return bool(record.get("versions", {}).get("dlm-jax") == "0.1.0")


def with_first_defaults(config: Json) -> Json:
    """Spell out the defaults that version 0.1.0 had, where today's differ."""
    if config.get("train") in ("contraction", "learn2pd"):
        config = config | {"teacher": {"labels": "contraction"} | config.get("teacher", {})}
    if (
        config.get("train") in ("rl_policy", "flow_policy")
        and config.get("task") == "word_problems"
    ):
        config = config | {"protocol": config.get("protocol") or "answer"}
    if policies := config.get("policies"):
        config = config | {
            "policies": {name: with_first_defaults(of) for name, of in policies.items()}
        }
    return config


def read_summary(folder: Path) -> tuple[Json, list[Json]]:
    """Return a finished run's config.json, and the rows of its table."""
    if not (folder / "config.json").is_file():
        raise UserError(f"{folder} is not a run folder. Give a folder that `dlm run` wrote.")
    if not (folder / "summary.json").is_file():
        raise UserError(f"{folder} holds no finished run. Repeat its `dlm run` to resume it.")
    run = _complete(read_config(folder), _RUN_KEYS, folder / "config.json")
    path = folder / "summary.json"
    rows = storage.read_versioned(path, FORMAT_VERSION).get("rows") or [{}]
    return run, [_complete(row, _ROW_KEYS, path) for row in rows]


def read_records(folder: Path, run: Json, rows: list[Json]) -> list[Scored]:
    seeds = len(set(run["config"].get("seeds") or [0]))
    tested = _by_row(folder / "records.jsonl", rows, [row["n"] for row in rows], seeds)
    sizes = [row.get("validation", {}).get("n", 0) for row in rows]
    held_out: list[list[Json]] = [[] for _ in rows]
    if any(sizes):
        held_out = _by_row(folder / "validation.jsonl", rows, sizes, seeds)
    return list(map(Scored, rows, tested, held_out))


def read_histories(folder: Path) -> list[Json]:
    """Read how each row's first few examples were decoded, if the run kept that."""
    path = folder / _HISTORIES
    return _lines(path, "task method settings id commit_step") if path.is_file() else []


def describe_settings(settings: Json, only: Container[str] | None = None) -> str:
    shown = ((key, value) for key, value in settings.items() if only is None or key in only)
    return ", ".join(key if value is True else f"{key}={value}" for key, value in shown)


def awaits_grading(row: Json) -> bool:
    return row["accuracy"] is None and row.get("has_accuracy", True)


def protocol_name(row: Json) -> str:
    return str(row.get("protocol", {}).get("name", "default"))


def _by_row(path: Path, rows: list[Json], sizes: list[int], seeds: int) -> list[list[Json]]:
    """Read each row's records. All must be there: `sizes` examples, each under every seed."""

    def key(task: str, protocol: str, of: Json) -> str:
        return json.dumps([task, protocol, of["method"], of["settings"]], sort_keys=True)

    grouped = collections.defaultdict(list)
    for record in _lines(path, _RECORD_KEYS):
        task, protocol = str(record.get("task", rows[0]["task"])), record.get("protocol", "default")
        grouped[key(task, protocol, record)].append(record)
    found = [grouped[key(row["task"], protocol_name(row), row)] for row in rows]
    for row, records, size in zip(rows, found, sizes, strict=True):
        # A measurement decodes nothing, so it has no finish_reason and is not repeated by seed.
        expected = size * (seeds if any("finish_reason" in of for of in records) else 1)
        expected *= len(row.get("training_seeds", [0]))
        if len(records) != expected or len({of["id"] for of in records}) != size:
            raise UserError(
                f"{path} has {len(records)} records of a row of {row['method']}, and summary.json "
                f"says {expected} on {size} examples. Restore the file, or run the config again."
            )
    return found


def _lines(path: Path, keys: str) -> list[Json]:
    found = []
    for number, line in enumerate(storage.read_text(path).split("\n"), 1):
        try:
            if line.strip():
                found.append(_complete(json.loads(line), keys, f"{path}, line {number}"))
        except json.JSONDecodeError:
            raise UserError(f"{path}, line {number} is damaged. Restore the file.") from None
    return found


def _complete(content: Any, keys: str, origin: object) -> Json:
    """Return `content` if it has all the dotted `keys`, which spaces separate."""
    for key in keys.split():
        try:
            functools.reduce(operator.getitem, key.split("."), content)
        except (KeyError, TypeError):
            raise UserError(f"{origin} is damaged: it lacks {key}. Restore the file.") from None
    return dict(content)
