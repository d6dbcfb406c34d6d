"""The policy networks (Jazbec, Olausson et al. 2025, arXiv 2512.09106; Learn2PD)."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PyTree

from dlm_jax.decoding.canvas import Scores
from dlm_jax.models import attention
from dlm_jax.models.layers import merge_heads, split_heads
from dlm_jax.policies.design import Design, Inputs

_ROPE_THETA = 10_000.0
_STEP_SIZE_FEATURES = 8
_FEW_ERRORS = 0.01


class Transformer(nnx.Module):
    """One block, whose norms and gates are set by each position's mask flag and by the time."""

    def __init__(self, design: Design, rngs: nnx.Rngs) -> None:
        width, zeros = design.width, nnx.initializers.zeros
        linear = functools.partial(nnx.Linear, rngs=rngs)
        norm = functools.partial(nnx.LayerNorm, width, rngs=rngs)
        self.design = design
        self.mask = nnx.Embed(2, width, rngs=rngs)
        self.time_in, self.time_out = linear(width, width), linear(width, width)
        self.modulation = linear(width, 6 * width, kernel_init=zeros)
        self.confidence = linear(max(1, design.top), width)
        if design.hidden_width:
            self.hidden = linear(design.hidden_width, width, use_bias=False, kernel_init=zeros)
        self.attention_norm, self.mlp_norm, self.final_norm = norm(), norm(), norm()
        self.query_key_value, self.output = linear(width, 3 * width), linear(width, width)
        self.up, self.down = linear(width, 4 * width), linear(4 * width, width)
        if design.prior:
            self.head = linear(width, 1, kernel_init=zeros)
        else:
            self.head = linear(width, 1, bias_init=nnx.initializers.constant(design.bias))
        if design.surer:
            self.surer = linear(1, width)

    def __call__(self, inputs: Inputs) -> Scores:
        design = self.design
        gain1, shift1, gate1, gain2, shift2, gate2 = jnp.split(self._condition(inputs), 6, -1)
        confidence = log_odds(inputs.confidence) / 4 if design.log_odds else inputs.confidence
        x = self.confidence(confidence * bool(design.top))
        if design.surer:
            x += self.surer(jnp.log(errors_at_surer(inputs) + _FEW_ERRORS)[..., None] / 2 + 1)
        if design.hidden_width:
            hidden = jnp.asarray(inputs.hidden, jnp.float32)
            x += self.hidden(hidden * jax.lax.rsqrt((hidden**2).mean(-1, keepdims=True) + 1e-6))
        x += (1 + gate1) * self._attend(self.attention_norm(x) * (1 + gain1) + shift1, inputs)
        x += (1 + gate2) * self.down(nnx.gelu(self.up(self.mlp_norm(x) * (1 + gain2) + shift2)))
        logits: Scores = self.head(self.final_norm(x))[..., 0]
        if design.prior:
            centre = math.log(design.prior / (1 - design.prior))
            logits += design.prior_slope * (log_odds(inputs.confidence[..., 0]) - centre)
        return logits

    def _condition(self, inputs: Inputs) -> Float[Array, "batch columns features"]:
        """A row has only two conditions, masked or not, so each is worked out once."""
        time = inputs.time[:, None] * self.design.use_time
        # A sinusoid whose longest period is 1 has the one frequency.
        waves = jnp.repeat(jnp.hstack([jnp.cos(time), jnp.sin(time)]), self.design.width // 2, -1)
        when = self.time_out(nnx.silu(self.time_in(waves)))
        both = self.modulation(self.mask(jnp.arange(2)) + when[:, None])
        return jnp.where((inputs.open & self.design.use_mask)[..., None], both[:, 1:], both[:, :1])

    def _attend(self, x: Array, inputs: Inputs) -> Array:
        size = self.design.width // self.design.heads
        parts = jnp.split(self.query_key_value(x), 3, -1)
        queries, keys, values = (split_heads(part, size) for part in parts)
        by = attention.rotation(jnp.asarray(inputs.position), _ROPE_THETA, size)
        queries, keys = attention.rotate(queries, by), attention.rotate(keys, by)
        attended = attention.attend(
            queries, keys, values, attention.Mask(jnp.array(inputs.own)[:, None])
        )
        mixed: Array = self.output(merge_heads(attended))
        return mixed


class Learn2PD(nnx.Module):
    """Two layers over a block's confidences, so it fits one block length only."""

    def __init__(self, design: Design, rngs: nnx.Rngs) -> None:
        self.first = nnx.Linear(design.width, design.width, rngs=rngs)
        self.second = nnx.Linear(design.width, design.width, rngs=rngs)

    def __call__(self, inputs: Inputs) -> Scores:
        logits: Scores = self.second(nnx.relu(self.first(inputs.confidence[..., 0] * inputs.own)))
        return logits


class StepSizeNetwork(nnx.Module):
    """Gives each position two corrections to a flow's step size. They start at zero."""

    def __init__(self, design: Design, rngs: nnx.Rngs) -> None:
        self.first = nnx.Linear(_STEP_SIZE_FEATURES, design.width, rngs=rngs)
        self.second = nnx.Linear(design.width, design.width, rngs=rngs)
        self.head = nnx.Linear(design.width, 2, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(self, features: Float[Array, "batch block 8"]) -> Float[Array, "batch block 2"]:
        outputs: Array = self.head(nnx.silu(self.second(nnx.silu(self.first(features)))))
        return outputs


def log_odds(probability: Array) -> Array:
    """The useful range of a confidence lies close to 1."""
    odds: Array = jax.scipy.special.logit(jnp.clip(probability, 1e-4, 1 - 1e-4))
    return odds


def errors_at_surer(inputs: Inputs) -> Scores:
    """Sum 1 - c over the open positions whose confidence c is higher than this one's."""
    confidence = inputs.confidence[..., 0]
    is_surer = inputs.open[:, None] & (confidence[:, None] > confidence[..., None])
    return jnp.where(is_surer, 1 - confidence[:, None], 0).sum(-1)


def initialise(design: Design, seed: int) -> PyTree:
    """Parameters, as plain dictionaries."""
    return _initialiser(design, seed)()


@functools.cache  # The policies of one run often share a design, and so can share a compilation.
def _initialiser(design: Design, seed: int) -> Callable[[], PyTree]:
    return jax.jit(lambda: nnx.to_pure_dict(nnx.state(_build(design, seed))))


def apply(design: Design, parameters: PyTree, inputs: Inputs | Array) -> Array:
    with jax.default_matmul_precision("highest"):
        logits: Scores = nnx.merge(_graph(design), parameters)(inputs)
    return logits


def _build(design: Design, seed: int) -> nnx.Module:
    kinds = {"transformer": Transformer, "learn2pd": Learn2PD, "pace": StepSizeNetwork}
    module: nnx.Module = kinds[design.network](design, nnx.Rngs(seed))
    return module


@functools.cache
def _graph(design: Design) -> nnx.GraphDef[nnx.Module]:
    return nnx.graphdef(nnx.eval_shape(lambda: _build(design, 0)))
