"""A run folder's store of decodes, to which a run only ever adds.

`decodes/STAGE/` holds immutable files of entries. STAGE is a hash of the model, the sampler and the
seed, and each entry is known by a hash of its example.
"""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from dlm_jax import storage
from dlm_jax.errors import UserError, notify
from dlm_jax.storage import Json

FOLDER = "decodes"


class Decodes:
    def __init__(self, folder: Path | None, others: Sequence[Path] = ()) -> None:
        """The hosts other than the leader have no folder. The `others` are runs to copy from."""
        self._folder, self._others = folder and folder / FOLDER, others
        self._entries: dict[str, dict[str, Json]] = {}
        self._files: dict[str, list[str]] = {}
        self._last: dict[str, int] = {}

    def of(self, stage: str) -> dict[str, Json]:
        """A stage's entries, by their examples' keys."""
        if stage not in self._entries and self._folder:
            own = _read(self._folder / stage)
            self._files[stage] = [name for name, entries in own.items() if entries is not None]
            self._last[stage] = max((int(name.split(".")[0]) for name in own), default=-1)
            self._entries[stage] = _joined(own)
            for other in self._others:
                found = _joined(_read(other / FOLDER / stage))
                self.add(stage, {key: of for key, of in found.items() if key not in self.of(stage)})
        return self._entries.setdefault(stage, {})

    def add(self, stage: str, entries: Mapping[str, Json]) -> None:
        if self._folder and entries:
            self.of(stage).update(entries)
            self._last[stage] += 1
            name = f"{self._last[stage]:08d}.json"
            storage.write_text(self._folder / stage / name, json.dumps(entries))
            self._files[stage].append(name)

    def merge(self) -> None:
        """Leave each stage in one file, so that the next run reads it quickly."""
        for stage, names in self._files.items():
            if self._folder and len(names) > 1:
                self.add(stage, self.of(stage))
                while len(names) > 1:
                    (self._folder / stage / names.pop(0)).unlink()


def _read(folder: Path) -> dict[str, Json | None]:
    files: dict[str, Json | None] = {}
    for name in filter(re.compile(r"\d+\.json").fullmatch, storage.names_in(folder)):
        try:
            files[name] = storage.read_json(folder / name)
        except UserError:
            files[name] = None
            notify(f"{folder / name} is damaged, so its examples are decoded again.")
    return files


def _joined(files: dict[str, Json | None]) -> dict[str, Json]:
    return {key: entry for entries in files.values() for key, entry in (entries or {}).items()}
