"""Expands a config's rows into sweep points, of which each is one line of the table."""

import inspect
import itertools
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from dlm_jax.errors import UserError, require_choice, require_number, unknown
from dlm_jax.inference.registry import RUN_SETTINGS, FindPolicy, make_sampler, settings_of
from dlm_jax.inference.sampler import LOOP_SETTINGS, Sampler
from dlm_jax.methods.templates.baselines import AS_GROWN
from dlm_jax.models.config import ModelConfig
from dlm_jax.policies.store import load_policy
from dlm_jax.runs import own_rules
from dlm_jax.runs.config import RunConfig, seeded_name, training_seeds_of
from dlm_jax.runs.store import describe_settings
from dlm_jax.storage import Json
from dlm_jax.tasks.protocol import Protocol
from dlm_jax.tasks.registry import get_task
from dlm_jax.tasks.user_functions import name_of

_ROW_KEYS = (
    "method",
    "rule",
    "published",
    "published_speed",
    "task",
    "protocol",
    "protocol_changes",
    "training_seeds",
)
_OF_ANY_ROW = (*LOOP_SETTINGS, *RUN_SETTINGS, "model")
_PART_OF = {"math500": "math"}  # `task` may choose the smaller set for the rows of the larger.
_MEASUREMENTS = {"likelihood": ("length", "order", "draw"), "posterior_error": ("hidden",)}
"""The methods that decode nothing, and their settings."""


ConfigOf = Callable[[str], ModelConfig]
"""Looks up a row's model, whose own blocks take the place of a protocol's."""


class SweepPoint(NamedTuple):
    method: str
    settings: Json
    rule: Any
    """A user's own rule, with the row's values in its fields."""
    task: str
    protocol: Protocol
    model: str
    published: dict[str, float]
    published_speed: float | None
    training_seed: int | None = None
    """Points that differ only in this are pooled in one line."""
    objects: tuple[int, ...] = ()
    """The addresses of the Python objects that its row gave, which settings can only name."""

    @property
    def decodes(self) -> bool:
        return self.method not in _MEASUREMENTS or self.rule is not None

    @property
    def key(self) -> str:
        """This text tells the point's records from those of all other points."""
        return as_json([self.task, self.protocol.name, self.method, self.settings])

    @property
    def label(self) -> str:
        """Its method and settings, as one text to group records by."""
        described = describe_settings(self.settings)
        return f"{self.method} ({described})" if described else self.method

    @property
    def learned(self) -> Json:
        """The settings `policy` and `adapter`, naming those of this point's training seed."""
        names = {key: self.settings[key] for key in ("policy", "adapter") if key in self.settings}
        return {key: seeded_name(name, self.training_seed) for key, name in names.items()}

    @property
    def record_fields(self) -> Json:
        """What each of the point's records says about it."""
        fields = {"task": self.task, "method": self.method, "settings": self.settings}
        return fields | ({} if (seed := self.training_seed) is None else {"training_seed": seed})

    def sampler(self, default_length: int, find: FindPolicy = load_policy) -> Sampler:
        settings: Json = {"length": default_length} | self.protocol.settings | self.settings
        settings |= self.learned
        settings |= {"length": 0} if self.protocol.infill else {}
        settings |= {"growth": 0.0} if settings.get("arrangement") == AS_GROWN else {}
        own = {key: value for key, value in settings.items() if key not in ("model", "rule")}
        if self.rule is None:
            return make_sampler(self.method, own, find)
        return Sampler(self.rule, **{key: of for key, of in own.items() if key in LOOP_SETTINGS})


def points_of(config: RunConfig, config_of: ConfigOf | None = None) -> list[SweepPoint]:
    """A setting that is given as a tuple is swept, and several give every combination."""
    for row in config.rows:
        if not isinstance(row.get("method"), str):
            raise UserError(f"Each of config.rows is a dict with a method, not {row!r}.")
    methods = {row["method"] for row in config.rows}
    for method in (*config.methods, *config.names, *filter(None, [config.reference])):
        require_choice("method", method, methods)
    for key in config.settings:
        require_choice("setting", key, {key for row in config.rows for key in _settings_of(row)})

    alike: dict[tuple[str, int | None], dict[tuple[int, ...], SweepPoint]] = {}
    for row in config.rows:
        if config.task in _PART_OF and row.get("task") == _PART_OF[config.task]:
            row = row | {"task": config.task}
        is_wanted = row["method"] in (config.methods or methods)
        if is_wanted and config.task in ("", row.get("task", config.task)):
            for point in _expand(config, row, config_of):
                if point.decodes and "policy" not in point.settings:  # A policy is checked later.
                    point.sampler(point.protocol.length)
                for own in _under_training_seeds(config, row, point):
                    alike.setdefault((own.key, own.training_seed), {}).setdefault(own.objects, own)
    if any(seed is not None and (key, None) in alike for key, seed in alike):
        raise UserError("Two rows differ only in that one has training_seeds. Remove the other.")
    if not alike:
        raise unknown("task of these methods", config.task, {row["task"] for row in config.rows})
    # Points that differ only in their rule get a setting that numbers them, in the config's order.
    return [
        point._replace(settings=point.settings | {"rule": number}) if len(points) > 1 else point
        for points in alike.values()
        for number, point in enumerate(points.values(), 1)
    ]


