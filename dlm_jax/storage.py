"""Files and folders that a crash cannot leave half-written, and text as people save it."""

import codecs
import contextlib
import gzip
import json
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from dlm_jax.errors import UserError, first_line

PathLike = str | os.PathLike[str]
Json = dict[str, Any]


def read_text(path: PathLike) -> str:
    try:
        raw = Path(path).expanduser().read_bytes()
        return decode_text(gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw, path)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or first_line(error)
        raise UserError(f"Cannot read {path}: {reason}. Check the path and the file.") from None


def decode_text(raw: bytes, origin: object) -> str:
    """UTF-8 or, with its byte-order mark, UTF-16. Any line end becomes a newline."""
    is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise UserError(f"{origin}, line {line}: not UTF-8 text. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path) -> Json:
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Repair or replace it.") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} should hold a JSON object. Repair or replace it.")
    return content


def read_versioned(path: Path, newest: int) -> Json:
    content = read_json(path)
    version = content.get("format_version")
    if not isinstance(version, int):
        raise UserError(f"{path} has no format_version, so dlm-jax did not write it.")
    if version > newest:
        raise UserError(
            f"{path} has format version {version} and this release reads up to {newest}. "
            "Upgrade dlm-jax."
        )
    return content


def write_text(path: Path, text: str) -> None:
    """All or nothing."""
    draft = path.with_name(f".{path.name}.partial")
    with draft.open("w", encoding="utf-8", newline="") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def write_json(path: Path, content: Json) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def local_path(path: PathLike) -> Path:
    if "://" in str(path):
        raise UserError(f"{path} is a URL. Give a folder on a local or mounted disk.")
    return Path(path).expanduser()


def is_vacant(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


@contextlib.contextmanager
def building(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder that takes the place of `folder` once the block has succeeded."""
    folder = folder.resolve()
    draft = folder.with_name(f".{folder.name}.partial")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with exclusive(folder.with_name(f".{folder.name}.lock"), folder):
        shutil.rmtree(draft, ignore_errors=True)  # Left by a process that was killed.
        draft.mkdir()
        try:
            yield draft
        except BaseException:
            shutil.rmtree(draft, ignore_errors=True)
            raise
        replaced = folder.with_name(f".{folder.name}.replaced-{uuid.uuid4().hex[:8]}")
        if folder.exists():
            folder.rename(replaced)
        draft.rename(folder)
        shutil.rmtree(replaced, ignore_errors=True)


@contextlib.contextmanager
def exclusive(lock_file: Path, folder: Path) -> Iterator[None]:
    """Keep a second process from writing to `folder` meanwhile."""
    lock = filelock.FileLock(lock_file, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise UserError(f"Another process is writing to {folder}. Wait for it to end.") from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            lock_file.unlink()
        lock.release()
