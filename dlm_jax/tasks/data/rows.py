"""Reading rows from JSON lines, JSON, CSV and Parquet, each with its place in the file."""

import ast
import csv
import datetime
import io
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from dlm_jax import storage
from dlm_jax.errors import UserError, first_line
from dlm_jax.storage import Json

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_SEPARATORS = ",\t;|"
_MOST_TITLE_LINES = 1000
_BETWEEN_VALUES = re.compile(r"[\s\ufeff]*")


class Row(NamedTuple):
    place: str
    fields: Json


class Converted(str):
    """The text of a Parquet decimal, date or byte string, which JSON has no type for."""


def read_rows(path: Path, columns: Collection[str] = ()) -> Iterator[Row]:
    """Yield rows with field names in lower case. A table's header is recognised by `columns`."""
    suffix = suffix_of(path)
    if suffix == ".parquet":
        rows = _from_parquet(path)
    elif suffix in (".xlsx", ".xls", ".ods"):
        raise UserError(f"{path} is a spreadsheet. Save it as CSV.")
    elif suffix in (".pkl", ".pickle"):
        raise UserError(
            f"{path} is a pickle, and dlm-jax loads none. Save it as JSON lines: for Shah et al.'s "
            "Zebra files, the repository's tools/convert_zebra.py does that."
        )
    elif starts_as_json(text := storage.read_text(path)) or suffix in JSON_SUFFIXES:
        rows = _from_json(text, path)
    else:
        rows = _from_table(text, path, {name_of(column) for column in columns})
    is_empty = True
    for place, fields in rows:
        if not isinstance(fields, Mapping):
            raise UserError(f"{place}: a row must be a JSON object, not {fields!r:.40}.")
        is_empty = False
        yield Row(place, named(fields, f"{place}: "))
    if is_empty:
        raise UserError(f"{path} holds no rows. Check the file.")


