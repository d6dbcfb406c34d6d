"""The kinds of program that fill a chip, traced or sized on paper without weights.

`rows` is always for one data shard: the slots when decoding, and a microbatch when training.
"""

import math
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from dlm_jax.decoding import batch
from dlm_jax.decoding.canvas import Layout
from dlm_jax.decoding.predict import MOST_LOGITS
from dlm_jax.inference.job import Job
from dlm_jax.inference.request import Request
from dlm_jax.inference.sampler import Sampler
from dlm_jax.models import arrangement, devices
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.network import Network, weight_specs
from dlm_jax.models.quantization import Quantize
from dlm_jax.training.config import TrainingConfig
from dlm_jax.training.denoiser.objective import DenoiserConfig, trace_update
from dlm_jax.training.flow_alignment.config import AlignmentConfig
from dlm_jax.training.flow_alignment.step import Step
from dlm_jax.training.post_training import recipe as post_training
from dlm_jax.training.post_training.config import PostTrainingConfig

Config = TypeVar("Config", bound=TrainingConfig)


class Decoding(NamedTuple):
    config: ModelConfig
    dtype: str
    sampler: Sampler
    request: Request
    """The longest request that will be decoded."""
    quantize: Quantize = ""
    is_in_training: bool = False
    """Whether a training's own copy of the weights stays on the chips meanwhile."""

    @property
    def job(self) -> Job:
        sampler = self.sampler.for_model(self.config)
        decoder = self.sampler.decoder(self.config, self.request.template)
        return Job(0, self.request, 0, self.config, sampler, *decoder.split())

    @property
    def layout(self) -> Layout:
        return self.job.layout()

    def trace(self, mesh: Mesh, rows: int) -> jax.stages.Traced:
        device = devices.choose(mesh, self.config, self.dtype)
        shapes = Network.abstract(self.config, device, self.dtype, self.quantize)
        network = arrangement.abstract(shapes)
        job, slots = self.job, rows * mesh.shape["data"]
        return batch.trace(network, job.decoder, self.layout, job.row(self.layout), slots)[0]

    def bytes_of_others(self, data: int, model: int) -> float:
        """What a chip holds beside this program."""
        chip = ChipSizes(self.config, self.dtype, model)
        return self.is_in_training * chip.weights("shared", "layers") * chip.size / data

    def estimate(self, data: int, model: int, rows: int) -> float:
        """Bytes on a chip: weights, cache, and the larger of a layer's work and the logits."""
        chip, decoder = ChipSizes(self.config, self.dtype, model), self.job.decoder
        length, views = self.layout.length, 2 if self.sampler.guidance else 1
        held = chip.weights("shared", "layers") * chip.size
        if self.quantize:  # The embedding keeps its dtype.
            held = held / chip.size + chip.vocab * self.config.width * (chip.size - 1)
        texts = views * rows * (1 + decoder.needs.branches)
        work = texts * chip.layer_work(length, length)
        if decoder.cache.stores:
            held += views * (rows + 2) * chip.cache(length)  # A refreshed row is made twice over.
            window = (
                self.layout.span if self.sampler.cache == "prefix" else self.layout.block_length
            )
            work = max(work / texts * views, texts * chip.layer_work(window, length))
        needs = decoder.needs
        columns = self.layout.span if needs.response else self.layout.block_length
        # For each position a flow keeps two embeddings, and a rule may keep its distributions.
        kept = 2 * self.config.width * (needs.mixture is not None)
        kept += 2 * self.config.vocab_size * (needs.probabilities + needs.logits)
        held += 2 * 4 * rows * columns * kept
        logits = min(MOST_LOGITS, texts * columns * chip.vocab)
        return held + self.bytes_of_others(data, model) + max(work, 3 * 4 * logits)


