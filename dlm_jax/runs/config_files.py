"""Finding a config, running it, and applying `--config.key=value` overrides."""

import ast
import contextlib
import copy
import os
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from dlm_jax import storage
from dlm_jax.errors import UserError, first_line, require_choice, unknown
from dlm_jax.runs import store
from dlm_jax.runs.config import RunConfig
from dlm_jax.storage import Json
from dlm_jax.tasks.protocol import Protocol
from dlm_jax.training.registry import config_class
from dlm_jax.validation import fields_under

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the configs inside the package; a checkout, beside it.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

_FUNCTIONS = ("examples", "grader", "estimator")
_TRAININGS = ("models", "policies", "adapters")
_WORDS = {"true": True, "false": False, "null": None}


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.rglob("[!_]*.py"))}


def find(name: str) -> Path:
    """Find a config file, a shipped config, or a folder that stores the config of its run."""
    if (path := storage.as_path(name)).is_file():
        return path
    for own in shipped().values():
        if name in (own.stem, f"configs/{own.relative_to(SHIPPED).as_posix()}"):
            return own
    if (path / "config.json").is_file():
        return path
    raise unknown("config (neither a file nor a shipped name)", name, shipped())


def load(path: Path, overrides: Mapping[str, str]) -> Json:
    """Read a config as plain dictionaries. A run's gets every key, set in its file or not."""
    config = _stored_in(path) if path.is_dir() else _plain(_execute(path))
    return _with_overrides(config, {key: _Typed(text) for key, text in overrides.items()})


def _stored_in(folder: Path) -> Json:
    is_under_way = (folder / store.NEXT_CONFIG).is_file()
    record = store.read_config(folder, store.NEXT_CONFIG if is_under_way else "config.json")
    config: Json = record["config"]
    if record.get("holds_objects") or any("rule" in row for row in config.get("rows", ())):
        raise UserError(
            f"{folder} ran code or objects of your own, and holds none. Give its config."
        )
    return config


def with_values(config: ConfigDict | Mapping[str, Any], overrides: Mapping[str, Any]) -> Json:
    """Like `load`, for a config and overrides that are Python values. Neither is changed."""
    return _with_overrides(_plain(config), _plain(overrides))


class _Typed(NamedTuple):
    """An override as it was typed on the command line, which has still to be parsed."""

    text: str


def _with_overrides(config: Json, overrides: Mapping[str, Any]) -> Json:
    if "train" not in config:
        fields = RunConfig.model_fields.items()
        config = {key: of.get_default() for key, of in fields if not of.is_required()} | config
    for key, value in overrides.items():
        _override(config, key.split("."), value)
    return config


def require_command(config: Json, command: str) -> None:
    if command != (right := "train" if "train" in config else "run"):
        raise UserError(f"This is {'not ' * (right == 'run')}a training config. Use `dlm {right}`.")


def _plain(value: Any) -> Any:
    """Copy a value, with paths as text, and with tuples for lists, ranges and NumPy's arrays."""
    if isinstance(value, ConfigDict | Mapping):
        keeps_arrays = "rule" in value  # They may be the rule's own, and not a sweep.
        return {
            key: item if keeps_arrays and getattr(item, "shape", None) else _plain(item)
            for key, item in value.items()
        }
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if type(value) in (list, tuple, range):
        return tuple(map(_plain, value))
    return str(value) if isinstance(value, os.PathLike) else value


def function_in(given: str) -> Any:
    """Find FILE.py:NAME. Without a name, take the file's `grader`, or else its config's."""
    file, _, name = given.rpartition(":") if ".py:" in given else (given, "", "")
    if not (path := storage.as_path(file)).is_file() or path.suffix != ".py":
        raise UserError(f"{given} is no function. Give FILE.py:FUNCTION.")
    defined = _in_users_file(path, lambda names: names)
    found = defined.get(name or "grader")
    if found is None and not name and "get_config" in defined:
        found = _execute(path).get("grader")
    if not callable(found):
        raise UserError(f"{path} has no function {name or 'grader'}. Give FILE.py:FUNCTION.")
    return found


