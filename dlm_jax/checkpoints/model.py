"""A loaded model, and loading it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from dlm_jax import hosts, sharding, storage
from dlm_jax.checkpoints import adapters, families, identity, orbax_store
from dlm_jax.checkpoints.adapters import AnyAdapter, load_adapter
from dlm_jax.checkpoints.description import Description as Description
from dlm_jax.checkpoints.description import describe as describe
from dlm_jax.checkpoints.identity import Denoiser, TensorSums
from dlm_jax.checkpoints.locate import locate, shard_names
from dlm_jax.checkpoints.safetensors_files import SafetensorsFiles
from dlm_jax.checkpoints.streaming import stream_weights
from dlm_jax.checkpoints.tensors import Tensors, check_tensors
from dlm_jax.checkpoints.tokenizer import Tokenizer
from dlm_jax.errors import UserError, require_choice
from dlm_jax.models import devices
from dlm_jax.models.arrangement import arrange
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.network import Network

_Rows = Sequence[Sequence[int]] | np.ndarray | Array
_OF_USAGE = ("block_length", "block_causal", "flow_strength")
WEIGHTS_OF, REVISION_OF = "weights of ", "revision of "


@dataclasses.dataclass
class Origin:
    """What a model was loaded from."""

    description: Description
    family: families.Family
    """Unlike the description's family, this knows whether the checkpoint stores a head."""
    peft_fingerprint: str = ""
    """This identifies the PEFT adapter that came with the checkpoint, if one did."""
    sums: identity.Sums | None = None
    """`base_sums` fills this in, unless the tensors were summed before they were quantised."""


@dataclasses.dataclass(frozen=True)
class Model:
    """A network on its devices, with its tokenizer. `load` makes one."""

    name: str
    network: Network = dataclasses.field(repr=False)
    tokenizer: Tokenizer = dataclasses.field(repr=False)
    origin: Origin | None = dataclasses.field(default=None, repr=False, compare=False)

    @property
    def config(self) -> ModelConfig:
        return self.network.config

    @property
    def dtype(self) -> str:
        return self.network.dtype

    def arranged(self) -> "Model":
        """Return the model with its weights laid out for decoding. Do not use this one again."""
        return dataclasses.replace(self, network=arrange(self.network))

    def logits(
        self, tokens: _Rows, attention_mask: _Rows | None = None
    ) -> Float[Array, "batch length vocab"]:
        """Return one forward pass's float32 logits as `transformers` does, so unshifted."""
        ids = np.asarray(tokens)
        live = np.asarray(np.ones_like(ids) if attention_mask is None else attention_mask) != 0
        if ids.ndim != 2 or ids.dtype.kind not in "iu" or live.shape != ids.shape:
            raise UserError("logits takes token ids of shape [batch, length], and a mask alike.")
        if ids.min() < 0 or ids.max() >= self.config.vocab_size:
            raise UserError(f"Token ids must be from 0 to {self.config.vocab_size - 1}.")
        for length in live.sum(-1):
            self.config.check_length(int(length), "A row")
        logits: Array = _logits(self.network, ids.astype(np.int32), live)
        return logits


def open_tensors(folder: Path, family: families.Family) -> tuple[Tensors, families.Family]:
    """Open the tensors in either format, and check their names and shapes against the family."""
    is_converted = (folder / orbax_store.MANIFEST).is_file()
    is_converted = is_converted and not (folder / shard_names(folder)[0]).is_file()
    tensors: Tensors = orbax_store.OrbaxStore(folder) if is_converted else SafetensorsFiles(folder)
    family = family.given(tensors.info)
    check_tensors(family, tensors.info, folder)
    return tensors, family


def load(
    source: storage.PathLike,
    dtype: DTypeLike | None = None,
    mesh: sharding.MeshLike = None,
    *,
    adapter: storage.PathLike | None = None,
    quantize: str | None = None,
) -> Model:
    """Load a hub id, a Hugging Face or PEFT folder, a converted folder or a shipped model.

    Args:
        source: A hub id may name a branch, a tag or a commit, as OWNER/NAME@REVISION.
        dtype: "float32" or "bfloat16". The default is bfloat16 if the checkpoint is, else float32.
        mesh: The (data, model) sizes, or a `Mesh`. The default is data parallel on every device.
        adapter: An adapter to apply: a PEFT LoRA folder or hub id, a folder from `dlm train`,
            or a shipped name.
        quantize: "int8" holds the matrices in 8 bits, which changes results a little.
    """
    described = hosts.together(lambda: describe(source))
    changes = hosts.together(lambda: load_adapter(adapter) if adapter else None)
    described.with_adapter(changes)  # A misfit is refused before any weight is read.
    model = load_as_stored(source, dtype, mesh, described, quantize=quantize or "")
    return with_adapter(model, changes).arranged()