class Training(NamedTuple):
    config: ModelConfig
    training: DenoiserConfig | PostTrainingConfig
    length: int
    passes: int = 1
    """The forward passes over each row that the gradient goes through."""

    def trace(self, mesh: Mesh, rows: int) -> jax.stages.Traced:
        training = _with_microbatch(self.training, mesh.shape["data"], rows)
        if isinstance(training, PostTrainingConfig):
            return post_training.trace_update(self.config, mesh, training, self.length)
        assert isinstance(training, DenoiserConfig)
        return trace_update(self.config, mesh, training, self.length)

    def estimate(self, data: int, model: int, rows: int) -> float:
        """Bytes on a chip: weights, moments and gradients, what is gathered, and activations."""
        config, chip = self.config, ChipSizes(self.config, self.training.dtype, model)
        plan = _with_microbatch(self.training, data, rows)
        copies = 4 if plan.passes(plan.batch_size, data)[0] == 1 else 5
        state = copies * 4 * chip.weights("shared", "layers") / data
        if rank := self.training.low_rank.rank:  # The weights are frozen, and kept in `dtype`.
            shapes = [of.shape for of in weight_specs(config)["layers"].values()]
            changes = rank * config.layers * sum(sum(of) for of in shapes if len(of) == 2)
            state = chip.size * chip.weights("shared", "layers") / data + copies * 4 * changes
        gathered = 2 * chip.size * (chip.weights("shared") + chip.weights("layers") / config.layers)
        kept_layers = 2 if self.training.rematerialize else config.layers
        read = self.length * (2 if config.block_length else 1)  # Masked, and then clean.
        row = kept_layers * chip.layer_work(read, read) + self.length * 2 * 4 * chip.vocab
        row += read * config.layers * config.width * chip.size
        return state + gathered + rows * self.passes * row


class Aligning(NamedTuple):
    config: ModelConfig
    training: AlignmentConfig
    length: int

    def trace(self, mesh: Mesh, rows: int) -> jax.stages.Traced:
        training = _with_microbatch(self.training, mesh.shape["data"], rows)
        return Step(training, self.config, mesh).trace(self.length)

    def estimate(self, data: int, model: int, rows: int) -> float:
        """Bytes on a chip: frozen weights, the changes' state, what is gathered, activations."""
        own, config = self.training, self.config
        chip, rank = ChipSizes(config, own.dtype, model), own.alignment.rank
        changes = chip.weights("layers") / data
        if rank:
            specs = weight_specs(config)["layers"].values()
            matrices = [of.shape for of in specs if len(of.shape) == 2]
            changes = rank * config.layers * sum(map(sum, matrices))
        held = chip.size * chip.weights("shared", "layers") / data + 5 * 4 * changes
        layer = chip.weights("layers") / config.layers
        gathered = 2 * chip.size * chip.weights("shared") + 8 * layer
        kept_layers = 2 if own.rematerialize else config.layers * own.alignment.calls
        call: float = self.length * config.layers * config.width * chip.size
        call += 3 * 4 * chip.vocab * (own.block_length or self.length)
        row = kept_layers * chip.layer_work(self.length, self.length)
        return held + gathered + rows * (row + own.alignment.calls * call)


def _with_microbatch(plan: Config, data: int, rows: int) -> Config:
    batch_size = rows * data * math.ceil(plan.batch_size / (rows * data))
    return plan.model_copy(update={"batch_size": batch_size, "microbatch_size": rows})


Program = Decoding | Training | Aligning


class ChipSizes:
    """The sizes of the part of a model that one chip holds, when `model` chips share it."""

    def __init__(self, config: ModelConfig, dtype: str, model: int) -> None:
        self.config, self.size = config, jnp.dtype(dtype).itemsize
        copies = config.copies_of_keys(model)
        self.kv_heads = config.kv_heads * copies / model
        self.heads = self.kv_heads * math.ceil(config.heads / config.kv_heads / copies)
        self.model = model
        routed = config.experts_per_token * (config.expert_width + config.width)
        self.mlp = max(config.mlp_width, routed + config.shared_expert_width) / model
        self.vocab = config.vocab_size / (1 if config.vocab_size % model else model)

    def weights(self, *groups: str) -> float:
        config = self.config
        parts = {
            None: 1.0,
            "heads": self.heads / config.heads,
            "kv_heads": self.kv_heads / config.kv_heads,
            "mlp": 1 / self.model,
            "experts": 1.0,  # Their other axis, "mlp", has counted the split.
            "vocab": self.vocab / config.vocab_size,
        }
        return sum(
            math.prod([*spec.shape, *(parts[axis] for axis in spec.axes)])
            * (len(config.layers_with(name)) if group == "layers" else 1)
            for group in groups
            for name, spec in weight_specs(config)[group].items()
        )

    def cache(self, length: int) -> float:
        """Return the bytes of one row's cache."""
        return 2 * self.config.layers * self.kv_heads * length * self.config.head_size * self.size

    def layer_work(self, queries: int, keys: int) -> float:
        """Return the bytes that one row needs in one layer. Fused attention stores no scores."""
        heads = 2 * (self.heads + self.kv_heads) * self.config.head_size
        scores = 0 if self.size == 2 and queries == keys else 4 * self.heads * keys
        return queries * ((3 * self.config.width + 2 * self.mlp + heads) * self.size + scores)
