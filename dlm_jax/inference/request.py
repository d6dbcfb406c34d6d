"""One thing to decode: checking it, and laying it out as a row of the canvas."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import jax
import numpy as np

from dlm_jax.checkpoints.model import Model
from dlm_jax.checkpoints.tokenizer import Chat, Tokenizer
from dlm_jax.decoding.canvas import Canvas, Layout
from dlm_jax.decoding.needs import Needs
from dlm_jax.decoding.noise import row_key
from dlm_jax.errors import UserError
from dlm_jax.inference.sampler import Sampler
from dlm_jax.inference.shapes import Size, bucket, layout_of, new_row, round_up
from dlm_jax.methods.templates.syntax import Template
from dlm_jax.methods.templates.tokenized import TokenizedTemplate, tokenize
from dlm_jax.models.config import ModelConfig

Prompt = str | Chat | Sequence[int] | np.ndarray | jax.Array


class Request(NamedTuple):
    id: int | str
    prompt: list[int]
    sample: int = 0
    template: TokenizedTemplate | None = None
    fixed_size: Size | None = None
    """A trainer gives this, so that the notes of all its decodes are equally wide."""
    shows_whole_blocks: bool = False
    """Whether the result includes the masks that complete a block-causal model's last block."""

    def with_template(
        self, template: Template | None, tokenizer: Tokenizer, length: int, least_span: int = 0
    ) -> "Request":
        if template is None:
            return self
        prompt, tokenized = tokenize(template, self.prompt, tokenizer, length, least_span)
        return self._replace(prompt=prompt, template=tokenized)

    def response_length(self, sampler: Sampler) -> int:
        """The length of the response before any growth."""
        return sampler.length if self.template is None else self.template.length

    def size(self, config: ModelConfig, sampler: Sampler, needs: Needs) -> Size:
        """Round up to a fixed ladder of widths, so that few shapes are compiled."""
        if self.fixed_size:
            return self.fixed_size
        response = min(self.response_length(sampler) + needs.room, config.max_length)
        if config.position_groups:
            return Size(len(self.prompt), response)
        if response and (sampler.block_length or not needs.exact_width):
            response = bucket(round_up(response, min(sampler.block_length or 1, 32)), 8)
        return Size(bucket(len(self.prompt)), response)

    def layout(self, config: ModelConfig, sampler: Sampler, size: Size) -> Layout:
        has_blanks, block_length = config.mask_id in self.prompt, sampler.block_length
        return layout_of(size, block_length, has_blanks, sampler.block_causal, config.max_length)

    def row(self, seed: int, config: ModelConfig, sampler: Sampler, layout: Layout) -> Canvas:
        key, length = row_key(seed, self.id, self.sample), self.response_length(sampler)
        row = new_row(self.prompt, length, config.mask_id, key, layout)
        return row if self.template is None else self.template.laid_into(row)

    def check(self, config: ModelConfig, sampler: Sampler) -> None:
        prompt, name, sampler = self.prompt, f"Prompt {self.id}", sampler.for_model(config)
        if (
            self.template
            and sampler.block_causal
            and any([*self.template.anchors[1:], sampler.growth])
        ):
            raise UserError(
                "A block-causal model cannot see the anchors that follow a span, so they would not "
                "guide it. Use a bidirectional model, or one span at the end with no growth."
            )
        if self.template is not None:
            self.template.check_fits(config)
        elif sampler.growth:
            raise UserError("growth lengthens a template's spans. Give a template, or turn it off.")
        length = len(prompt) + self.response_length(sampler)
        config.check_length(length, f"{name} with its response")
        if prompt and not 0 <= min(prompt) <= max(prompt) < config.vocab_size:
            raise UserError(f"{name} has a token id outside 0 to {config.vocab_size - 1}.")
        if config.causal and not prompt and not (self.template and self.template.anchors[0]):
            raise UserError(f"{name} is empty, and a causal model needs a token to start from.")
        if sampler.budget and sampler.block_length:
            first = prompt.index(config.mask_id) if config.mask_id in prompt else len(prompt)
            grid = len(prompt)  # This is a position at which a block begins.
            grid -= grid % sampler.block_length * (sampler.block_causal == "from_prompt")
            before, after = max(0, grid - first), length - grid
            blocks = sum(-(-part // sampler.block_length) for part in (before, after))
            if blocks > sampler.budget:
                raise UserError(
                    f"{name} has {blocks} blocks, and a budget of {sampler.budget} cannot give "
                    "each a call. Raise budget or block_length."
                )


def encode(model: Model, prompt: Any) -> list[int]:
    tokenizer, mask_id = model.tokenizer, model.config.mask_id
    if isinstance(prompt, str):
        return tokenizer.encode(prompt)
    items = prompt.tolist() if hasattr(prompt, "tolist") else prompt
    if isinstance(items, Sequence) and not isinstance(items, bytes):
        if all(isinstance(item, Integral) for item in items):
            return [int(item) for item in items]
        if all(isinstance(item, Mapping) for item in items):
            blank = "" if mask_id is None else tokenizer.decode([mask_id], keep_special=True)
            return tokenizer.encode_chat(items, blank)
    raise UserError(
        f"A prompt is text, a list of chat messages or a list of token ids, not {prompt!r:.60}. "
        "Put a single chat or list of ids inside a list. Of a task's example, give its tokens."
    )
