"""Resolving a config's `data` to files, and reading their rows under our field names."""

import fnmatch
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Literal, NamedTuple

from dlm_jax import storage
from dlm_jax.errors import UserError, first_line, require_choice
from dlm_jax.storage import Json
from dlm_jax.tasks.data import rows
from dlm_jax.tasks.data.published import NotAtHand, Published

_HUB = re.compile(r"hf://datasets/([\w.-]+/[\w.-]+)(?:@([^/]+))?(?:/(.+))?")
_ALWAYS_SKIPPED = 10  # So many bad rows, and one more for every ten good ones.
TABLES = (".parquet", ".jsonl", ".json", ".csv", ".tsv")

WHOLE_ROW = "whole row"
"""`Source.read` keeps the row under this key, which is no column's name, since it has a space."""

Wording = Literal["published", "ours"]


class Source(NamedTuple):
    data: str = ""
    """A file, a folder of publishers' files or hf://datasets/...; empty for the task's own."""
    fields: Mapping[str, str] = MappingProxyType({})
    """It maps our name for each field to the user's."""
    split: str = "test"
    wording: Wording = "published"
    """Whose instructions a paper's protocol uses: the "published" ones, or "ours"."""
    skipped: list[str] | None = None
    """If this is a list, a published file's bad rows are noted in it, and are not errors."""

    @property
    def is_on_hub(self) -> bool:
        return self.data.startswith("hf://")

    @property
    def is_folder(self) -> bool:
        return bool(self.data) and not self.is_on_hub and storage.as_path(self.data).is_dir()

    @property
    def is_published(self) -> bool:
        """Whether the task's own data are meant, wherever they are kept."""
        return not self.data or self.is_folder

    def files(self, default: Published | None) -> list[Path]:
        if self.is_on_hub:
            return _from_hub(self.data, self.split)
        if not self.is_published:
            return [storage.as_path(self.data)]
        if default is None:
            raise UserError(
                f"There are no {self.split} data for this task by default. Give a file as "
                f"--config.{'validation_' * (self.split == 'validation')}data."
            )
        if not self.data:
            return [default.fetch()]
        if found := default.find(storage.as_path(self.data)):
            return [found]
        raise NotAtHand(f"{self.data} lacks {default.name}. Save {default.url} there by that name.")

    def test_files(self, variants: Mapping[str, Published], variant: str) -> list[Path]:
        """Like `files`, for a task whose publisher gives a test file for each variant."""
        require_choice("variant", variant, variants)
        return self.files(variants[variant] if self.split == "test" else None)

    def companion(self, file: Published) -> Path:
        """Find a file that goes with the data, such as that of the shots, or else fetch it."""
        if self.data and not self.is_on_hub:
            path = storage.as_path(self.data)
            if found := file.find(path if self.is_folder else path.parent):
                return found
        return file.fetch()

    def read(
        self, files: list[Path], columns: Collection[str], check: Callable[[Json], Json]
    ) -> Iterator[rows.Row]:
        """Yield each row as `check` returns it, and add the row's place to any error.

        Users cannot mend a publisher's file, so its bad rows are skipped. But if there are many,
        the file is not what we take it for, and that is an error again.
        """
        names = [*columns, *(str(path).split(".")[0] for path in self.fields.values())]
        skipped = self.skipped if self.is_published or self.is_on_hub else None
        problems, good = list[str](), 0
        for file in files:
            for place, fields in rows.read_rows(file, names):
                try:
                    checked = check(fields := rows.mapped(fields, self.fields))
                except UserError as error:
                    problems.append(f"{place}: {error}")
                    if skipped is None or len(problems) > _ALWAYS_SKIPPED + good // 10:
                        raise UserError(problems[0]) from None
                    skipped.append(problems[-1])
                else:
                    good += 1
                    whole = {key: of for key, of in fields.items() if rows.is_json(of)}
                    yield rows.Row(place, checked and checked | {WHOLE_ROW: whole})
        if problems and not good:
            raise UserError(problems[0])


def _from_hub(address: str, split: str) -> list[Path]:
    """Fetch the files that the address's pattern names, or else those named after the split."""
    import huggingface_hub

    if not (parts := _HUB.fullmatch(address.rstrip("/"))):
        raise UserError(f"Write {address} as hf://datasets/OWNER/NAME[@REVISION][/FILE PATTERN].")
    repository, revision, pattern = parts.groups()
    patterns = [pattern, f"{pattern}/*{split}*"] if pattern else [f"*{split}*"]
    try:
        folder = huggingface_hub.snapshot_download(
            repository, repo_type="dataset", revision=revision, allow_patterns=patterns
        )
    except Exception as error:  # The hub client's errors have no common base.
        raise NotAtHand(
            f"The Hugging Face hub did not serve {address} ({first_line(error)}). Download a file "
            f"from https://huggingface.co/datasets/{repository} and give that as --config.data."
        ) from None
    files = (path.relative_to(folder).as_posix() for path in sorted(Path(folder).rglob("*")))
    tables = [name for name in files if name.removesuffix(".gz").endswith(TABLES)]
    names = [name for name in tables if any(fnmatch.fnmatch(name, of) for of in patterns)]
    if not any(fnmatch.fnmatch(name, pattern or "") for name in names):  # "latest" is not "test".
        names = [name for name in names if re.search(f"(?<![a-z]){split}", name)]
    # Some repositories keep their original files beside the tables that the hub made of them.
    if not pattern and (made := [name for name in names if name.startswith(f"data/{split}-")]):
        names = made
    suffix = min(map(rows.suffix_of, names), key=TABLES.index, default="")
    stems = {name.partition(".")[0] for name in names if rows.suffix_of(name) == suffix}
    names = [
        of for of in names if rows.suffix_of(of) == suffix or of.partition(".")[0] not in stems
    ]
    subsets = sorted({str(Path(name).parent) for name in names})
    if not names or (len(subsets) > 1 and not pattern):
        found = f"several subsets ({', '.join(subsets)})" if names else f"no {split} file"
        raise UserError(f"{address} has {found}. Add /FOLDER or /FILE to the address.")
    return [Path(folder, name) for name in names]
