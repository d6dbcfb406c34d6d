"""The alignment loss. Each row is a short decode of its own, and every call of it is learned from.

The states are therefore made of the model's own guesses at no extra cost, and resuming needs no
pool of them. Where the decode would commit a token, the true one is revealed.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from dlm_jax import Decision, Needs, Observation, PerRequest, Vocabulary, Wrapper
from dlm_jax.decoding import predict
from dlm_jax.decoding.canvas import Counts, Layout, new_canvas
from dlm_jax.decoding.decoder import Decoder
from dlm_jax.decoding.loop import Memory, Step
from dlm_jax.decoding.needs import needs_of
from dlm_jax.inference.registry import flow_of
from dlm_jax.methods.budget import WithinBudget
from dlm_jax.methods.flow.method import WithFlow
from dlm_jax.models import adaptation
from dlm_jax.models.adaptation import Changes
from dlm_jax.models.config import USUAL_FLOW_STRENGTH, ModelConfig
from dlm_jax.models.network import Network
from dlm_jax.models.weights import Weights
from dlm_jax.training.denoiser.objective import Sequences, corrupt
from dlm_jax.training.flow_alignment.config import AlignmentConfig
from dlm_jax.training.network import TrainingNetwork, cross_entropy


class AlignmentBatch(NamedTuple):
    """Decodes that are under way, with their true tokens."""

    tokens: Int[Array | np.ndarray, "batch length"]
    masked: Bool[Array | np.ndarray, "batch length"]
    live: Bool[Array | np.ndarray, "batch length"]
    block: Int[Array | np.ndarray, "batch block"]
    """The columns of the active block."""
    steps: Int[Array | np.ndarray, "batch 1"]
    """The block's budget."""


def batch_of(
    clean: Sequences, config: AlignmentConfig, model: ModelConfig, rng: np.random.Generator
) -> AlignmentBatch:
    """Earlier blocks are clean and later ones masked. No block beyond the answer's end is drawn."""
    alignment, block_length = config.alignment, config.block_length or model.block_length
    if model.block_length and model.block_causal == "from_response":
        clean = _with_responses_on_grid(clean, block_length)
    tokens, to_learn = np.asarray(clean.tokens, np.int32), np.asarray(clean.masked)
    columns, start = np.arange(tokens.shape[1]), np.zeros((len(tokens), 1), np.int32)
    if block_length:
        is_end = np.isin(tokens, model.end_ids) & to_learn
        wanted = to_learn & (np.cumsum(is_end, -1) - is_end == 0)
        first = 0 if model.block_length else to_learn.argmax(-1, keepdims=True)
        drawn = np.where(wanted, rng.random(tokens.shape), -1).argmax(-1, keepdims=True)
        start = (drawn - (drawn - first) % block_length).astype(np.int32)
    block = start + np.arange(block_length or len(columns), dtype=np.int32)
    inside = clean._replace(masked=to_learn & (columns >= start) & (columns <= block[:, -1:]))
    is_later = to_learn & (columns > block[:, -1:])
    masked = corrupt(inside, rng, alignment.reveal_skew).masked | is_later
    live = np.ones_like(to_learn) if clean.live is None else clean.live
    steps = rng.choice(np.array(alignment.block_steps, np.int32), (len(tokens), 1))
    return AlignmentBatch(tokens, masked, live, block, steps)


def _with_responses_on_grid(clean: Sequences, block_length: int) -> Sequences:
    """Pad each row on the left, so that its response begins where a block does."""
    live = np.ones_like(clean.masked) if clean.live is None else clean.live
    shifts = -np.argmax(clean.masked, -1) % block_length

    def shifted(rows: np.ndarray | Array) -> np.ndarray:
        pairs = zip(rows, shifts, strict=True)
        return np.stack([np.pad(row, (shift, block_length - shift)) for row, shift in pairs])

    return Sequences(shifted(clean.tokens), shifted(clean.masked), shifted(live))


class Figures(NamedTuple):
    """Means over the open positions of each call."""

    cross_entropy: Float[Array, "calls batch"]
    squared_error: Float[Array, "calls batch"]
    accuracy: Float[Array, "calls batch"]
    confidence: Float[Array, "calls batch"]
    open_count: Int[Array, "calls batch"]


