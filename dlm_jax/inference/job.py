"""A request inside the engine, with all that is known about it until it is finished."""

import dataclasses
import functools
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from dlm_jax.decoding.canvas import Layout
from dlm_jax.decoding.decoder import Decoder
from dlm_jax.decoding.noise import row_key
from dlm_jax.decoding.scheduler import Row
from dlm_jax.inference.request import Request
from dlm_jax.inference.sampler import Sampler
from dlm_jax.inference.shapes import Size
from dlm_jax.models.config import ModelConfig


@dataclasses.dataclass
class Job:
    ticket: int
    request: Request
    seed: int
    config: ModelConfig
    sampler: Sampler
    """It has been through `Sampler.for_model`."""
    decoder: Decoder
    numbers: tuple[Any, ...]
    """These two come from `Decoder.split`."""
    is_traced: bool = False
    most_notes: int | None = None

    processed: int = 0
    seconds: float = 0.0
    notes: PyTree = None
    noted_calls: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, int))
    _calls: int = 0

    def __post_init__(self) -> None:
        self.size = self.request.size(self.config, self.sampler, self.decoder.needs)

    @property
    def exact_size(self) -> Size:
        """The parts of its size that a batch must have exactly. The others are 0."""
        if self.config.position_groups:
            return self.size
        is_exact = self.decoder.needs.exact_width and not self.sampler.block_length
        has_blanks = self.config.mask_id in self.request.prompt
        return Size(self.size.prompt * (is_exact and has_blanks), self.size.response * is_exact)

    @functools.cached_property
    def program(self) -> Hashable:
        """Jobs with the same program can share a batch, if it is wide enough for them."""
        arrays, structure = jax.tree.flatten(self.decoder)
        blocks = self.sampler.block_length, self.sampler.block_causal
        has_blanks = self.config.mask_id in self.request.prompt
        kind = has_blanks, bool(self.size.response), self.request.template is None
        return structure, tuple(map(id, arrays)), blocks, kind, self.exact_size

    def layout(self, size: Size | None = None) -> Layout:
        layout = self.request.layout(self.config, self.sampler, size or self.size)
        return dataclasses.replace(layout, longest_block=self.decoder.needs.longest_block)

    def row(self, layout: Layout) -> Row:
        canvas = self.request.row(self.seed, self.config, self.sampler, layout)
        books: Any = np.array(self.ticket, np.int32), np.array(0, np.int32), np.array(False)
        return Row(canvas, self.numbers, *books)

    def add_notes(self, notes: PyTree, count: int) -> None:
        """Keep the notes of some more calls. Beyond `most_notes`, keep a uniform sample of all."""
        calls = np.append(self.noted_calls, self._calls + np.arange(count))
        self._calls += count
        if self.notes is not None:
            notes = jax.tree.map(lambda *parts: np.concatenate(parts), self.notes, notes)
        if self.most_notes is not None and len(calls) > self.most_notes:
            key = row_key(self.seed, self.request.id, self.request.sample)
            priority = np.random.default_rng(key).random(self._calls)[calls]
            kept = np.sort(priority.argsort()[: self.most_notes])
            calls, notes = calls[kept], jax.tree.map(lambda of: of[kept], notes)
        self.noted_calls, self.notes = calls, notes