def _in_users_file(path: Path, use: Callable[[Json], Any]) -> Any:
    """Run a file, and give what `use` makes of the names that it defines."""
    try:
        with _importable(path.parent):
            return use(runpy.run_path(str(path)))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise UserError(f"{where}: {type(error).__name__}: {first_line(error)}") from None


def _execute(path: Path) -> Json:
    if path.suffix != ".py":
        raise UserError(f"{path} is not a config: that is a .py file that defines get_config().")
    config = _in_users_file(
        path, lambda names: names["get_config"]() if "get_config" in names else None
    )
    if not isinstance(config, ConfigDict):
        raise UserError(f"{path} must define get_config(), returning an ml_collections.ConfigDict.")
    plain: Json = config.to_dict()
    return plain


def _override(config: Json, keys: list[str], value: Any, prefix: str = "") -> None:
    """Set any key that the config's class has, whether the file sets it or not."""
    if "train" not in config and keys[0] in _TRAININGS and len(keys) > 2:
        require_choice(f"name in {keys[0]}", keys[1], named := config[keys[0]])
        named[keys[1]] = dict(named[keys[1]])
        _override(named[keys[1]], keys[2:], value, f"{keys[0]}.{keys[1]}.")
        return
    kind, section, like = config_class(config) if "train" in config else RunConfig, config, None
    for depth, key in enumerate(keys):
        # A section without fields of its own, such as `settings`, is checked where it is used.
        fields, path = fields_under(kind, keys[:depth]), prefix + ".".join([*keys[:depth], ""])
        if not isinstance(section, dict) or (fields and key not in {*fields, *section}):
            raise unknown("config key", path + key, [path + name for name in fields])
        if fields and key in fields:
            like = "" if fields[key].annotation is str else fields[key].get_default()
        elif depth:
            examples = {"fields": "", "names": "", "protocol_changes": vars(Protocol()).get(key)}
            like = examples.get(keys[depth - 1])
        if depth < len(keys) - 1:  # Several trainings may share one dictionary, so copy it.
            is_section = isinstance(like, dict) or fields_under(kind, keys[: depth + 1])
            section[key] = copy.copy(section.get(key) or ({} if is_section else None))
            section = section[key]
    like = section.get(keys[-1], like)
    if isinstance(value, _Typed) and keys[-1] in _FUNCTIONS and ".py:" in value.text:
        value = function_in(value.text)
    elif isinstance(value, _Typed):
        is_text = keys[-2:] == ["settings", "template"]  # Its commas and braces are its own.
        value = value.text if is_text else _parse(value.text, like, keys[:-1] == ["settings"])
    needs_tuple = isinstance(like, tuple | list) and not isinstance(value, tuple | None)
    section[keys[-1]] = (value,) if needs_tuple else value


def _parse(text: str, like: Any, may_sweep: bool) -> Any:
    if isinstance(like, str) and not may_sweep:
        return text
    value = _literal(text)
    if isinstance(value, str) and ("," in value or value.startswith(("(", "["))):  # Bare words.
        words = map(str.strip, value.strip("()[]").split(","))
        value = tuple(map(_literal, filter(None, words)))
    return tuple(value) if isinstance(value, list) else value


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return _WORDS.get(text.lower(), text)


@contextlib.contextmanager
def _importable(folder: Path) -> Iterator[None]:
    """A config can import a rule from a file beside it, and the shipped configs' recipes."""
    added = [str(folder.resolve()), *sorted({str(path.parent) for path in SHIPPED.rglob("_*.py")})]
    sys.path[:0] = added
    # An edit within a second that keeps a file's size would not be noticed in its cached bytecode.
    sys.dont_write_bytecode, wrote = True, sys.dont_write_bytecode
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote
        for entry in added:
            sys.path.remove(entry)
