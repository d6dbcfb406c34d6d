"""How one decode went, position by position, as plain data for plots and replays."""

import dataclasses
from typing import NamedTuple

import numpy as np

from dlm_jax.checkpoints.model import Model
from dlm_jax.checkpoints.tokenizer import Tokenizer
from dlm_jax.inference.engine import Engine
from dlm_jax.inference.generation import in_order
from dlm_jax.inference.request import Request
from dlm_jax.inference.results import Generation
from dlm_jax.inference.sampler import Sampler
from dlm_jax.methods.flow.method import FlowInput, StepSize, StepSizeRule
from dlm_jax.storage import Json

_LONGEST_CHARACTER = 4  # A character has at most this many bytes, and so tokens.


def history_of(result: Generation, tokenizer: Tokenizer) -> Json:
    """The history of the response and, if the prompt had blanks, of the prompt too."""
    first = _first_shown(result.commit_step, result.prompt_length)
    return {
        "id": result.id,
        "nfe": result.nfe,
        "prompt": tokenizer.decode(result.tokens[:first]),
        "pieces": _pieces(result.tokens[first:], tokenizer),
        "commit_step": result.commit_step[first:],
        "added_step": (result.added_step or [-1] * len(result.tokens))[first:],
        "confidence": [round(value, 3) for value in result.confidence[first:]],
    }


class _NotingProgress(NamedTuple):
    pace: StepSizeRule

    def __call__(self, given: FlowInput) -> StepSize:
        size, before = self.pace(given).size, given.motion.progress
        return StepSize(
            size, (given.seen.masked, given.seen.position, before + size * (1 - before))
        )


def progress_of(model: Model, request: Request, sampler: Sampler, seed: int) -> list[list[float]]:
    """Decode one request under a flow, and give each position's progress after each call."""
    assert sampler.flow is not None
    flow = dataclasses.replace(sampler.flow, pace=_NotingProgress(sampler.flow.pace))
    engine = Engine(model, expects_more=False)
    engine.add(request, dataclasses.replace(sampler, flow=flow), seed)
    (result,) = in_order(engine)
    progress = np.zeros((result.nfe, len(result.tokens)))
    if result.notes is not None:
        is_moving, positions, values = result.notes
        calls, columns = np.nonzero(is_moving & (positions < len(result.tokens)))
        progress[calls, positions[calls, columns]] = values[calls, columns]
    progress[np.arange(result.nfe)[:, None] >= result.commit_step] = 1
    shown: list[list[float]] = (
        progress[:, _first_shown(result.commit_step, len(request.prompt)) :].round(3).tolist()
    )
    return shown


def _first_shown(commit_step: list[int], prompt_length: int) -> int:
    return 0 if max(commit_step[:prompt_length], default=-1) >= 0 else prompt_length


def _pieces(tokens: list[int], tokenizer: Tokenizer) -> list[str]:
    """A character that takes several tokens goes to the last of them."""
    pieces, pending = [], []
    for token in tokens:
        pending.append(token)
        text = tokenizer.decode(pending, keep_special=True)
        is_partial = text.endswith("\ufffd") and len(pending) < _LONGEST_CHARACTER
        pieces.append("" if is_partial else text)
        pending = pending if is_partial else []
    return pieces
