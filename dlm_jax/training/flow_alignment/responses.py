"""A task's prompts with responses to align on: the model's own, or for blanks the true text."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dlm_jax.checkpoints import arrays
from dlm_jax.checkpoints.model import Model
from dlm_jax.training.denoiser.objective import Corpus, Sequences
from dlm_jax.training.prompts import PromptSet, TrainingPrompt, in_shards, picked, stacked
from dlm_jax.training.trainer import Progress

_SHARD_PROMPTS = 128


def corpus_of(
    prompt_set: PromptSet, load: Callable[[], Model], folder: Path, progress: Progress
) -> Corpus:
    """The model is loaded only if responses are still to be written. They are kept in shards."""
    model, width = functools.cache(load), prompt_set.layout.length
    described, batch_size = prompt_set.described, prompt_set.config.batch_size

    def true_text(prompt: TrainingPrompt) -> tuple[np.ndarray, np.ndarray]:
        tokens = np.array(prompt.tokens)
        blanks = tokens == described.config.mask_id
        text = described.tokenizer.escape(prompt.example.fields["solution"])
        tokens[blanks] = described.tokenizer.encode(text, add_special_tokens=False)
        return tokens, blanks

    def finished(prompts: Sequence[TrainingPrompt], name: str) -> arrays.Arrays:
        if prompts[0].protocol.infill and not prompts[0].protocol.length:
            return _packed(list(map(true_text, prompts)), width)
        requests = [prompt_set.request(of)._replace(shows_whole_blocks=True) for of in prompts]
        results = prompt_set.decode(model(), [(of, prompt_set.reference) for of in requests])
        rows = [(np.array(of.tokens, np.int32), np.array(of.commit_step) >= 0) for of in results]
        return _packed(rows, width)

    def collect(part: str, prompts: Sequence[TrainingPrompt]) -> Sequences:
        paths = in_shards(prompts, _SHARD_PROMPTS, folder, part, finished, progress)
        return stacked([Sequences(**arrays.read(path)) for path in paths])

    def draw(step: int, rng: np.random.Generator) -> Sequences:
        return picked(rows, rng.integers(len(rows.tokens), size=batch_size))

    rows = collect("train", prompt_set.training)
    return Corpus(draw, collect("validation", prompt_set.held_out))


def _packed(rows: Sequence[tuple[Any, Any]], width: int) -> arrays.Arrays:
    parts = zip(*((tokens, own, np.ones_like(own)) for tokens, own in rows), strict=True)
    padded = (np.stack([np.pad(row, (0, width - len(row))) for row in part]) for part in parts)
    return Sequences(*padded)._asdict()
