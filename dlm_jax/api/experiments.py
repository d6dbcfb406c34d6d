"""Runs, trainings and reports. `dlm run`, `dlm train` and `dlm report` are layers over these."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from ml_collections import ConfigDict

from dlm_jax import hosts, storage
from dlm_jax.errors import UserError
from dlm_jax.progress import progress_display
from dlm_jax.reports import files, formats, learning_curves
from dlm_jax.reports.results import RECORDS, read_runs
from dlm_jax.runs import config_files, store
from dlm_jax.runs.evaluate import evaluate
from dlm_jax.runs.train import train as train_in_folder
from dlm_jax.storage import Json
from dlm_jax.training.trainer import read_metrics

Config: TypeAlias = storage.PathLike | ConfigDict | Mapping[str, Any]


class Settings(dict[str, Any]):
    """A row's settings. Unlike a plain dict they can be hashed and sorted, as pandas needs."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset((key, str(value)) for key, value in self._items()))

    def __lt__(self, other: "Settings") -> bool:
        return self._items() < other._items()

    def _items(self) -> list[tuple[str, tuple[float, str]]]:
        """Numbers sort by their value, and all else by its text."""
        return sorted(
            (key, (float(of), "") if isinstance(of, int | float) else (0.0, str(of)))
            for key, of in self.items()
        )


@dataclasses.dataclass(frozen=True)
class Run:
    """The results of a finished run. In a notebook it is shown as its table.

    Attributes:
        folder: Where its tables and plots are.
        rows: A dict for each method and setting, as in summary.json.
        table: The tables, as Markdown.
    """

    folder: Path
    rows: list[Json] = dataclasses.field(repr=False)
    table: str = dataclasses.field(repr=False)
    _runs: tuple[Path, ...] = dataclasses.field(repr=False)

    @functools.cached_property
    def records(self) -> list[Json]:
        """A dict for each example and setting, as in records.jsonl."""
        found = []
        for run in self._runs:
            label = {"run": str(run)} if len(self._runs) > 1 else {}
            scored = store.read_records(run, *store.read_summary(run))
            for own in scored:
                settings = {"settings": Settings(own.row["settings"])}
                found += [label | record | settings for record in own.records]
        return found

    def _repr_markdown_(self) -> str:
        return self.table


@dataclasses.dataclass(frozen=True)
class Training:
    """The results of a finished training.

    Attributes:
        folder: Where its config, checkpoints and learning curves are.
        result: The folder of the trained model, policy or adapter.
        metrics: A dict for each logged step, as in metrics.jsonl.
    """

    folder: Path
    result: Path
    metrics: list[Json] = dataclasses.field(repr=False)


def run(config: Config, out: storage.PathLike | None = None, **overrides: Any) -> Run:
    """Carry out an experiment, or resume it, and save its records, tables and plots.

    Args:
        config: A shipped config's name, a .py file, a folder to resume, a ConfigDict or a dict.
        out: The run's folder. By default it is under runs/.
        overrides: Config keys to change. Write a nested one as `**{"settings.steps": 8}`.
    """
    values, name, place = _resolved(config, out, overrides)
    if "train" in values:
        raise UserError("This is a training config. Give it to dlm_jax.train.")
    folder = carry_out(values, name, place)
    rows, table = hosts.from_leader(lambda: _write_report([folder], folder))
    result = Run(folder, rows, table, (storage.absolute(folder),))
    if hosts.is_leader():  # They are read now, because the next run may write other records there.
        _ = result.records
    return result


def train(config: Config, out: storage.PathLike | None = None, **overrides: Any) -> Training:
    """Train a model, a policy or an alignment, or resume that. The arguments are those of `run`."""
    values, name, place = _resolved(config, out, overrides)
    if "train" not in values:
        raise UserError("This is not a training config. Give it to dlm_jax.run.")
    result = carry_out(values, name, place)
    return Training(result.parent, result, hosts.from_leader(lambda: read_metrics(result.parent)))


def report(*runs: storage.PathLike, out: storage.PathLike | None = None, against: str = "") -> Run:
    """Read finished runs, and write their tables and plots again. No model is loaded.

    Args:
        runs: Their folders. With several, each row and record names its own under "run".
        out: Where to write. By default it is the run's folder or, for several, runs/report.
        against: A method or a run to compare the rest with.
    """
    if not runs:
        raise UserError("Give report the folder of at least one run.")
    folders = [_path("A run", of) for of in runs]
    folder = files.default_folder(folders) if out is None else _path("out", out)
    return Run(folder, *_write_report(folders, folder, against), tuple(folders))


def carry_out(config: Json, name: str, out: Path | None) -> Path:
    """Run or train, and plot any learning curves. Return the run's folder, or what was trained."""
    with progress_display() as progress:
        result = (train_in_folder if "train" in config else evaluate)(config, name, out, progress)

    def plot_trainings() -> None:
        if "train" in config:
            learning_curves.plot(result.parent)
        for kind in ("models", "policies", "adapters"):
            for own in set(storage.names_in(result / kind)) - {"shards"}:
                learning_curves.plot(result / kind / own)

    hosts.from_leader(plot_trainings)
    return result


def _write_report(runs: list[Path], out: Path, against: str = "") -> tuple[list[Json], str]:
    results = read_runs(runs, against)
    files.write(results, runs, out)
    rows = [{key: of for key, of in row.items() if key not in RECORDS} for row in results.rows]
    rows = [row | {"settings": Settings(row["settings"])} for row in rows]
    return rows, formats.markdown(results)


def _resolved(config: Config, out: object, overrides: Json) -> tuple[Json, str, Path | None]:
    """Return the config's values, its name, and the folder if one is meant."""
    place = None if out is None else _path("out", out)
    if isinstance(config, ConfigDict | Mapping):
        return config_files.with_values(config, overrides), "experiment", place
    path = hosts.together(lambda: config_files.find(str(_path("A config", config))))
    values = hosts.together(lambda: config_files.load(path, {}))
    place = place or (path if path.is_dir() else None)
    return config_files.with_values(values, overrides), path.stem, place


def _path(what: str, given: object) -> Path:
    if not (isinstance(given, str) and given) and not hasattr(given, "__fspath__"):
        raise UserError(f"{what} must be a name or a path, not {given!r:.60}.")
    return storage.as_path(str(given))
