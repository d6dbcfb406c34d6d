"""Choosing and holding the folder of a run or a training."""

import contextlib
import importlib.metadata
import itertools
import platform
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jax.sharding import Mesh

import dlm_jax
from dlm_jax import hosts, storage
from dlm_jax.errors import UserError
from dlm_jax.runs import store
from dlm_jax.storage import Json

_PACKAGES = ("jax", "jaxlib", "numpy", "optax", "orbax-checkpoint", "transformers", "math-verify")

Difference = Callable[[Path, Json], str | None]
"""Given a folder and its config.json, says what keeps some work out of it, or returns None."""


def numbered(first: Path) -> list[Path]:
    """The folders in use among NAME, NAME-2 and so on."""
    names = [
        of for of in storage.names_in(first.parent) if of.removeprefix(f"{first.name}-").isdecimal()
    ]
    folders = [first, *(first.parent / name for name in names if name.startswith(first.name))]
    return [folder for folder in folders if not is_unused(folder)]


def obstacle(folder: Path, difference: Difference) -> str | None:
    if not (folder / "config.json").is_file():
        return "files that dlm-jax did not write"
    if not {"fingerprints", "devices"} & storage.read_json(folder / "config.json").keys():
        return "files that are not a run's"
    return difference(folder, store.read_config(folder))


def choose(default: Path, out: Path | None, difference: Difference) -> Path:
    """Check `out`. Without it, take the first numbered folder that suits, or else a free one."""

    def chosen() -> str:
        if out and not is_unused(out) and (found := obstacle(out, difference)):
            raise UserError(f"{out} holds {found}. Choose another --out.")
        suitable = (of for of in numbered(default) if not obstacle(of, difference))
        further = (default.parent / f"{default.name}-{number}" for number in itertools.count(2))
        free = filter(is_unused, itertools.chain([default], further))
        return str(out or next(itertools.chain(suitable, free)))

    return storage.as_path(hosts.from_leader(chosen))


def record_of(config: Json, fingerprints: Json, mesh: Mesh) -> Json:
    """The content of config.json."""
    versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
    return {
        "format_version": store.FORMAT_VERSION,
        "config": config,
        "fingerprints": fingerprints,
        "dtype": config.get("dtype", "float32"),
        "devices": {"kind": mesh.devices.flat[0].device_kind, "count": mesh.size},
        "versions": versions
        | {"dlm-jax": dlm_jax.__version__, "python": platform.python_version()},
    }


@contextlib.contextmanager
def holding(folder: Path, begin: Callable[[], None]) -> Iterator[None]:
    """The leader keeps other processes out of the folder, and calls `begin` there."""
    with contextlib.ExitStack() as held:

        def take() -> None:
            storage.make_folder(folder)
            held.enter_context(storage.exclusive(folder / ".lock", folder))
            begin()

        hosts.from_leader(take)
        try:
            yield
        except UserError:  # If a mistake left no result, the corrected config may have the folder.
            if hosts.is_leader() and set(storage.names_in(folder)) <= {".lock", "config.json"}:
                (folder / "config.json").unlink()
            raise


def require_shared(folder: Path) -> None:
    if not (folder / "config.json").is_file():
        raise UserError(
            f"{folder} is not the folder that host 0 sees, and each host saves its own shards. "
            "Give --out a folder on gs:// or on a shared disk."
        )


def is_unused(folder: Path) -> bool:
    """Whether the folder is absent, or holds only what a start that was killed can leave."""
    leftovers = {".lock", ".config.json.partial"}
    return not folder.is_file() and leftovers.issuperset(storage.names_in(folder))


def first_difference(then: Json, now: Json, free_keys: tuple[str, ...]) -> str | None:
    """Name the first key, apart from the free ones, in which two configs differ."""
    old = dict(_flatten({key: then[key] for key in then.keys() - free_keys}))
    new = dict(_flatten({key: now[key] for key in now.keys() - free_keys}))
    for key in sorted(old.keys() | new.keys()):
        if old.get(key) != new.get(key):
            return f"{key}={old.get(key)!r:.60}, not {new.get(key)!r:.60}"
    return None


def _flatten(config: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
