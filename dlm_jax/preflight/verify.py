"""Is a model computed correctly on these devices?

Each way of computing it is compared with a simpler one, a layer at a time. Both get the same input,
so an error shows in the layer that makes it, and no device needs the whole model in float32.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int

from dlm_jax import hosts, sharding, storage
from dlm_jax.checkpoints.model import Description, describe, load_as_stored
from dlm_jax.errors import UserError
from dlm_jax.models import arrangement, devices, transformer
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.devices import Device
from dlm_jax.models.layers import Layer
from dlm_jax.models.network import Network
from dlm_jax.models.weights import dtype_of, layer_of
from dlm_jax.preflight import reference as references
from dlm_jax.training.trainer import Progress

TOLERANCES = {"float32": 1e-3, "bfloat16": 5e-2}
"""The errors that one layer's output may have, relative to its size."""
_WHOLE_MODEL_ALLOWANCE = 5  # Rounding adds up over the layers.
_PADDING = 7
_TEXT = (
    "A train leaves the station at 9:40 and covers 252 km at 84 km an hour. It stops twice on the "
    "way, for six minutes each time. The journey therefore takes three hours and twelve minutes, "
    "and the train arrives at 12:52."
)

Live = Bool[np.ndarray | Array, "2 length"]


class _Variant(NamedTuple):
    """One way of computing the model."""

    device: Device
    dtype: str
    as_decoded: bool = False
    """Whether the weights are arranged and split as they are for decoding."""
    is_one_block: bool = False
    """Whether all tokens see each other, as in a cached step. A mask would rule out a kernel."""


@dataclasses.dataclass
class Check:
    name: str
    tolerance: float = 0.0
    errors: dict[str, float] = dataclasses.field(default_factory=dict)
    """The error of each stage, in the model's order."""
    skipped_because: str | None = None

    @property
    def first_failure(self) -> str | None:
        return next((at for at, error in self.errors.items() if not error <= self.tolerance), None)


def verify(
    source: storage.PathLike,
    reference_file: storage.PathLike | None = None,
    mesh_shape: sharding.MeshLike = None,
    progress: Progress = lambda *_: None,
) -> list[Check]:
    description = hosts.together(lambda: describe(source))
    config = description.config
    reference = None
    if reference_file:
        reference = hosts.together(lambda: references.read(reference_file, config))
    mesh = sharding.make_mesh(mesh_shape or _widest_mesh(config))
    model = load_as_stored(source, None, mesh)
    tokens = _probe(description) if reference is None else reference.tokens
    # The second row is the first with its start as padding, which fused kernels must hide.
    live = np.arange(len(tokens)) >= np.array([[0], [0 if config.position_groups else _PADDING]])

    alone = sharding.make_mesh((1, 1), jax.local_devices()[:1])
    simple = devices.choose(alone, config, "float32")
    plain, half = _Variant(simple, "float32"), _Variant(simple, "bfloat16")
    fast, exact = (devices.choose(mesh, config, dtype) for dtype in ("bfloat16", "float32"))
    pairs = {
        "fused against plain attention": (
            _Variant(fast, "bfloat16", True, True),
            half._replace(is_one_block=True),
        ),
        "sharded against unsharded": (_Variant(exact, "float32", True), plain),
        "bfloat16 against float32": (half, plain),
    }
    checks = {name: Check(name, TOLERANCES[variant.dtype]) for name, (variant, _) in pairs.items()}
    fused, sharded, _ = checks.values()
    fused.skipped_because = (
        None if fast.fuses_attention else "no fused kernel is used on this device"
    )
    sharded.skipped_because = None if mesh.size > 1 else "there is one device"
    ids, against_torch = Check("token ids against PyTorch"), Check("layers against PyTorch")
    if reference is None:
        ids.skipped_because = against_torch.skipped_because = "no --reference was given"
    else:
        wrong = reference.first_wrong_encoding(description.tokenizer)
        ids.errors = {wrong: 1.0} if wrong else {}
        against_torch.tolerance = TOLERANCES[reference.dtype]

    error = functools.partial(_error, 0.95 if config.experts else 1.0)
    current: np.ndarray = np.stack([tokens] * 2)
    stages = ["embedding", *(f"layer {index}" for index in range(config.layers)), "logits"]
    for number, stage in enumerate(stages):
        run = _stage_runner(model.network, number - 1, alone, current, np.stack([tokens] * 2), live)
        for name, (variant, simpler) in pairs.items():
            if not checks[name].skipped_because:
                checks[name].errors[stage] = error(run(variant), run(simpler), live, variant.dtype)
        current = run(plain)
        if reference is not None:
            theirs = np.stack([[*reference.hidden, reference.logits][number]] * 2)
            against_torch.errors[stage] = error(current[:1], theirs[:1], live[:1], reference.dtype)
            current = theirs
        progress("comparing", number + 1, len(stages), "")

    dtype = "bfloat16" if reference and reference.dtype == "bfloat16" else model.dtype
    name = f"the whole model in {model.dtype} against {'PyTorch' if reference else 'float32'}"
    whole = Check(name, _WHOLE_MODEL_ALLOWANCE * TOLERANCES[dtype])
    logits = sharding.to_host(model.arranged().logits(tokens[None]))
    whole.errors["logits"] = error(np.asarray(logits), current[:1], live[:1], dtype)
    return [*checks.values(), ids, against_torch, whole]


