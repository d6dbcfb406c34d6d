"""One step of the decoding loop: call the network, let the rule decide, and write."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from dlm_jax.decoding.caches import Call, Tags
from dlm_jax.decoding.canvas import Canvas, Layout, Rows, Tokens, moved, where_rows
from dlm_jax.decoding.decision import carried_out
from dlm_jax.decoding.decoder import Decoder
from dlm_jax.decoding.forward import Inputs, States, forward, repeated
from dlm_jax.decoding.noise import Noise
from dlm_jax.decoding.observation import Observation, Texts, seen_columns
from dlm_jax.decoding.predict import Prediction, predict
from dlm_jax.decoding.rule import decide, first_state, require_rows
from dlm_jax.models.cache import Cache
from dlm_jax.models.network import Network


class Memory(NamedTuple):
    """What one call leaves for the next. It is kept on the devices, for each slot of the batch."""

    state: PyTree = None
    """The rule's own."""
    embedding_offset: Float[Array, "batch block width"] | None = None
    held: Tokens | None = None
    branches: Canvas | None = None
    """After the batch, its arrays have an axis for the branches."""
    latest: Prediction | None = None
    """The last prediction for each position, which cached calls show outside the block."""


class Outputs(NamedTuple):
    """What a network call gives each row, whichever kind of call it was."""

    predictions: Prediction
    """After the batch, these have an axis for the row's own text and then its branches."""
    ran_branches: Rows
    decides: Rows
    """The rows whose block was run, and for which the rule now decides."""
    has_diverged: Rows
    processed: Int[Array, " batch"]


