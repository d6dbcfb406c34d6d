"""What a rule sees of a network call."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from dlm_jax.decoding.canvas import Canvas, Counts, Layout, Positions, Rows, Scores, Tokens, moved
from dlm_jax.decoding.decision import Decision, carried_out, checked
from dlm_jax.decoding.needs import Needs
from dlm_jax.decoding.noise import Noise
from dlm_jax.decoding.predict import Prediction
from dlm_jax.errors import UserError
from dlm_jax.models.metadata import Columns, take
from dlm_jax.models.vocabulary import Vocabulary

_ASKED_BY = {"top": "top=k", "target": "mixture=0", "backing": "mixture=0"}


class Texts(NamedTuple):
    """All that a call gave. After the batch, each array has an axis for a row and its branches."""

    canvases: Canvas
    predictions: Prediction
    was_run: Bool[Array, "batch texts"]
    layout: Layout
    needs: Needs
    """Those of the outermost wrapper, which decide the columns of the predictions."""


class Observation(NamedTuple):
    """What one network call predicts for each row's block, or for its whole response.

    The compiler drops whatever a rule does not read.
    """

    masked: Positions
    """The block's masks, which are the positions that may be committed."""
    token: Tokens
    """The candidate, which is written if its position is committed."""
    confidence: Scores
    """The candidate's probability."""
    top_probability: Scores
    """The probability of the likeliest token that may be written."""
    second_probability: Scores
    """That of the next likeliest token."""
    entropy: Scores
    """Of the predicted distribution, in nats."""
    deferred: Positions
    """Where the candidate is an end token under `defer_end`. `rank` puts these last."""
    asked: dict[str, Array]
    remaining: Float[Array, "batch 1"]
    """The share of the rule's `steps` left after this call or, without steps, of the masks left."""
    was_run: Rows
    """Whether the network has run this very text. Only `after` and `branch` can make it false."""
    canvas: Canvas
    """The whole rows."""
    columns: Columns
    """Where in the canvas each position lies."""
    vocabulary: Vocabulary
    """The model's special tokens."""
    needs: Needs
    """Those of the rule that is reading, with those of the rules inside it."""
    texts: Texts
    source: Int[Array, " batch"]

    @classmethod
    def of(
        cls, texts: Texts, vocabulary: Vocabulary, canvas: Canvas, source: Array, was_run: Rows
    ) -> "Observation":
        """Show `canvas` with the predictions for the text of the index `source`."""
        columns = seen_columns(canvas, texts.layout, texts.needs)
        masked = moved(canvas.masked, columns) & _is_in_block(canvas, columns)
        return cls(
            masked=masked,
            remaining=masked.sum(-1, keepdims=True) / jnp.maximum(canvas.block_masks[:, None], 1),
            was_run=was_run,
            canvas=canvas,
            columns=columns,
            vocabulary=vocabulary,
            needs=texts.needs,
            texts=texts,
            source=source,
            **jax.tree.map(lambda of: _one_text(of, source), texts.predictions)._asdict(),
        )

    def uniform(self, stream: int = 0) -> Scores:
        """Noise in (0, 1) that does not depend on the batch. Streams are independent."""
        return self.noise.uniform(stream, 1)[..., 0]

    def order(self, score: Scores) -> Int[Array, "batch block"]:
        """Indices that sort the masked positions by falling score, with ties going to the left."""
        return jnp.lexsort((-score.astype(jnp.float32), self.deferred, ~self.masked), axis=-1)

    def rank(self, score: Scores) -> Int[Array, "batch block"]:
        """Each position's place in `order`, from 0."""
        return jnp.argsort(self.order(score), axis=-1)

    def best(self, score: Scores, count: Counts | Int[Array, ""] | int) -> Positions:
        """The `count` masked positions of highest score. The count may differ by row."""
        return self.masked & (self.rank(score) < count)

    def after(self, decision: Decision | Positions) -> "Observation":
        """The rows as a decision would leave them.

        If the resulting text was one of this call's branches, it comes with its own predictions.
        Otherwise it shows those of the present text, and `was_run` is false.
        """
        decision = checked(decision, self)
        canvas, ran = carried_out(decision), self.texts.canvases
        is_same = (ran.tokens == canvas.tokens[:, None]).all(-1)
        is_same &= ran.steps == canvas.steps[:, None]
        is_same &= self.texts.was_run & (decision.origin.was_run & ~canvas.starts_afresh)[:, None]
        is_same &= decision.embedding_offset is None and decision.held is None
        source = jnp.where(is_same.any(-1), is_same.argmax(-1), decision.origin.source)
        return self.showing(canvas, source, is_same.any(-1))

    def branch(self, index: Int[Array, " batch"] | int) -> "Observation":
        """This call's view of one of the last decision's `branches`, from 1. The row is 0."""
        if not self.needs.branches and isinstance(index, int) and index:
            raise UserError("A rule that reads seen.branch must set needs = Needs(branches=k).")
        source = jnp.broadcast_to(index, self.source.shape)
        canvas = jax.tree.map(lambda of: _one_text(of, source), self.texts.canvases)
        return self.showing(canvas, source, _one_text(self.texts.was_run, source))

    def with_block_length(self, length: Counts | int) -> "Observation":
        """The rows with blocks of another length. After its first call a block can only shrink."""
        if not self.needs.longest_block:
            raise UserError("A rule that chooses its blocks must set Needs(longest_block=n).")
        widest = self.texts.layout.block_width
        length = jnp.clip(length, 1, jnp.where(self.step == 0, widest, self.block_length))
        start = self.canvas.block_start
        canvas = self.canvas.with_block(start, start + length[:, 0])
        return self.showing(canvas, self.source, self.was_run)

    def showing(self, canvas: Canvas, source: Array, was_run: Rows) -> "Observation":
        return self.of(self.texts, self.vocabulary, canvas, source, was_run).for_rule(self.needs)

    def for_rule(self, needs: Needs) -> "Observation":
        """Narrow the arrays to the block, if a rule with these needs sees no more than that."""
        if needs.response or not self.needs.response:
            return self._replace(needs=needs)
        columns = seen_columns(self.canvas, self.texts.layout, self.texts.needs, block_only=True)
        by_position = {name: getattr(self, name) for name in ("masked", *Prediction._fields)}
        narrowed = moved(by_position, columns - self.columns[:, :1])
        return self._replace(needs=needs, columns=columns, **narrowed)

    @property
    def hidden(self) -> Float[Array, "batch block width"]:
        """The final hidden state that made each prediction."""
        return self._asked("hidden")

    @property
    def top(self) -> Float[Array, "batch block top"]:
        """The largest probabilities, in falling order."""
        return self._asked("top")[..., : self.needs.top or None]

    @property
    def probabilities(self) -> Float[Array, "batch block vocab"]:
        """The whole predicted distributions."""
        return self._asked("probabilities")

    @property
    def logits(self) -> Float[Array, "batch block vocab"]:
        """Their logits."""
        return self._asked("logits")

    @property
    def target(self) -> Float[Array, "batch block width"]:
        """The mean input embedding under the prediction, minus the mask's embedding."""
        return self._asked("target")

    @property
    def backing(self) -> Scores:
        """The probability of the token that the last `Decision` gave as `held`."""
        return self._asked("backing")

    def _asked(self, name: str) -> Array:
        if name not in self.asked:
            need = _ASKED_BY.get(name, f"{name}=True")
            raise UserError(f"A rule that reads seen.{name} must set needs = Needs({need}).")
        return self.asked[name]

    @property
    def open(self) -> Positions:
        """The positions that are still masked, in this block or a later one."""
        return jnp.asarray(moved(self.canvas.masked, self.columns))

    @property
    def own(self) -> Positions:
        """The positions that the decode has filled or must fill."""
        return self.open | jnp.asarray(moved(self.canvas.commit_step >= 0, self.columns))

    @property
    def live(self) -> Positions:
        """The positions that hold a token or a mask. The rest are unused."""
        return jnp.asarray(moved(self.canvas.live, self.columns))

    @property
    def written(self) -> Positions:
        """The block's positions that the decode has filled. Given tokens are never among them."""
        return self.own & ~self.open & _is_in_block(self.canvas, self.columns)

    @property
    def current(self) -> Tokens:
        """The token that each position holds now."""
        return jnp.asarray(take(self.canvas.tokens, self.columns))

    @property
    def position(self) -> Int[Array, "batch block"]:
        """Each position's index, counted from the prompt's first token."""
        return self.noise.position

    @property
    def response_position(self) -> Int[Array, "batch block"]:
        """Each position's index, counted from the response's first token."""
        return self.columns - self.canvas.response_start[:, None]

    @property
    def noise(self) -> Noise:
        return Noise.at(self.canvas, self.columns)

    @property
    def step(self) -> Counts:
        """How many calls were already made on this block."""
        return self.canvas.block_step[:, None]

    @property
    def call(self) -> Counts:
        """How many calls were already made on the row."""
        return self.canvas.steps[:, None]

    @property
    def mask_count(self) -> Counts:
        """How many masks the block has now."""
        return self.masked.sum(-1, keepdims=True)

    @property
    def block_size(self) -> Counts:
        """How many masks the block began with."""
        return self.canvas.block_masks[:, None]

    @property
    def block_length(self) -> Counts:
        """How many positions the block has."""
        return (self.canvas.block_end - self.canvas.block_start)[:, None]

    @property
    def blocks_left(self) -> Counts:
        """How many blocks there are from this one to the last that holds a mask."""
        last_mask = jnp.where(self.canvas.masked, jnp.arange(self.canvas.masked.shape[1]), -1)
        ahead = last_mask.max(-1) - self.canvas.block_start
        return jnp.maximum(ahead, 0)[:, None] // self.texts.layout.block_length + 1

    @property
    def revealed(self) -> Counts:
        """How many positions the decode has filled."""
        return (self.canvas.commit_step >= 0).sum(-1, keepdims=True)

    @property
    def size(self) -> Counts:
        """How many positions it has to fill in all."""
        return jnp.maximum(self.revealed + self.canvas.masked.sum(-1, keepdims=True), 1)

    @property
    def room(self) -> Counts:
        """How many more positions may be inserted."""
        reserved = self.needs.room - (self.canvas.added_step >= 0).sum(-1)
        return jnp.minimum(reserved, self.texts.layout.max_length - self.canvas.live.sum(-1))[
            :, None
        ]


def seen_columns(canvas: Canvas, layout: Layout, needs: Needs, block_only: bool = False) -> Columns:
    if block_only or not needs.response:
        return canvas.block_start[:, None] + jnp.arange(layout.block_width)
    return jnp.tile(jnp.arange(layout.first_mask, layout.length), (len(canvas.tokens), 1))


def _is_in_block(canvas: Canvas, columns: Columns) -> Positions:
    return (columns >= canvas.block_start[:, None]) & (columns < canvas.block_end[:, None])


def _one_text(texts: Array, index: Int[Array, " batch"]) -> Array:
    return texts[:, 0] if texts.shape[1] == 1 else take(texts, index[:, None])[:, 0]