def _widest_mesh(config: ModelConfig) -> tuple[int, int]:
    devices = jax.device_count()
    widths = range(1, min(devices, 8) + 1)
    return -1, max(width for width in widths if devices % width == 0 and config.splits(width))


def _probe(model: Description) -> Int[np.ndarray, " length"]:
    """Return a text with some masks, or random tokens if the model cannot read text."""
    config = model.config
    length = config.max_length if config.position_groups else min(64, config.max_length)
    tokens = np.random.default_rng(0).integers(config.vocab_size, size=length)
    with contextlib.suppress(UserError):
        text = model.tokenizer.encode(_TEXT)[:length]
        tokens = tokens if config.position_groups else np.array(text)
    if config.mask_id is not None:
        tokens[4::5] = config.mask_id
    return tokens


def _stage_runner(
    network: Network, index: int, alone: Mesh, inputs: np.ndarray, tokens: np.ndarray, live: Live
) -> Callable[[_Variant], np.ndarray]:
    """Prepare layer `index`. Index -1 is the embedding, and the last index plus one is the head."""
    config, weights = network.config, network.weights["shared"]
    stage = "embedding" if index < 0 else "layer" if index < config.layers else "head"
    if stage == "layer":
        weights = layer_of(config, network.weights["layers"], index)
    whole = sharding.from_host(sharding.to_host(weights), sharding.replicated(alone))

    @functools.cache
    def run(variant: _Variant) -> np.ndarray:
        given = weights if variant.as_decoded else whole
        outputs = _run(stage, config, variant, given, index, inputs, tokens, live)
        return np.asarray(sharding.to_host(outputs), np.float32)

    return run


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _run(
    stage: str,
    config: ModelConfig,
    variant: _Variant,
    weights: Layer,
    index: int,
    inputs: Array,
    tokens: Array,
    live: Array,
) -> Array:
    device, dtype = variant.device, variant.dtype
    weights = {name: weight.astype(dtype_of(name, dtype)) for name, weight in weights.items()}
    if stage == "layer" and variant.as_decoded:
        weights = arrangement.arrange_layer(config, device.mesh, device.fuses_projections, weights)
    else:  # The reference is not arranged, so that it shows a fault in the arrangement.
        weights = transformer.separate(config, weights)
    network = Network({"shared": weights}, config, device)
    metadata = network.metadata(tokens, live)
    if variant.is_one_block:
        metadata = metadata._replace(blocks=None)
    with jax.default_matmul_precision("highest" if dtype == "float32" else "default"):
        if stage == "embedding":
            return network.enter(network.embed(inputs), metadata)
        if stage == "head":
            return network.head(network.leave(inputs.astype(dtype)))
        return network.layer_step(metadata)((inputs.astype(dtype), None), weights, index, None)[0]


def _error(
    share: float,
    found: Float[np.ndarray, "rows length _"],
    expected: np.ndarray,
    live: Live,
    dtype: str,
) -> float:
    """Each token's error is relative to its size. Bfloat16 gives the mean over the tokens.

    Float32 gives the worst among the best `share` of them. Rounding decides between experts whose
    scores tie, so there a few tokens may differ.
    """
    size = np.linalg.norm(expected - expected.mean(-1, keepdims=True), axis=-1)
    each = (np.linalg.norm(found - expected, axis=-1) / np.maximum(size, 1e-12))[live]
    return float(np.quantile(each, share) if dtype == "float32" else each.mean())
