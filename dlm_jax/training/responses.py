"""A task's prompts with responses to train on: the model's own, or for blanks the true text."""

import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dlm_jax.checkpoints import arrays
from dlm_jax.checkpoints.model import Model
from dlm_jax.errors import UserError
from dlm_jax.inference.results import Generation
from dlm_jax.inference.sampler import Sampler
from dlm_jax.training.denoiser.objective import Corpus, Sequences
from dlm_jax.training.prompts import PromptSet, TrainingPrompt, in_shards, picked, stacked
from dlm_jax.training.trainer import Progress

_SHARD_PROMPTS = 128


def corpus_of(
    prompt_set: PromptSet,
    sampler: Sampler,
    load: Callable[[], Model],
    folder: Path,
    progress: Progress,
    graded_in: Path | None = None,
) -> Corpus:
    """The model is loaded only if responses are still to be written. They are kept in shards.

    Given a training's folder as `graded_in`, only the right responses are used.
    """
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
            return _packed(list(map(true_text, prompts)), width)._asdict()
        requests = [prompt_set.request(of)._replace(shows_whole_blocks=True) for of in prompts]
        return sequences_of(
            prompt_set.decode(model(), [(of, sampler) for of in requests]), width
        )._asdict()

    def collect(part: str, prompts: Sequence[TrainingPrompt]) -> Sequences:
        paths = in_shards(prompts, _SHARD_PROMPTS, folder, part, finished, progress)
        rows = stacked([Sequences(**arrays.read(path)) for path in paths])
        if graded_in is None:
            return rows
        results = [
            _as_result(prompt_set, prompt, picked(rows, np.array(at)))
            for at, prompt in enumerate(prompts)
        ]
        is_right = prompt_set.scores(prompts, results, graded_in) == 1
        if part == "train" and not is_right.any():
            raise UserError(
                f"None of the model's {len(prompts)} responses is graded right, so there is "
                "nothing to learn from. Check the grader, or add --config.distill.only_right=False."
            )
        progress(f"{part} responses", len(prompts), len(prompts), f"({is_right.sum()} are right)")
        return picked(rows, is_right) if is_right.any() else rows

    def draw(step: int, rng: np.random.Generator) -> Sequences:
        return picked(rows, rng.integers(len(rows.tokens), size=batch_size))

    rows = collect("train", prompt_set.training)
    return Corpus(draw, collect("validation", prompt_set.held_out))


def sequences_of(results: Sequence[Generation], width: int) -> Sequences:
    """Here `masked` marks the positions that were generated."""
    rows = [(np.array(of.tokens, np.int32), np.array(of.commit_step) >= 0) for of in results]
    return _packed(rows, width)


def _as_result(prompt_set: PromptSet, prompt: TrainingPrompt, row: Sequences) -> Generation:
    """Rebuild as much of a stored decode as grading reads."""
    tokens, given = row.tokens[row.live].tolist(), len(prompt.tokens)
    answer = list(
        itertools.takewhile(lambda of: of not in prompt_set.model.end_ids, tokens[given:])
    )
    text = prompt_set.described.tokenizer.decode(answer if tokens[given:] else tokens)
    reason = "stop" if given + len(answer) < len(tokens) else "length"
    steps = np.where(row.masked[row.live], 0, -1).tolist()
    return Generation(prompt.example.id, 0, text, tokens, steps, 0, given, len(answer), reason)


def _packed(rows: Sequence[tuple[Any, Any]], width: int) -> Sequences:
    parts = zip(*((tokens, own, np.ones_like(own)) for tokens, own in rows), strict=True)
    padded = (np.stack([np.pad(row, (0, width - len(row))) for row in part]) for part in parts)
    return Sequences(*padded)
