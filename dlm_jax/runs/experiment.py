"""A run's config, checked and expanded into cells: one for each row of its table."""

import contextlib
import dataclasses
import hashlib
import inspect
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from dlm_jax.decoding.methods import RuleFactory, make_sampler, settings_of
from dlm_jax.decoding.sampler import Sampler
from dlm_jax.errors import UserError, require_choice, require_integer, require_number
from dlm_jax.storage import Json

_ROW_KEYS = ("method", "rule", "published")


class Cell(NamedTuple):
    method: str
    settings: Json
    published: dict[str, float]
    rule: RuleFactory | None

    def sampler(self, default_length: int) -> Sampler:
        settings = {"length": default_length} | self.settings
        return make_sampler(self.method, settings, self.rule)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Experiment:
    """The keys of a run's config. docs/runs.md describes them."""

    task: str
    model: str
    rows: tuple[Json, ...]
    data: str = ""
    limit: int = 0
    seed: int = 0
    batch_size: int = 0
    mesh: tuple[int, ...] = (-1, 1)
    dtype: str = "float32"
    settings: Json = dataclasses.field(default_factory=dict)
    thresholds: tuple[float, ...] = ()
    methods: tuple[str, ...] = ()
    title: str = ""
    note: str = ""

    @classmethod
    def from_config(cls, config: Json) -> "Experiment":
        if "train" in config:
            raise UserError("This is a training config. Use `dlm train` for it.")
        for key in config:
            require_choice("config key", key, [field.name for field in dataclasses.fields(cls)])
        for key in ("task", "model", "rows"):
            if not config.get(key):
                raise UserError(f"The config needs a value for {key}.")
        experiment = cls(**{key: value for key, value in config.items() if value is not None})
        for key in ("limit", "seed", "batch_size"):
            require_integer(key, getattr(experiment, key), least=0)
        require_choice("dtype", experiment.dtype, ("float32", "bfloat16"))
        return experiment

    def cells(self) -> list[Cell]:
        """A setting given as a tuple is swept; several give every combination."""
        for row in self.rows:
            if not isinstance(row, Mapping) or not isinstance(row.get("method"), str):
                raise UserError(f"Each of config.rows is a dict with a method, not {row!r}.")
        for method in self.methods:
            require_choice("method", method, {row["method"] for row in self.rows})
        taken = {key for row in self.rows for key in _settings_of(row)}
        for key in self.settings:
            require_choice("setting", key, taken)
        cells: dict[str, Cell] = {}
        for row in self.rows:
            if not self.methods or row["method"] in self.methods:
                for cell in self._expand(row):
                    cell.sampler(default_length=0)  # Fails now, not after the rows before it.
                    cells.setdefault(_as_json([cell.method, cell.settings]), cell)
        return list(cells.values())

    def resolved(self) -> Json:
        """The config as JSON. A user's rule appears as its name and a hash of its source."""
        rows = [
            {key: _describe_rule(value) if key == "rule" else value for key, value in row.items()}
            for row in self.rows
        ]
        config: Json = json.loads(_as_json(vars(self) | {"rows": rows}))
        return config

    def _expand(self, row: Json) -> Iterator[Cell]:
        settings = {key: value for key, value in self.settings.items() if key in _settings_of(row)}
        if row["method"] == "threshold" and "threshold" not in settings:
            settings["threshold"] = self.thresholds
        settings |= {key: value for key, value in row.items() if key not in _ROW_KEYS}
        sweeps = {
            key: value if isinstance(value, tuple | list) else (value,)
            for key, value in settings.items()
        }
        for key, values in sweeps.items():
            if not values:
                raise UserError(f"{row['method']} has no {key} to sweep. Give at least one value.")
        published = row.get("published", {})
        if not isinstance(published, Mapping):
            raise UserError(f"published maps a column's title to a percentage, not {published!r}.")
        for title, figure in published.items():
            require_number(f"published[{title!r}]", figure, most=100)
        for values in itertools.product(*sweeps.values()):
            chosen = {key: v for key, v in zip(sweeps, values, strict=True) if v is not None}
            yield Cell(row["method"], chosen, dict(published), row.get("rule"))


def defaults() -> Json:
    blank = Experiment(task="", model="", rows=())
    return dataclasses.asdict(blank)


def _settings_of(row: Json) -> tuple[str, ...]:
    return settings_of(row["method"], row.get("rule"))


def _as_json(settings: Any) -> str:
    try:
        return json.dumps(settings, sort_keys=True)
    except TypeError as error:
        raise UserError(
            f"Settings are stored, so must be numbers, text or flags: {error}."
        ) from None


def _describe_rule(rule: Any) -> str:
    is_named = inspect.isclass(rule) or inspect.isroutine(rule)
    code = rule if is_named else type(rule)
    source = ""
    # A class defined in the config itself has no source to be found, but its method has.
    for part in (code, vars(code).get("__call__", code)):
        with contextlib.suppress(OSError, TypeError):
            source += inspect.getsource(part)
    fields = ",".join(map(_describe_field, rule)) if isinstance(rule, tuple) else ""
    return f"{code.__qualname__}@{hashlib.sha256((source + fields).encode()).hexdigest()[:12]}"


def _describe_field(value: Any) -> str:
    return _describe_rule(value) if callable(value) else repr(value)