def load_as_stored(
    source: storage.PathLike,
    dtype: DTypeLike | None,
    mesh: sharding.MeshLike,
    described: Description | None = None,
    spread: bool = False,
    quantize: str = "",
) -> Model:
    """Like `load`, but the weights are not yet arranged for decoding.

    `spread` splits the weights over the data axis too, as training does.
    """
    if dtype is not None:
        dtype = dtype if isinstance(dtype, str) else jnp.dtype(dtype).name
        require_choice("dtype", dtype, ("float32", "bfloat16"))
    if quantize:
        require_choice("quantize", quantize, ("int8",))
    mesh = sharding.make_mesh(mesh)
    description = described or hosts.together(lambda: describe(source))
    description.config.check_mesh(mesh.shape["data"], mesh.shape["model"])
    lora = hosts.together(description.read_peft_adapter)
    # A hub model's weights must come from the commit whose config was read.
    find = description.base.with_weights if description.base.repository else lambda: locate(source)
    tensors, family = hosts.together(lambda: open_tensors(find(), description.family))
    if dtype is None:
        places = family.places().items()
        matrices = {name for name, of in places if len(of.shape) > 1 and of.name != "router"}
        stored = {of.dtype for name, of in tensors.info.items() if name in matrices}
        named = description.settings.get("dtype") or description.settings.get("torch_dtype")
        dtype = "bfloat16" if stored == {named or "bfloat16"} == {"bfloat16"} else "float32"
    config = dataclasses.replace(description.config, tied_head=family.config.tied_head)
    weights, sums = stream_weights(tensors, family, mesh, dtype, spread, bool(quantize))
    network = Network(weights, config, devices.choose(mesh, config, dtype))
    origin = Origin(description, family, lora.fingerprint() if lora else "", sums)
    model = Model(str(source), network, description.tokenizer, origin)
    if lora:
        _apply(model, lora)
    return model


def with_adapter(model: Model, adapter: AnyAdapter | None) -> Model:
    """Apply an adapter to a model from `load_as_stored`. Do not use that one again."""
    assert model.origin is not None
    if adapter is None:
        return model
    _apply(model, adapter)
    description = model.origin.description.with_adapter(adapter)
    network = dataclasses.replace(model.network, config=description.usage.applied_to(model.config))
    origin = dataclasses.replace(model.origin, description=description)
    return dataclasses.replace(model, network=network, origin=origin)


def _apply(model: Model, adapter: AnyAdapter) -> None:
    assert model.origin is not None
    changes = adapter.changes_to(model.origin.family)
    adapter.check_weights(Denoiser.of(model.name, model.network).checksum, base_sums(model))
    adapters.apply_on_devices(changes, model.origin.family, model.network)


def base_sums(model: Model) -> identity.Sums:
    """Sum each tensor of a model from `load_as_stored`, once, on its devices.

    The sums are those from before an adapter is merged, because merging rounds differently on
    different devices.
    """
    assert model.origin is not None
    if model.origin.sums is None:
        places, weights = model.origin.family.places().values(), model.network.weights
        model.origin.sums = {place: TensorSums.of(place.weight_in(weights)) for place in places}
    return model.origin.sums


def fingerprints(model: Model, role: str = "model") -> dict[str, str]:
    """Return the entries by which a run's or a training's folder recognises a model.

    They depend neither on the mesh, nor on where or in which format the checkpoint is stored.
    Entries that begin with `REVISION_OF` give a hub commit. They are to be recorded, not compared.
    """
    assert model.origin is not None
    config, sums = model.config, base_sums(model)
    # Defaults are left out, so that a later release can add a field and keep the fingerprint.
    usual = {field.name: field.default for field in dataclasses.fields(config)}
    # The blocks and the flow belong to a decode's settings, wherever their defaults come from.
    stated = model.origin.family.config
    config = dataclasses.replace(config, **{of: getattr(stated, of) for of in _OF_USAGE})
    content = [
        {name: value for name, value in vars(config).items() if value != usual[name]},
        {place.label: [of.exact, of.rounded] for place, of in sums.items()},
        model.tokenizer.checksums,
        model.origin.peft_fingerprint + model.network.quantize,
    ]
    commits = {REVISION_OF + name: of for name, of in model.origin.description.revisions.items()}
    return {role: fingerprint(model), WEIGHTS_OF + role: identity.digest(content)} | commits


def fingerprint_as_it_is(model: Model) -> str:
    """Identify a model from `load`, whatever has been done to its weights since."""
    sums = [TensorSums.of(weight).exact for weight in jax.tree.leaves(model.network.weights)]
    return identity.digest([vars(model.config), sums, model.tokenizer.checksums])


def fingerprint(model: Model) -> str:
    """Return the weaker fingerprint of version 0.1.0, which its folders need in order to resume."""
    assert model.origin is not None
    config, totals = model.config, dict[tuple[str, str], int]()
    for (group, name, layer, *_), of in base_sums(model).items():
        total = totals.get((group, name), 0) + (2 * (layer or 0) + 1) * of.version_0_1
        totals[group, name] = total % 2**32
    named_ends = [*model.origin.family.config.end_ids, *model.tokenizer.turn_end_ids]
    ends = tuple(dict.fromkeys(named_ends))
    settings = (config.heads, config.rope_theta, config.causal, config.mask_id, ends)
    # That version ignored a PEFT adapter, so its results for such a folder are another model's.
    content = repr((settings, [totals[key] for key in sorted(totals)]))
    return storage.digest(content, model.origin.peft_fingerprint + model.network.quantize)


@jax.jit
def _logits(network: Network, tokens: Int[Array, "batch length"], live: Array) -> Array:
    with network.exact_products():
        hidden, _ = network.forward(network.embed(tokens), network.metadata(tokens, live))
        return network.head(hidden)