def is_json(value: Any) -> bool:
    """Whether a record can store the value. A Parquet file may also hold images, for example."""
    if isinstance(value, list | dict):
        return all(map(is_json, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str | int | float | None)


def suffix_of(path: storage.PathLike) -> str:
    return Path(str(path).lower().removesuffix(".gz")).suffix


def starts_as_json(text: str) -> bool:
    """Whether text opens a JSON object or a list of them, which no table's header does."""
    return bool(re.match(r'[\s\[]*\{\s*"', text))


def json_values(text: str, origin: object) -> Iterator[tuple[str, Any]]:
    """Yield one JSON value after another with its place, whether or not each has one line."""
    decoder, at, line = json.JSONDecoder(object_pairs_hook=_unique), 0, 1
    while (gap := _BETWEEN_VALUES.match(text, at)) and gap.end() < len(text):
        line += gap[0].count("\n")
        try:
            value, at = decoder.raw_decode(text, gap.end())
        except json.JSONDecodeError as error:
            line = error.lineno if text[gap.end() :].startswith(("[", "{\n")) else line
            problem = f"not valid JSON ({error.msg}). Correct it."
            raise UserError(f"{origin}, line {line}: {problem}") from None
        except UserError as error:
            raise UserError(f"{origin}, line {line}: {error}") from None
        yield f"{origin}, line {line}", value
        line += text.count("\n", gap.end(), at)


def name_of(key: object) -> str:
    return "_".join(str(key).lower().split())


def named(fields: Mapping[str, Any], place: str = "") -> Json:
    return _unique(((name_of(key), value) for key, value in fields.items()), place)


def _unique(pairs: Iterable[tuple[str, Any]], place: str = "") -> Json:
    fields: Json = {}
    for name, value in pairs:
        if name in fields and fields[name] != value:
            raise UserError(f"{place}two fields are called {name!r}. Rename or remove one.")
        fields[name] = value
    return fields


def mapped(fields: Json, mapping: Mapping[str, str]) -> Json:
    """Copy the user's columns to our names for them. A dot reaches into lists and objects."""

    def follow(path: str) -> Any:
        if name_of(path) in fields:
            return fields[name_of(path)]
        value: Any = fields
        for part in path.split("."):
            is_index = part.removeprefix("-").isdecimal()
            try:
                value = as_list(value)[int(part)] if is_index else named(value)[name_of(part)]
            except (LookupError, AttributeError):
                raise UserError(
                    f"there is no field {path!r}, only {', '.join(fields)}. Correct config.fields."
                ) from None
        return value

    return fields | {ours: follow(str(theirs)) for ours, theirs in mapping.items()}


def text_of(fields: Json, *names: str, may_be_empty: bool = False) -> str:
    """Return the first of the named fields that has a value. It is an error if none has."""
    for name in names:
        value = fields.get(name)
        if isinstance(value, list | dict | bytes):
            raise UserError(f"{name} must be text, not {value!r:.40}. Correct the row.")
        is_missing = value is None or value != value  # pandas writes an empty cell as NaN.
        if not is_missing and (may_be_empty or str(value).strip()):
            return str(value)
    if any(name in fields for name in names):
        raise UserError(f"{names[0]} is empty. Fill it in, or remove the row.")
    raise UserError(
        f"there is no field {names[0]!r}, only {', '.join(fields)}. Rename the column, or name it "
        f"with --config.fields.{names[0]}=COLUMN."
    )


def as_list(value: Any) -> list[Any]:
    """A table's cell holds a list as JSON, as Python prints it, or an item to a line."""
    if not isinstance(value, str):
        return list(value) if isinstance(value, list | tuple) else [value]
    for parse in (json.loads, ast.literal_eval) if value.lstrip().startswith("[") else ():
        try:
            return list(parse(value.strip()))
        except (ValueError, SyntaxError, TypeError):
            continue
    return [line for line in value.split("\n") if line.strip()]


def _from_json(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    """The text is a list of rows, an object of rows by their ids, or one row after another."""
    match values := list(json_values(text, path)):
        case [(_, list(rows))]:
            return ((f"{path}, item {number}", row) for number, row in enumerate(rows, 1))
        case [(_, dict(by_id))] if all(isinstance(row, dict) for row in by_id.values()):
            return ((f"{path}, {key}", {"id": key} | row) for key, row in by_id.items())
    return iter(values)


def _from_table(text: str, path: Path, columns: set[str]) -> Iterator[tuple[str, Any]]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    skipped, separator = _find_header(text.split("\n", _MOST_TITLE_LINES + 1), columns)
    table = text.split("\n", skipped)[-1]
    # A cell's leading spaces may be code's indentation, unless a header or a quote follows some.
    mark = re.escape(separator)
    is_spaced = bool(re.match(rf".*{mark} ", table) or re.search(rf'{mark} +"[^"\n{mark}]', table))
    lines = io.StringIO(table)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=is_spaced, strict=True)
    header: list[str] = []
    line = skipped + 1
    try:
        for cells in reader:
            place, line = f"{path}, line {line}", skipped + reader.line_num + 1
            if not any(names := list(map(name_of, cells))):
                continue
            # Tables that were joined repeat their header, perhaps with other columns.
            shared = {*names} & {*header} - {""}
            is_header = len(shared) > 1 and shared in ({*names} - {""}, {*header} - {""})
            if not header or names == header or is_header:
                header = names
                if twice := [name for name in header if name and header.count(name) > 1]:
                    raise UserError(f"{place}: two columns are called {twice[0]!r}. Rename one.")
            elif any(names[len(header) :]):
                raise UserError(
                    f"{place}: {len(cells)} cells under {len(header)} headings. Put quotes around "
                    f"text that holds {separator!r}."
                )
            else:
                cells += [""] * (len(header) - len(cells))
                yield place, {name: cell for name, cell in zip(header, cells, strict=False) if name}
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: not valid CSV ({error}). Check quotes.") from None


def _find_header(lines: list[str], columns: set[str]) -> tuple[int, str]:
    """Return the number and separator of the first line that names two known columns, or one."""

    def fit(candidate: tuple[int, str]) -> tuple[int, ...]:
        number, separator = candidate
        names = [name_of(cell).strip('"') for cell in lines[number].split(separator)]
        known = len(columns.intersection(names))
        return min(known, 2), -number, known, len(names)

    written = [at for at, line in enumerate(lines[: _MOST_TITLE_LINES + 1]) if line.strip()] or [0]
    return max(((number, mark) for number in written for mark in _SEPARATORS), key=fit)


def _from_parquet(path: Path) -> Iterator[tuple[str, Any]]:
    import pyarrow
    import pyarrow.parquet

    try:
        with path.open("rb") as file:
            batches = pyarrow.parquet.ParquetFile(file).iter_batches(batch_size=1024)
            rows = (_as_json(row) for batch in batches for row in batch.to_pylist())
            yield from ((f"{path}, row {number}", row) for number, row in enumerate(rows, 1))
    except (OSError, pyarrow.ArrowException) as error:
        raise UserError(f"Cannot read {path}: {first_line(error)}. Check the file.") from None


def _as_json(value: Any) -> Any:
    match value:
        case dict():
            return {key: _as_json(item) for key, item in value.items()}
        case list():
            return list(map(_as_json, value))
        case Decimal():  # Zeros after the second place only fill the column's width.
            return Converted(re.sub(r"(\.\d\d\d*?)0+$", r"\1", f"{value:f}"))
        case bytes() if value == value.decode(errors="ignore").encode():
            return Converted(value.decode())
    return Converted(value) if isinstance(value, datetime.date | datetime.time) else value
