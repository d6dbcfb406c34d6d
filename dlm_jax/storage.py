"""Files and folders that a crash cannot leave half-written, and text as people save it.

A path may be in a bucket (gs://). There an object is written whole or not at all, but nothing can
be appended, renamed or locked.
"""

import codecs
import contextlib
import gzip
import hashlib
import json
import os
import re
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, cast

import filelock

from dlm_jax.errors import UserError, first_line

PathLike = str | os.PathLike[str]
Json = dict[str, Any]

_UNFINISHED = ".unfinished"


def read_text(path: PathLike) -> str:
    with reading(path) as file:
        return decode_text(file.read(), path)


def checksum(path: PathLike) -> str:
    """The `digest` of a file, which may be too large to hold in memory."""
    with reading(path) as file:
        return hashlib.file_digest(cast(Any, file), "sha256").hexdigest()[:16]


def digest(*parts: str | bytes) -> str:
    """A short hash of the parts, joined. Folders store these, so it must never change."""
    content = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return hashlib.sha256(content).hexdigest()[:16]


@contextlib.contextmanager
def reading(path: PathLike) -> Iterator[BinaryIO]:
    try:
        with as_path(path).open("rb") as file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or first_line(error)
        raise UserError(f"Cannot read {path}: {reason}. Check the path and the file.") from None


def decode_text(raw: bytes, origin: object) -> str:
    """Decode UTF-8, or UTF-16 with a byte-order mark, gzipped or not. Line ends become \\n."""
    try:
        raw = gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw
        is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = raw.decode("utf-16" if is_utf16 else "utf-8-sig")
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"Cannot read {origin}: {first_line(error)}. Check the file.") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise UserError(f"{origin}, line {line}: not UTF-8 text. Save the file as UTF-8.") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(
            f"{origin}, line {line}: a NUL character, as in a damaged file or in UTF-16 without a "
            "byte-order mark. Save the file as UTF-8."
        )
    # Files that were joined end to end have a byte-order mark at each seam.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")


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


def write_bytes(path: Path, content: bytes, permissions_of: Path | None = None) -> None:
    """Write the whole file or nothing. A file that exists keeps its permissions and its links."""
    if in_bucket(path):
        path.write_bytes(content)
        return
    path = path.resolve()
    if path.exists() and not path.is_file():  # A device, such as /dev/stdout, is not replaced.
        path.write_bytes(content)
        return
    make_folder(path.parent)
    draft = path.with_name(f".{path.name}.partial")
    with draft.open("wb") as file:
        if like := permissions_of or (path if path.exists() else None):
            shutil.copymode(like, draft)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, content: Json) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def in_bucket(path: PathLike) -> bool:
    return str(path).startswith("gs://")


def as_path(path: PathLike) -> Path:
    if re.fullmatch(r"gs://[^/]+(/.*)?", str(path)):
        import fsspec  # These are slow to import.
        from etils import epath

        # Other hosts and Orbax write behind this client's back, so a remembered listing is wrong.
        fsspec.config.conf.setdefault("gs", {}).setdefault("use_listings_cache", False)
        return cast(Path, epath.Path(path))  # It has all that we use of Path's methods.
    if "://" in str(path):
        raise UserError(f"{path} is a URL. Give a folder on a disk, or gs://BUCKET/FOLDER.")
    return Path(path).expanduser()


def absolute(path: Path) -> Path:
    return path if in_bucket(path) else path.resolve()


def make_folder(folder: Path) -> None:
    if not in_bucket(folder):  # There a folder is only a prefix, and mkdir may create a bucket.
        folder.mkdir(parents=True, exist_ok=True)


def names_in(folder: Path) -> list[str]:
    """List a folder in sorted order. A folder that does not exist has no entries."""
    if not folder.is_dir():
        return []
    if not in_bucket(folder):
        return sorted(entry.name for entry in folder.iterdir())
    import fsspec

    # The console, and some clients, mark a folder with an empty object that is named like it. That
    # is listed as the folder's own path, which only the whole path tells from a subfolder's.
    bucket, own = fsspec.core.url_to_fs(str(folder))
    entries = {entry.rstrip("/") for entry in bucket.ls(own, detail=False)} - {own.rstrip("/")}
    return sorted(entry.rpartition("/")[2] for entry in entries)


def file_sizes(folder: Path) -> dict[str, int]:
    """Return the size of every file below `folder`, by its relative path."""
    sizes: dict[str, int] = {}
    for name in names_in(folder):
        path = folder / name
        if path.is_dir() and (in_bucket(path) or not path.is_symlink()):
            sizes |= {f"{name}/{below}": size for below, size in file_sizes(path).items()}
        else:
            status: Any = path.stat() if path.exists() else path.lstat()
            sizes[name] = status.length if in_bucket(path) else status.st_size
    return sizes


def remove_folder(folder: Path) -> None:
    if not in_bucket(folder):
        shutil.rmtree(folder, ignore_errors=True)
        return
    _refuse_wildcards(folder)
    if folder.exists():
        cast(Any, folder).rmtree()


def _refuse_wildcards(folder: Path) -> None:
    """The bucket's client reads a path to delete as a pattern, which may match other folders."""
    if re.search(r"[*?\[]", str(folder)):
        raise UserError(f"{folder} has *, ? or [ in its name. Choose a name without them.")


@contextlib.contextmanager
def on_disk(folder: Path, names: Iterable[str]) -> Iterator[Path]:
    """Yield a local folder with those of the named files that exist, as some libraries need."""
    if not in_bucket(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory() as copy:
        for name in set(names) & set(names_in(folder)):
            Path(copy, name).write_bytes((folder / name).read_bytes())
        yield Path(copy)


def is_vacant(folder: Path) -> bool:
    if not folder.is_dir():
        return not folder.exists()
    names = names_in(folder)
    return not names or (in_bucket(folder) and _UNFINISHED in names and "config.json" not in names)


@contextlib.contextmanager
def building(folder: Path, check_replaceable: Callable[[], None] | None = None) -> Iterator[Path]:
    """Yield a scratch folder that takes the place of `folder` once the block has succeeded.

    A folder that holds anything is replaced only if `check_replaceable` raises no error.
    A bucket's folder must be vacant and is filled in place. Write its config.json last: nothing
    reads a folder without one.
    """

    def check() -> None:
        if check_replaceable:
            check_replaceable()
        elif not is_vacant(folder):
            raise UserError(f"{folder} already holds files, so it is kept. Move them away.")

    if in_bucket(folder):
        _refuse_wildcards(folder)
        check()
        for name in set(names_in(folder)) - {_UNFINISHED}:  # Left by a process that was killed.
            remove_folder(folder / name)
        write_text(folder / _UNFINISHED, "")
        yield folder
        (folder / _UNFINISHED).unlink()
        return
    check()
    folder = folder.resolve()
    draft = folder.with_name(f".{folder.name}.partial")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with exclusive(folder.with_name(f".{folder.name}.lock"), folder):
        shutil.rmtree(draft, ignore_errors=True)  # Left by a process that was killed.
        draft.mkdir()
        try:
            yield draft
            check()  # Writing may have taken an hour, in which files may have been added.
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
    """Keep a second process from writing to `folder` meanwhile, unless it is in a bucket."""
    if in_bucket(folder):
        _refuse_wildcards(folder)
        yield
        return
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
