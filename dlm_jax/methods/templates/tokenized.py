"""A template in one model's tokens, with every span's size settled."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dlm_jax.checkpoints.tokenizer import Tokenizer
from dlm_jax.decoding.canvas import GIVEN, MASKED, Canvas
from dlm_jax.errors import UserError
from dlm_jax.methods.templates.growth import Spans
from dlm_jax.methods.templates.syntax import Template
from dlm_jax.models.config import ModelConfig


class TokenizedTemplate(NamedTuple):
    anchors: tuple[tuple[int, ...], ...]
    names: tuple[str, ...]
    sizes: tuple[int, ...]
    caps: tuple[int | None, ...]

    @property
    def length(self) -> int:
        return sum(map(len, self.anchors)) + sum(self.sizes)

    def check_fits(self, config: ModelConfig) -> None:
        if config.position_groups:
            raise UserError("This model reads a fixed grid, so it cannot take a template.")
        if any(config.mask_id in anchor for anchor in self.anchors):
            raise UserError("The template holds a mask token. Write {1} in its place.")

    def as_spans(self, usual_cap: int) -> Spans:
        """Empty spans fill the arrays up to a round length, so that few shapes are compiled."""
        ends = np.cumsum(np.add(list(map(len, self.anchors[:-1])), self.sizes))
        caps = [usual_cap if cap is None else cap for cap in self.caps]
        fields = np.array([ends - self.sizes, self.sizes, caps], np.int32)
        return Spans(*np.pad(fields, ((0, 0), (0, -len(caps) % 8))))

    def laid_into(self, row: Any) -> Canvas:
        """Lay out the response of a row of NumPy's arrays. It is all masks so far."""
        start, number = int(row.response_start), self._span_numbers()
        tokens, commit_step = row.tokens.copy(), row.commit_step.copy()
        no_end = np.zeros_like(row.live)
        response = slice(start, start + self.length)
        tokens[response][number < 0] = [token for anchor in self.anchors for token in anchor]
        commit_step[start:] = GIVEN
        commit_step[response][number >= 0] = MASKED
        no_end[response] = (number >= 0) & (number != number[-1])  # It would cut off what follows.
        live = row.live & (np.arange(len(tokens)) < response.stop)
        laid: Canvas = row._replace(
            tokens=tokens, live=live, commit_step=commit_step, no_end=no_end
        )
        return laid

    def spans_in(self, response: np.ndarray, is_added: Any) -> dict[str, list[int]]:
        """Each span's tokens. An added position belongs with the one before it."""
        number = self._span_numbers()[np.cumsum(~is_added) - 1]
        return {name: response[number == at].tolist() for at, name in enumerate(self.names)}

    def _span_numbers(self) -> np.ndarray:
        """The span that each position of the response belongs to, or -1 in an anchor."""
        parts = enumerate(zip(self.anchors, (*self.sizes, 0), strict=True))
        return np.array(
            [of for at, (anchor, size) in parts for of in [-1] * len(anchor) + [at] * size]
        )


def tokenize(
    template: Template, prompt: Sequence[int], tokenizer: Tokenizer, length: int, least: int = 0
) -> tuple[list[int], TokenizedTemplate]:
    """The prompt and its template, in tokens. Spans without a size share what `length` leaves.

    With `least`, no share is smaller than that, even if the response then outgrows `length`.
    """
    anchors = [tuple(tokenizer.encode(text, add_special_tokens=False)) for text in template.anchors]
    sizes = [span.size for span in template.spans]
    left = length - sum(map(len, anchors)) - sum(filter(None, sizes))
    sharing = sizes.count(None)
    if sharing and left < sharing and not least:
        raise UserError(
            f"The template needs a length of at least {length - left + sharing}, not {length}. "
            "Raise the length, or give every span a size."
        )
    shares = (max(least, (left + sharing - 1 - at) // sharing) for at in range(sharing))
    # An encoder's text ends in a token such as [SEP], and the template belongs before that.
    prompt, closing = list(prompt), tokenizer.closing_ids
    if closing and prompt[-len(closing) :] == closing:
        prompt, anchors[-1] = prompt[: -len(closing)], (*anchors[-1], *closing)
    names, _, caps = zip(*template.spans, strict=True)
    settled = tuple(size or next(shares) for size in sizes)
    return prompt, TokenizedTemplate(tuple(anchors), names, settled, caps)
