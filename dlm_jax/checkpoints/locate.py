"""From a name to a folder on disk: a path, a shipped model or a Hugging Face hub id."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dlm_jax import storage
from dlm_jax.checkpoints import families
from dlm_jax.errors import UserError, first_line

SHIPPED = Path(__file__).parents[1] / "pretrained"
INDEX = "model.safetensors.index.json"
SINGLE_FILE = "model.safetensors"
PEFT_CONFIG, PEFT_WEIGHTS = PEFT_FILES = "adapter_config.json", "adapter_model.safetensors"
GENERATION_CONFIG = "generation_config.json"
USAGE = "dlm_usage.json"
TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
    "chat_template.json",
)
SIDE_FILES = ("config.json", GENERATION_CONFIG, USAGE, *TOKENIZER_FILES)
"""These are all that we take from a checkpoint besides tensors: never code, and never a pickle."""

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@\w[\w./-]*)?")


class NotServed(UserError):
    """The Hugging Face hub did not serve a model's file."""


class Folder(NamedTuple):
    """A folder on a disk or in a bucket. If it is a hub snapshot, its name is the commit."""

    path: Path
    repository: str = ""

    @property
    def name(self) -> str:
        return self.repository or self.path.name

    @property
    def published_name(self) -> str:
        """The repository's name, as far as a local copy shows it."""
        if self.repository:
            return self.repository
        path = storage.absolute(self.path)
        in_hub_cache = path.parent.name == "snapshots"
        return path.parent.parent.name if in_hub_cache else f"{self.path.name} {path.name}"

    def with_weights(self) -> Path:
        """Return the path, after downloading any weights of the same commit that it lacks."""
        if not self.repository:
            return self.path
        import huggingface_hub

        def download(name: str) -> None:
            huggingface_hub.hf_hub_download(self.repository, name, revision=self.path.name)

        absent = huggingface_hub.errors.EntryNotFoundError
        with _hub_errors(f"{self.repository}/{SINGLE_FILE}"), contextlib.suppress(absent):
            download(SINGLE_FILE)  # If it exists, it wins over an index.
        for shard in shard_names(self.path):
            with _hub_errors(f"{self.repository}/{shard}"):
                download(shard)
        return self.path


def find_model(source: storage.PathLike) -> tuple[Folder, Folder | None]:
    """Return the folder of a model's config and weights, and that of its PEFT adapter, if any.

    As in `transformers`, an adapter applies to the weights beside it on a disk, and otherwise to
    the base model that it names. The base model's weights are not downloaded yet.
    """
    folder = _find_folder(source)
    if not (folder.path / PEFT_CONFIG).is_file():
        return folder, None
    if not folder.repository and (folder.path / "config.json").is_file() and _has_weights(folder):
        return folder, folder
    settings = storage.read_json(folder.path / PEFT_CONFIG)
    name, revision = str(settings.get("base_model_name_or_path")), settings.get("revision")
    try:
        is_pinned = revision and not storage.as_path(name).exists()
        base = _find_folder(f"{name}@{revision}" if is_pinned else name)
        if (base.path / PEFT_CONFIG).is_file():
            raise UserError(f"{name} has an adapter too.")
    except UserError as error:
        raise UserError(
            f"{source} is a PEFT adapter, and its base_model_name_or_path cannot be used. Correct "
            f"that, or give the base as the model and this as the adapter.\n{error}"
        ) from None
    return base, folder


def locate(source: storage.PathLike, *, weights: bool = True) -> Path:
    """Return the folder of a model's config.json. For a PEFT folder, that is its base model's."""
    folder, _ = find_model(source)
    if not weights:
        return folder.path
    families.identify(storage.read_json(folder.path / "config.json"))  # Refuse early.
    return folder.with_weights()


def find_peft_adapter(source: storage.PathLike) -> Path | None:
    """Return the folder if `source` is a PEFT folder, its training's, a shipped one or a hub id."""
    path = storage.as_path(source)
    if not path.exists() and _HUB_ID.fullmatch(str(source)):
        return _snapshot(str(source), [*PEFT_FILES, USAGE]).path
    shipped = [] if path.exists() else [SHIPPED / "adapters" / str(source)]
    return next(
        (of for of in (path, path / "model", *shipped) if (of / PEFT_CONFIG).is_file()), None
    )