def as_json(settings: Any) -> str:
    try:
        return json.dumps(settings, sort_keys=True)
    except TypeError as error:
        raise UserError(
            f"Settings must be numbers, text or flags, to be stored: {error}."
        ) from None


def _expand(config: RunConfig, row: Json, config_of: ConfigOf | None) -> Iterator[SweepPoint]:
    sweeps = _sweeps_of(config, row)
    published, speed = _published_in(row)
    if not (task := row.get("task", config.task)):
        raise UserError("The config needs a value for task.")
    protocol = get_task(task).protocol(config.protocol or row.get("protocol"))
    if not isinstance(changes := row.get("protocol_changes", {}), Mapping):
        raise UserError(f"protocol_changes maps a protocol's fields to values, not {changes!r}.")
    first_seed = min(training_seeds_of(row), default=None)
    for values in itertools.product(*sweeps.values()):
        chosen = {key: of for key, of in zip(sweeps, values, strict=True) if of is not None}
        length = {"length": chosen["length"]} if "length" in chosen else {}
        model = str(chosen.get("model", config.model))
        seeded = seeded_name(model, first_seed) if model in config.models else model
        own = protocol.for_model(config_of(seeded)) if config_of else protocol
        own = own.changed({**config.protocol_changes, **changes, **length})
        if own.block_length and "block_length" in sweeps and "block_length" not in chosen:
            own = own.changed({"block_length": 0})
        point = SweepPoint(row["method"], chosen, None, task, own, model, published, speed)
        yield point if row.get("rule") is None else _with_rule(point, row)


def _sweeps_of(config: RunConfig, row: Json) -> dict[str, tuple[Any, ...]]:
    """Map each setting that reaches the row to its values."""
    rule, fields = row.get("rule"), _fields_of(row)
    given = fields.keys() & (row | config.settings).keys()
    if own_rules.is_class(rule) and (shared := given & {*_OF_ANY_ROW, *_ROW_KEYS}):
        raise UserError(
            f"{min(shared)} is a field of {name_of(rule)}, and a setting of the run too, so it "
            "could mean either. Rename the field, or give an instance as the rule."
        )
    # An instance keeps its fields unless its own row sets them.
    taken = _settings_of(row) if rule is None or own_rules.is_class(rule) else _OF_ANY_ROW
    settings = {key: value for key, value in config.settings.items() if key in taken}
    if row["method"] == "threshold" and "threshold" not in settings and "threshold" in taken:
        settings["threshold"] = config.thresholds
    settings |= {key: value for key, value in row.items() if key not in _ROW_KEYS}
    sweeps = {key: own_rules.sweep_of(value, fields.get(key)) for key, value in settings.items()}
    for key, values in sweeps.items():
        require_choice(f"setting of {row['method']}", key, _settings_of(row))
        if not values:
            raise UserError(f"{row['method']} has no {key} to sweep. Give at least one value.")
    return sweeps


def _published_in(row: Json) -> tuple[dict[str, float], float | None]:
    if not isinstance(published := row.get("published", {}), Mapping):
        raise UserError(f"published maps a column's title to a percentage, not {published!r}.")
    for title, figure in published.items():
        require_number(f"published[{title!r}]", figure, most=100)
    if (speed := row.get("published_speed")) is not None:
        require_number("published_speed", speed)
    return dict(published), speed


def _with_rule(point: SweepPoint, row: Json) -> SweepPoint:
    """Build the user's rule from the point's settings, which then only name its objects."""
    fields = _fields_of(row).keys() - _OF_ANY_ROW
    given = {key: value for key, value in point.settings.items() if key in fields}
    named = {key: name_of(value) for key, value in given.items() if not own_rules.is_plain(value)}
    objects = (id(row["rule"]), *(id(given[key]) for key in named))
    rule = own_rules.built(row["rule"], given)
    return point._replace(rule=rule, settings=point.settings | named, objects=objects)


def _under_training_seeds(config: RunConfig, row: Json, point: SweepPoint) -> list[SweepPoint]:
    if not (seeds := training_seeds_of(row)):
        return [point]
    is_own = point.model in config.models
    if not (is_own or point.learned):
        raise UserError(
            f"This row of {point.method} has no policy, no adapter and no model that the run "
            "trains. Leave out its training_seeds."
        )
    models = (seeded_name(point.model, seed if is_own else None) for seed in seeds)
    return [
        point._replace(model=of, training_seed=seed) for of, seed in zip(models, seeds, strict=True)
    ]


def _settings_of(row: Json) -> tuple[str, ...]:
    if row["method"] in _MEASUREMENTS and row.get("rule") is None:
        return (*_MEASUREMENTS[row["method"]], "model")
    if row.get("rule") is None:
        return (*settings_of(row["method"]), "model")
    return (*_fields_of(row), *_OF_ANY_ROW)


def _fields_of(row: Json) -> dict[str, inspect.Parameter]:
    return own_rules.fields_of(row.get("rule"))
