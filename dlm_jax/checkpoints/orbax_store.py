"""Our own layout: a manifest, and the tensors in Orbax checkpoints of bounded size."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from jax.sharding import Sharding

from dlm_jax import storage
from dlm_jax.checkpoints.locate import plain_file_name
from dlm_jax.checkpoints.tensors import Stream, TensorInfo
from dlm_jax.errors import UserError, first_line, logging_disabled

MANIFEST = "dlm_checkpoint.json"
FORMAT_VERSION = 1
PART_BYTES = 2**29
"""A part is in memory whole while it is written, so this bounds the cost of converting."""
_CHUNK_BYTES = 2**25  # A device reads whole chunks, even for a small slice of a tensor.
_AS_NUMPY = ocp.RestoreArgs(restore_type=np.ndarray)


def _checkpointer(alone: bool = False) -> ocp.Checkpointer:
    """With `alone`, the checkpointer waits for no other host."""
    hosts = ocp.options.MultiprocessingOptions(active_processes={0} if alone else None)
    handler = ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=hosts)
    return ocp.Checkpointer(handler, multiprocessing_options=hosts)


@contextlib.contextmanager
def saving(folder: Path) -> Iterator[None]:
    """Orbax reports a failed write as a ValueError, after logging it for every array."""
    try:
        with logging_disabled(logging.ERROR):
            yield
    except ValueError as error:
        logging.getLogger("asyncio").disabled = True  # The other writes will fail later, alike.
        cause = str(error).partition(" [")[0].rpartition(": ")[2]  # The system's own words.
        raise OSError(None, cause, str(folder)) from None


class OrbaxStore:
    def __init__(self, folder: Path) -> None:
        """Read the manifest, and check that every file has its recorded size."""
        manifest = storage.read_versioned(folder / MANIFEST, FORMAT_VERSION)
        self._weights = storage.absolute(folder) / "weights"
        try:
            self.headers: dict[str, str] = manifest["safetensors_headers"]
            self._parts, self.info = dict[str, list[str]](), dict[str, TensorInfo]()
            for part, tensors in manifest["parts"].items():
                self._parts[plain_file_name(part, folder / MANIFEST)] = list(tensors)
                for name, entry in tensors.items():
                    self.info[name] = TensorInfo(tuple(entry["shape"]), entry["dtype"])
            sizes = manifest["file_sizes"].items()
        except (KeyError, TypeError, AttributeError):
            raise UserError(f"{folder / MANIFEST} is damaged. Convert the model again.") from None
        found = storage.file_sizes(self._weights)
        for name, size in sizes:
            if found.get(name) != size:
                state = "truncated or damaged" if name in found else "missing"
                raise UserError(
                    f"{self._weights / name} is {state}. Copy or convert the model again."
                )

    def on_host(self) -> Stream:
        for part, names in self._parts.items():
            yield from self._restore(part, dict.fromkeys(names, _AS_NUMPY))

    def on_devices(self, shardings: Mapping[str, Sharding]) -> Iterator[tuple[str, jax.Array]]:
        for part, names in self._parts.items():
            how = dict.fromkeys(names, _AS_NUMPY)
            for name in shardings.keys() & names:
                how[name] = ocp.ArrayRestoreArgs(restore_type=jax.Array, sharding=shardings[name])
            yield from (item for item in self._restore(part, how) if item[0] in shardings)

    def _restore(self, part: str, how: Mapping[str, ocp.RestoreArgs]) -> Iterator[tuple[str, Any]]:
        path = self._weights / part
        try:
            with _checkpointer() as checkpointer:
                tensors = checkpointer.restore(path, ocp.args.PyTreeRestore(restore_args=how))
        except (ValueError, KeyError) as error:
            raise UserError(
                f"Cannot read {path} ({first_line(error)}). Copy or convert the model again."
            ) from None
        return ((name, tensors.pop(name)) for name in how)


def files_in(folder: Path) -> list[str]:
    """List the manifest and the files that it names, or nothing if the folder has no manifest."""
    if not (folder / MANIFEST).is_file():
        return []
    named = storage.read_json(folder / MANIFEST).get("file_sizes", {})
    return [MANIFEST, *(f"weights/{name}" for name in named)]


def write(folder: Path, tensors: Stream, headers: Mapping[str, str]) -> None:
    """On several hosts, call this on the leader only."""
    weights = storage.absolute(folder) / "weights"
    parts: dict[str, storage.Json] = {}
    held: dict[str, np.ndarray] = {}

    def save_held() -> None:
        part = f"part-{len(parts):05d}"
        chunked = dict.fromkeys(held, ocp.SaveArgs(chunk_byte_size=_CHUNK_BYTES))
        with saving(folder), _checkpointer(alone=True) as checkpointer:
            checkpointer.save(weights / part, ocp.args.PyTreeSave(dict(held), save_args=chunked))
        for marker in (weights / part).glob("commit_success.txt"):
            marker.write_text("")  # Orbax notes the absolute path here, and checkpoints get shared.
        parts[part] = {key: {"shape": of.shape, "dtype": of.dtype.name} for key, of in held.items()}
        held.clear()

    for name, tensor in tensors:
        held[name] = tensor
        if sum(tensor.nbytes for tensor in held.values()) >= PART_BYTES:
            save_held()
    if held:
        save_held()
    manifest = {
        "format_version": FORMAT_VERSION,
        "parts": parts,
        "file_sizes": storage.file_sizes(weights),
        "safetensors_headers": dict(headers),
    }
    storage.write_json(folder / MANIFEST, manifest)