def locate_trained(kind: str, source: storage.PathLike, shipped: Path) -> Path:
    """Find a policy or an adapter by its own folder, its training's folder or a shipped name."""
    path = storage.as_path(source)
    for folder in (path / kind, path, shipped / str(source)):
        if (folder / f"{kind}.json").is_file():
            return folder
    if is_output_folder(path):
        raise UserError(f"{source} holds no finished {kind}. Repeat its `dlm train` to resume it.")
    names = ", ".join(storage.names_in(shipped))
    raise UserError(f"No {kind} {str(source)!r}. Give a folder, or a shipped name ({names}).")


def shard_names(folder: Path) -> list[str]:
    """List the files of weights. As in `transformers`, a single file wins over an index."""
    if (folder / SINGLE_FILE).is_file() or not (folder / INDEX).is_file():
        return [SINGLE_FILE]
    weight_map = storage.read_json(folder / INDEX).get("weight_map")
    if not isinstance(weight_map, dict) or not weight_map:
        raise UserError(f"{folder / INDEX} has no weight_map. Download the checkpoint again.")
    return sorted({plain_file_name(name, folder / INDEX) for name in weight_map.values()})


def plain_file_name(name: object, listed_in: Path) -> str:
    """Refuse a name that would make us read or write outside the checkpoint's folder."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w .+-]*", name):
        raise UserError(f"{listed_in} lists {name!r}, which is not a file name inside its folder.")
    return name


def _find_folder(source: storage.PathLike) -> Folder:
    path = storage.as_path(source)
    for folder in (path, path / "model", SHIPPED / str(source)):  # A training's result is "model".
        has_config = (folder / "config.json").is_file() and not is_output_folder(folder)
        if has_config or (folder / PEFT_CONFIG).is_file():
            return Folder(folder)
    if is_output_folder(path):
        raise UserError(f"{source} has no model: its training has not finished. Run that again.")
    if path.exists() or storage.in_bucket(path):
        raise UserError(f"{source} has no config.json. Give the folder that holds the checkpoint.")
    if not _HUB_ID.fullmatch(str(source)):
        shipped = ", ".join(sorted(entry.parent.name for entry in SHIPPED.glob("*/config.json")))
        raise UserError(
            f"No model {str(source)!r}. Give a folder, a hub id such as "
            f"answerdotai/ModernBERT-base, or a shipped model ({shipped})."
        )
    return _snapshot(str(source), [*SIDE_FILES, INDEX, *PEFT_FILES])


def is_output_folder(folder: Path) -> bool:
    """A run's or a training's folder has a config.json too, which is not a model's."""
    config = folder / "config.json"
    return config.is_file() and "fingerprints" in storage.read_json(config)


def _has_weights(folder: Folder) -> bool:
    """Pickled weights count, so that they are refused and not silently replaced by others."""
    names = storage.names_in(folder.path)
    return any(name.startswith(("model.safetensors", "pytorch_model", "weights")) for name in names)


def _snapshot(hub_id: str, names: Sequence[str]) -> Folder:
    """Download those of the named files that OWNER/NAME or OWNER/NAME@REVISION has."""
    import huggingface_hub
    from tqdm import tqdm

    class Silent(tqdm):  # type: ignore[misc]
        def __init__(self, *arguments: object, **options: object) -> None:
            super().__init__(disable=True, total=0)

    repository, _, revision = hub_id.partition("@")
    with _hub_errors(hub_id):
        path = huggingface_hub.snapshot_download(
            repository, revision=revision or None, allow_patterns=list(names), tqdm_class=Silent
        )
    return Folder(Path(path), repository)


@contextlib.contextmanager
def _hub_errors(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub client's errors have no common base.
        raise NotServed(
            f"{name} is not on this disk, and the Hugging Face hub did not serve it "
            f"({first_line(error)}). Check the name and the network; for a gated model, "
            "run `hf auth login`."
        ) from None
