"""What is timed: the models' shapes, their random weights, and the work that a decode needs."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from dlm_jax.models.config import ModelConfig
from dlm_jax.models.network import weight_specs

BLOCK = 32


def _sizes(*sizes: int, **more: Any) -> dict[str, Any]:
    names = "width", "layers", "heads", "kv_heads", "mlp_width", "vocab_size"
    usual = {"head_size": sizes[0] // sizes[2], "max_length": 4096, "rope_theta": 5e5, "mask_id": 0}
    return dict(zip(names, sizes, strict=True)) | usual | more


def _llada2(expert_width: int) -> dict[str, Any]:
    own = {"experts": 256, "experts_per_token": 8, "expert_groups": 8, "groups_per_token": 4}
    own |= {"expert_width": expert_width, "shared_expert_width": expert_width, "dense_layers": 1}
    return own | _BLOCKS | {"router": "sigmoid", "routed_scale": 2.5, "unrotated": 64}


_DREAM: dict[str, Any] = {"rope_theta": 1e6, "qkv_bias": True, "shifted": True}
_BLOCKS: dict[str, Any] = {"qk_norm": True, "block_length": BLOCK}
_EXPERTS: dict[str, Any] = {"experts": 64, "experts_per_token": 4}
_SIZES = {
    "tiny": _sizes(64, 2, 4, 2, 96, 256, **_DREAM),
    "tiny-wide": _sizes(512, 2, 4, 2, 96, 256),  # Its heads are as wide as a TPU kernel needs.
    "tiny-blocks": _sizes(64, 2, 4, 2, 96, 256, **_BLOCKS),
    "tiny-experts": _sizes(64, 2, 4, 2, 96, 256, **_BLOCKS, **_EXPERTS, expert_width=24),
    "small": _sizes(512, 8, 4, 4, 1536, 4096),
    "small-blocks": _sizes(512, 8, 4, 4, 1536, 4096, **_BLOCKS),
    "small-experts": _sizes(512, 8, 4, 4, 1536, 4096, **_BLOCKS, **_EXPERTS, expert_width=384),
    "llada-8b": _sizes(4096, 32, 32, 32, 12288, 126_464),
    "dream-7b": _sizes(3584, 28, 28, 4, 18944, 152_064, **_DREAM),
    "sdar-8b": _sizes(4096, 36, 32, 8, 12288, 151_936, **_BLOCKS),
    "llada2-mini": _sizes(2048, 20, 16, 4, 5120, 157_184, **_llada2(512)),
    "llada2-flash": _sizes(4096, 32, 32, 4, 9216, 157_184, **_llada2(1024)),
}
# An earlier release, timed as a baseline, imports this file too and knows fewer architectures.
SHAPES = {
    name: ModelConfig(**sizes)
    for name, sizes in _SIZES.items()
    if sizes.keys() <= ModelConfig.__annotations__.keys()
}
# Sharp attention, or every position would predict the same token and agreeing would prove nothing.
_GAINS = {"query": 3.0}
_POOL = 4_000_037  # A prime, so that no two rows of a matrix cut from the pool are alike.


@functools.cache
def pool() -> Float[np.ndarray, " pool"]:
    return np.random.default_rng(0).standard_normal(_POOL, np.float32)


class Tensor(NamedTuple):
    """A weight is the pool, rolled, scaled, shifted and repeated. Each device makes its own."""

    name: str
    layer: int | None
    shape: tuple[int, ...]
    roll: int
    scale: float
    shift: float


class Decoded(NamedTuple):
    tokens: Int[np.ndarray, "batch response"]
    calls: Int[np.ndarray, "batch response"]
    """The call, from 0, that committed each."""


class Work(NamedTuple):
    """Random weights have no real confidences, so every block takes a fixed number of steps."""

    shape: str
    dtype: str
    """ "int8" stands for bfloat16 with quantised weights."""
    cache: str
    """It is "exact" for a block-causal shape."""
    batch: int
    prompt: int
    response: int
    block: int
    steps: int
    """Steps for each block."""
    refresh_every: int = 1
    shared: int = 0
    """How many first tokens the prompts have in common."""
    drafts: int = 0
    policy: str = ""
    """An untrained policy of this method decides, at one token a step."""

    @property
    def config(self) -> ModelConfig:
        return SHAPES[self.shape]

    @property
    def float_dtype(self) -> str:
        return "bfloat16" if self.dtype == "int8" else self.dtype

    @property
    def calls(self) -> int:
        return self.steps * self.response // self.block

    def prompts(self) -> Int[np.ndarray, "batch prompt"]:
        """The first rows are the same at any batch size."""
        size = self.batch, self.prompt
        tokens = np.random.default_rng(1).integers(1, self.config.vocab_size, size)
        tokens[:, : self.shared] = tokens[0, : self.shared]
        return tokens

    def tensors(self) -> Iterator[Tensor]:
        rng, config = np.random.default_rng(0), self.config
        for group, specs in weight_specs(config).items():
            for name, spec in specs.items():
                layers = getattr(config, "layers_with", lambda _: range(config.layers))(name)
                scale = _GAINS.get(name, 1.0) * spec.shape[-1] ** -0.5
                shift = _GAINS["query"] if name == "query_norm" else float(name.endswith("norm"))
                for layer in layers if group == "layers" else [None]:
                    yield Tensor(name, layer, spec.shape, int(rng.integers(_POOL)), scale, shift)

    def least_seconds(self, flops_per_second: float, bytes_per_second: float) -> float:
        """For each call, the larger of its FLOPs at the one rate and its bytes at the other."""
        return sum(
            count * max(self.flops(*call) / flops_per_second, self._bytes(*call) / bytes_per_second)
            for count, *call in self._calls()
        )

    def _calls(self) -> Iterator[tuple[float, float, float]]:
        """Each kind of call: how many there are, the columns that it runs, and the keys it sees."""
        length, shift = self.prompt + self.response, self.config.shifted
        for done, start in enumerate(range(self.prompt, length, self.block)):
            end, own = start + self.block, self.prompt - self.shared * (1 - 1 / self.batch)
            if self.cache == "exact":  # On average, a token of the prompt sees half of it.
                first = self.block + (self.block if done else own)
                yield 1, first, end - (first - self.block) / 2
                yield self.steps - 1, self.block, end
            else:
                window = {"dual": self.block, "prefix": length - start}.get(self.cache)
                yield 1, self.response + shift if done % self.refresh_every else length, length
                yield self.steps - 1, length if window is None else window + shift, length

    def flops(self, columns: float, keys: float) -> float:
        """Only products count, and only those needed: the last layer serves the block alone."""
        config = self.config
        keys_and_values = 2 * config.kv_heads * config.head_size * config.width
        used = config.experts_per_token / max(1, config.experts)
        rest = self._layer_weights(used, least_axes=2) / config.layers - keys_and_values
        rest += 2 * config.heads * config.head_size * keys
        products = config.layers * columns * keys_and_values
        products += ((config.layers - 1) * columns + self.block) * rest
        products += self.block * config.vocab_size * config.width
        return 2 * self.batch * products

    def _bytes(self, columns: float, keys: float) -> float:
        """Every weight that some token uses, and every cached key and value, read once."""
        config = self.config
        unused = (1 - config.experts_per_token / max(1, config.experts)) ** (self.batch * columns)
        weights = self._layer_weights(1 - unused, least_axes=1) + config.vocab_size * config.width
        cached = self.batch * max(0, keys - columns)
        cache = 2 * config.layers * cached * config.kv_heads * config.head_size
        size = 4 if self.dtype == "float32" else 2
        return weights * (1 if self.dtype == "int8" else size) + cache * size

    def _layer_weights(self, share_of_experts: float, least_axes: int) -> float:
        return sum(
            math.prod(of.shape) * (share_of_experts if of.name.startswith("expert_") else 1)
            for of in self.tensors()
            if of.layer is not None and len(of.shape) >= least_axes
        )
