"""A run's records: immutable part files while it lasts, merged once it is complete."""

import collections
import json
import re
from pathlib import Path

from dlm_jax import storage
from dlm_jax.storage import Json


class Parts:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / "parts"
        self._count = 0
        self.records: dict[int, dict[int | str, Json]] = collections.defaultdict(dict)
        """By cell number, then by example id."""
        self.seconds: dict[int, float] = collections.defaultdict(float)
        for name in storage.names_in(self._folder):
            if numbered := re.fullmatch(r"(\d+)\.json", name):
                self._remember(storage.read_json(self._folder / name))
                self._count = int(numbered[1]) + 1

    def add(self, cell: int, records: list[Json], seconds: float) -> None:
        part = {"cell": cell, "seconds": seconds, "records": records}
        storage.make_folder(self._folder)
        self._count += 1
        storage.write_text(self._folder / f"{self._count - 1:08d}.json", json.dumps(part))
        self._remember(part)

    def discard(self) -> None:
        storage.remove_folder(self._folder)

    def _remember(self, part: Json) -> None:
        self.records[part["cell"]] |= {record["id"]: record for record in part["records"]}
        self.seconds[part["cell"]] += part["seconds"]