class Step(NamedTuple):
    """The two halves of a step, on some rows. `decoder` and `numbers` come from `Decoder.split`."""

    network: Network
    decoder: Decoder
    layout: Layout
    canvas: Canvas
    numbers: tuple[Array, ...]
    memory: Memory

    def calls(self, tags: Tags | None) -> list[Call]:
        return self.decoder.cache.calls(self.network, self.layout, self.canvas, tags)

    def blank(self) -> tuple[Memory, PyTree]:
        """What the rule remembers and notes. The layers are left out, so use only the shapes."""
        columns = seen_columns(self.canvas, self.layout, self.decoder.needs)
        shape = len(columns), self.decoder.sampling.views, 1, columns.shape[1]
        hidden = jnp.zeros((*shape, self.network.config.width), self.network.dtype)
        outputs = self._outputs(hidden, self._texts(False), False, self.canvas.unfinished)
        _, memory, notes = jax.vmap(self._for_one_row)(self.canvas, self.numbers, None, outputs)
        return memory, notes

    def run_network(
        self, call: Call, active: Rows, cache: Cache | None
    ) -> tuple[Outputs, Cache | None]:
        """Make a call for the `active` rows. Also return the cache, which the call may change."""
        canvas, needs = self.canvas, self.decoder.needs
        texts = self._texts(with_branches=not call.rows)  # A refresh is wide enough without them.
        is_block_only = cache is not None and not call.rows
        offset = self._unless_afresh(self.memory.embedding_offset)
        inputs = Inputs(
            texts=texts,
            views=self.decoder.sampling.views,
            offset=None if offset is None else (seen_columns(canvas, self.layout, needs), offset),
            predicted=seen_columns(canvas, self.layout, needs, is_block_only),
        )
        with self.network.exact_products():
            hidden, cache = forward(self.network, self.layout, call, inputs, active, cache)
            outputs = self._outputs(hidden, texts, is_block_only, active)
        processed = active * call.processed * inputs.views * hidden.shape[2]
        return outputs._replace(decides=active & call.decides, processed=processed), cache

    def run_rule(self, outputs: Outputs) -> tuple[Canvas, Memory, PyTree]:
        """Let the rule decide on what a call gave, and write its decision. Also give its notes."""
        before = self.canvas, self.memory
        *after, notes = jax.vmap(self._for_one_row)(self.canvas, self.numbers, self.memory, outputs)
        return *where_rows(outputs.decides, tuple(after), before), notes

    def _for_one_row(self, canvas: Any, numbers: Any, memory: Any, outputs: Any) -> Any:
        """A rule takes plain numbers, and each row has its own. So each is a batch of one."""
        canvas, memory, outputs = jax.tree.map(lambda of: of[None], (canvas, memory, outputs))
        rule, needs, vocabulary, _, cache = self.decoder.with_numbers(numbers)
        canvases = self._replace(canvas=canvas, memory=memory or Memory())._texts(True)
        was_run = (outputs.ran_branches & ~canvas.starts_afresh)[:, None] & ~canvases.has_moved
        was_run = was_run.at[:, 0].set(True)
        texts = Texts(canvases, outputs.predictions, was_run, self.layout, needs)
        seen = Observation.of(texts, vocabulary, canvas, jnp.zeros(1, int), jnp.ones(1, bool))

        decision, state = decide(rule, memory.state if memory else first_state(rule, seen), seen)
        written = carried_out(decision)._replace(nfe=canvas.nfe + 1)
        branches = latest = None
        if decision.branches:
            branches = _stacked([branch.canvas for branch in decision.branches])
        if needs.response and cache.stores:
            latest = jax.tree.map(lambda of: of[:, 0], outputs.predictions)
        memory = Memory(state, decision.embedding_offset, decision.held, branches, latest)
        notes = require_rows(decision.notes, seen, "notes")
        return jax.tree.map(lambda of: of[0], (written, memory, notes))

    def _texts(self, with_branches: bool) -> Canvas:
        """Each row and its branches, which take the row's block and keep their lead in steps."""
        count = 1 + self.decoder.needs.branches * with_branches
        own, branches = _stacked([self.canvas] * count), self.memory.branches
        if branches is None or not with_branches:
            return own
        texts = jax.tree.map(lambda first, rest: jnp.hstack([first[:, :1], rest]), own, branches)
        lead = jnp.maximum(texts.steps - own.steps, 0)
        texts = own._replace(
            tokens=texts.tokens,
            commit_step=texts.commit_step,
            confidence=texts.confidence,
            steps=own.steps + lead,
            block_step=own.block_step + lead,
            has_moved=texts.has_moved,
        )
        return where_rows(self.canvas.starts_afresh, own, texts)

    def _unless_afresh(self, kept: Array | None) -> Array | None:
        return where_rows(self.canvas.starts_afresh, jax.tree.map(jnp.zeros_like, kept), kept)

    def _outputs(self, hidden: States, texts: Canvas, is_block_only: bool, active: Rows) -> Outputs:
        """Predict from the hidden states. The branches of a call that ran none copy the row's."""
        canvas, needs, (batch, views, count) = self.canvas, self.decoder.needs, hidden.shape[:3]
        columns = seen_columns(canvas, self.layout, needs)
        predicted = seen_columns(canvas, self.layout, needs, is_block_only)
        held = moved(self._unless_afresh(self.memory.held), predicted - columns[:, :1])
        given = Noise.at(canvas, predicted), moved(canvas.no_end, predicted), held, self.numbers
        noise, no_end, held, numbers = repeated(given, batch * count)
        # A branch that is some steps ahead of its row gets the noise of that later step.
        noise = noise._replace(call=texts.steps.reshape(-1))
        sampling = self.decoder.with_numbers([of[:, None, None] for of in numbers]).sampling
        hidden = hidden.swapaxes(1, 2).reshape(batch * count, views, *hidden.shape[3:])
        prediction, is_finite = predict(self.network, hidden, noise, sampling, needs, no_end, held)
        if needs.hidden or not (needs.response and self.decoder.cache.stores):
            prediction.asked["hidden"] = hidden[:, 0]
        if is_block_only and needs.response:
            offsets = jnp.where(columns < canvas.block_end[:, None], columns - predicted[:, :1], -1)
            prediction = moved(prediction, *repeated((offsets, self.memory.latest), batch * count))

        def by_text(of: Array) -> Array:
            own = of.reshape(batch, count, *of.shape[1:])
            return jnp.broadcast_to(own, (batch, 1 + needs.branches, *of.shape[1:]))

        return Outputs(
            predictions=jax.tree.map(by_text, prediction),
            ran_branches=jnp.full(batch, count > 1 and self.memory.branches is not None),
            decides=active,
            has_diverged=active & ~is_finite.reshape(batch, -1).all(-1),
            processed=jnp.zeros_like(canvas.nfe),
        )


def _stacked(canvases: list[Canvas]) -> Canvas:
    stacked: Canvas = jax.tree.map(lambda *fields: jnp.stack(fields, axis=1), *canvases)
    return stacked
