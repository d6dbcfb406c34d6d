"""Finished runs, read back from their folders. No model and no JAX is needed."""

from pathlib import Path
from typing import NamedTuple

from dlm_jax import storage
from dlm_jax.errors import UserError
from dlm_jax.storage import Json

NEWEST_FORMAT = 1
_ROW_KEYS = {"task", "model", "method", "settings", "n", "accuracy", "interval", "nfe"}


class Results(NamedTuple):
    title: str
    notes: list[str]
    rows: list[Json]
    """The summaries' rows. Where there are several runs, each row names its own under "run"."""


def read_runs(folders: list[Path]) -> Results:
    titles, notes, rows = [], [], []
    data = set()
    for folder in folders:
        if not (folder / "config.json").is_file():
            raise UserError(f"{folder} is not a run folder. Give a folder that `dlm run` wrote.")
        if not (folder / "summary.json").is_file():
            raise UserError(f"{folder} holds no finished run. Repeat its `dlm run` to resume it.")
        run = storage.read_versioned(folder / "config.json", NEWEST_FORMAT)
        own = storage.read_versioned(folder / "summary.json", NEWEST_FORMAT).get("rows")
        if not own or not all(isinstance(row, dict) and row.keys() >= _ROW_KEYS for row in own):
            raise UserError(f"{folder / 'summary.json'} is damaged. Delete it and run again.")
        config, devices = run["config"], run["devices"]
        label = {"run": str(folder)} if len(folders) > 1 else {}
        rows += [label | row for row in own]
        titles.append(config["title"] or config["task"])
        notes.append(
            f"Measured{f' in {folder}' if label else ''}: model {config['model']}, {own[0]['n']} "
            f"examples of {config['data'] or 'the default data'}, seed {config['seed']}, "
            f"{run['dtype']}, {devices['count']} x {devices['kind']}."
        )
        notes.append(config["note"])
        data.add(run["fingerprints"]["data"])
    if len(data) > 1:
        notes.append("These runs used different examples or prompts: compare them with care.")
    return Results(
        " / ".join(dict.fromkeys(titles)), list(filter(None, dict.fromkeys(notes))), rows
    )


def describe_settings(settings: Json) -> str:
    return ", ".join(key if value is True else f"{key}={value}" for key, value in settings.items())