def losses(
    like: Network, config: AlignmentConfig, base: Weights, changes: Changes, batch: AlignmentBatch
) -> Float[Array, " batch"]:
    """Each row's loss. `like` gives the model's config and the mesh."""
    found, alignment = figures(like, config, base, changes, batch), config.alignment
    each = alignment.cross_entropy * found.cross_entropy
    each += alignment.squared_error * found.squared_error
    # Every open position counts alike, so the last few guesses of a decode do not dominate.
    return (each * found.open_count).mean(0) / jnp.maximum(found.open_count[0], 1)


def figures(
    like: Network, config: AlignmentConfig, base: Weights, changes: Changes, batch: AlignmentBatch
) -> Figures:
    """Run the decoding loop on each row's block, with no gradient through its state."""
    weights = base | {"layers": adaptation.beside(base["layers"], changes)}
    network = TrainingNetwork.of(like, weights, config.dtype, config.rematerialize)
    truth, masked, live, block, steps = jax.tree.map(jnp.asarray, batch)
    tokens = jnp.where(masked, like.config.mask_id or 0, truth)
    canvas = new_canvas(tokens, live, masked, np.zeros((len(truth), 2), np.uint32), 0, 0)
    canvas = jax.tree.map(jnp.asarray, canvas).with_block(block[:, 0], block[:, -1] + 1)
    grid = like.config.block_causal if like.config.block_length else None
    layout = Layout(0, truth.shape[1], 0, block.shape[1], 0, grid)

    rule, flow = flow_of({"strength": USUAL_FLOW_STRENGTH} | config.flow)
    rule = WithFlow(_WithinBlockBudget(rule, steps[:, 0], config.alignment.quota), flow)
    rule = _RevealTruth(rule, truth, network, config.alignment.states == "true_path")
    decoder, numbers = Decoder(rule, needs_of(rule), Vocabulary.of(like.config)).split()
    numbers = tuple(of if of.ndim else jnp.full(len(truth), of) for of in numbers)
    step = Step(network, decoder, layout, canvas, numbers, Memory())

    def call(state: PyTree, is_first: Bool[Array, ""]) -> tuple[PyTree, Figures]:
        active = is_first | (state[0].block_step > 0)  # A row whose block has ended stays there.
        now = step._replace(canvas=state[0], memory=state[1])
        outputs, _ = now.run_network(now.calls(None)[0], active, None)
        *after, notes = now.run_rule(outputs)
        return jax.lax.stop_gradient(tuple(after)), jax.tree.map(lambda of: of * active, notes)

    start = canvas, jax.tree.map(jnp.zeros_like, jax.eval_shape(step.blank)[0])
    return jax.lax.scan(call, start, jnp.arange(config.alignment.calls) == 0)[1]


class _WithinBlockBudget(WithinBudget):
    calls: PerRequest[Any]

    def share(self, seen: Observation) -> Counts:
        return jnp.full_like(seen.step, self.calls)


class _RevealTruth(Wrapper):
    """Writes the true token wherever the rule inside commits, and notes the call's `Figures`."""

    truth: PerRequest[Int[Array, " length"]]
    network: Network
    follows_truth: bool
    needs = Needs(logits=True)

    def step(self, state: PyTree, seen: Observation) -> tuple[Decision, PyTree]:
        table = self.network.weights["shared"]["embedding"]
        truth = self.truth.at[seen.columns].get(mode="clip")
        true_target = table[truth].astype(jnp.float32) - table[self.network.config.mask_id]
        error = predict.target_of(self.network, seen.logits, seen.token, 0) - true_target
        usual_square = jnp.square(table.astype(jnp.float32)).sum(-1).mean()
        squared_error = jnp.square(error).sum(-1) / usual_square
        loss, is_right = cross_entropy(seen.logits, truth), seen.token == truth
        each = loss, squared_error, is_right, seen.confidence
        count = seen.mask_count[:, 0]
        means = (jnp.where(seen.masked, of, 0).sum(-1) / jnp.maximum(count, 1) for of in each)

        seen = jax.lax.stop_gradient(seen)
        if self.follows_truth:  # The flow reads its target from the call's predictions.
            seen.texts.predictions.asked["target"] = true_target[:, None]
        decision, state = super().step(state, seen)
        return decision._replace(token=truth, notes=Figures._make([*means, count])), state
