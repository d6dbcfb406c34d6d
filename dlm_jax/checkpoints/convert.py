"""Writing checkpoints: Hugging Face to Orbax, back again, and from a network trained here."""

import collections
import json
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np

from dlm_jax import hosts, sharding, storage
from dlm_jax.checkpoints import families, orbax_store, safetensors_files
from dlm_jax.checkpoints.adapters import load_adapter, merge_on_host
from dlm_jax.checkpoints.locate import INDEX, PEFT_FILES, SIDE_FILES, shard_names
from dlm_jax.checkpoints.model import describe, open_tensors
from dlm_jax.checkpoints.tensors import Stream, Tensors
from dlm_jax.checkpoints.usage import Usage
from dlm_jax.errors import UserError
from dlm_jax.models.network import Network

Progress = Callable[[int, int], None]
"""This is called with the bytes written so far and the total bytes."""


def convert(
    source: storage.PathLike,
    destination: storage.PathLike,
    *,
    overwrite: bool = False,
    on_progress: Progress = lambda done, total: None,
    adapter: storage.PathLike | None = None,
) -> Path:
    """Write a checkpoint in our layout, keeping its dtypes, tokenizer and chat template.

    An `adapter` is merged into the weights, and those that it changes are written in float32. A
    PEFT adapter that comes with `source` is instead copied beside them.
    """
    return _rewrite(source, destination, overwrite, on_progress, adapter, as_orbax=True)


def export(
    source: storage.PathLike,
    destination: storage.PathLike,
    *,
    overwrite: bool = False,
    on_progress: Progress = lambda done, total: None,
    adapter: storage.PathLike | None = None,
) -> Path:
    """Write a checkpoint in the Hugging Face layout. A converted one gets its original bytes."""
    if storage.in_bucket(destination):
        raise UserError("export writes to a disk only. Give a local folder, and copy it later.")
    return _rewrite(source, destination, overwrite, on_progress, adapter, as_orbax=False)


def write_network(
    folder: Path,
    network: Network,
    write_tokenizer: Callable[[Path], None],
    settings: storage.Json,
    usage: Usage | None = None,
) -> None:
    """Save a network trained here, under the tensor names of the config.json `settings`.

    Every host must call this. The leader writes, and no host holds more than a part at a time.
    """
    family = families.identify(settings)

    def gathered() -> Stream:
        for key, place in family.but(tied_head=network.config.tied_head).places().items():
            yield key, np.asarray(sharding.to_host(place.weight_in(network.weights)))

    def write(tensors: Stream) -> None:
        try:
            if hosts.is_leader():
                with storage.building(folder) as draft:
                    orbax_store.write(draft, tensors, headers={})
                    write_tokenizer(draft)
                    if usage:
                        usage.save(draft)
                    storage.write_json(draft / "config.json", settings)
        finally:
            collections.deque(tensors, maxlen=0)  # Every host must join every gather.

    hosts.together(lambda: write(gathered()))


def _rewrite(
    source: storage.PathLike,
    destination: storage.PathLike,
    overwrite: bool,
    on_progress: Progress,
    adapter: storage.PathLike | None,
    as_orbax: bool,
) -> Path:
    target = storage.as_path(destination)
    described = describe(source)
    folder, own_adapter = described.folder, described.read_peft_adapter()
    if own_adapter and adapter:
        raise UserError(f"{source} has a PEFT adapter. Merge that into its base model first.")
    merging = load_adapter(adapter) if adapter else None
    usage = described.with_adapter(merging).usage
    copied = [own_adapter.folder / name for name in PEFT_FILES] if own_adapter else []
    sources = [folder, *(path.parent for path in copied)]
    if any(storage.absolute(of).is_relative_to(storage.absolute(target)) for of in sources):
        raise UserError(f"{target} holds the source checkpoint. Choose another destination.")
    _check_replaceable(target, overwrite)
    tensors, family = open_tensors(described.base.with_weights(), described.family)
    stream, info, headers = _reporting(tensors, on_progress), tensors.info, tensors.headers
    settings = (folder / "config.json").read_bytes()
    if merging:
        stream = merge_on_host(merging, family, stream)
        merged = (*usage.merged_adapters, merging.fingerprint())
        usage = usage.but({"merged_adapters": merged, "base_layers": ""})
        widened = {
            name: info[name]._replace(dtype="float32") for name in merging.changes_to(family)
        }
        if info | widened != info:
            info, headers = info | widened, {}
            named = described.settings.keys() & {"dtype", "torch_dtype"}
            changed = described.settings | dict.fromkeys(named, "float32")
            settings = json.dumps(changed, indent=2).encode()
    copied += [folder / INDEX] if headers else []
    with storage.building(target, lambda: _check_replaceable(target, overwrite)) as draft:
        needed = sum(tensor.size_in_bytes for tensor in info.values())
        if not storage.in_bucket(draft) and needed > (free := shutil.disk_usage(draft).free):
            raise UserError(
                f"{target} needs {needed / 1e9:.1f} GB and its disk has {free / 1e9:.1f} GB free. "
                "Free some space or choose another disk."
            )
        if as_orbax:
            orbax_store.write(draft, stream, headers)
        else:
            safetensors_files.write(draft, stream, info, headers)
        described.copy_tokenizer(draft)
        if as_orbax or not usage.is_implied(family, target.name):
            usage.save(draft)
        for path in filter(lambda path: path.is_file(), copied):
            storage.write_bytes(draft / path.name, path.read_bytes())
        storage.write_bytes(draft / "config.json", settings)  # Written last, it marks completion.
    return target


def _check_replaceable(target: Path, overwrite: bool) -> None:
    """Only a folder that holds a checkpoint, and nothing else, is ever replaced."""
    if storage.is_vacant(target):
        return
    if storage.in_bucket(target):
        raise UserError(
            f"{target} already exists, and a bucket cannot swap it safely. Choose another folder."
        )
    if not overwrite:
        raise UserError(f"{target} already exists. Choose another folder, or pass --overwrite.")
    weights = orbax_store.files_in(target) or shard_names(target)
    is_model = (target / "config.json").is_file() and (target / weights[0]).is_file()
    if not is_model or "model_type" not in storage.read_json(target / "config.json"):
        raise UserError(f"{target} is not a checkpoint, so it is kept. Choose another folder.")
    own = {*weights, *SIDE_FILES, *PEFT_FILES, INDEX}
    if others := sorted(storage.file_sizes(target).keys() - own):
        raise UserError(
            f"{target} also holds {others[0]}, which is no part of the checkpoint, so it is kept. "
            "Move such files out of it, or choose another folder."
        )


def _reporting(tensors: Tensors, on_progress: Progress) -> Stream:
    done, total = 0, sum(tensor.size_in_bytes for tensor in tensors.info.values())
    for name, tensor in tensors.on_host():
        yield name, tensor
        done += tensor.nbytes
        on_progress(done, total)
