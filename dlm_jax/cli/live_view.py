"""The unmasking, drawn in a terminal as it happens."""

import itertools

import numpy as np
from rich.console import Group
from rich.live import Live
from rich.text import Text

from dlm_jax.checkpoints.tokenizer import Tokenizer
from dlm_jax.decoding.canvas import Canvas
from dlm_jax.decoding.engine import Engine
from dlm_jax.errors import printable
from dlm_jax.inference.generation import MASK_SIGN

_STYLES = {"masked": "dim", "given": "", "earlier": "cyan", "latest": "bold black on green"}


def draw(tokenizer: Tokenizer, row: Canvas) -> Group:
    """Draw the response so far and, if the prompt has blanks, the prompt too."""
    conditions = [row.masked, row.commit_step < 0, row.commit_step < row.nfe - 1]
    kinds = np.select(conditions, ["masked", "given", "earlier"], "latest")
    has_blanks = (kinds[: row.response_start] != "given").any()
    shown = np.flatnonzero(row.live & (has_blanks | (np.arange(len(kinds)) >= row.response_start)))
    text = Text(overflow="fold")
    for kind, run in itertools.groupby(shown, kinds.__getitem__):
        tokens = row.tokens[np.array(list(run))].tolist()
        piece = MASK_SIGN * len(tokens) if kind == "masked" else tokenizer.decode(tokens)
        piece = piece.strip("\ufffd")  # The rest of such a character is in another run.
        text.append(printable(piece), _STYLES[kind])
    return Group(text, Text(f"call {row.nfe}, {row.masked.sum()} masks left", "dim"))


def watch(engine: Engine, tokenizer: Tokenizer) -> list[Canvas]:
    """Draw an engine's only row after every call, and return it once it is finished."""
    with Live(Text("compiling...", "dim"), transient=True, refresh_per_second=20) as live:
        while not (finished := engine.step(max_calls=1)):
            live.update(draw(tokenizer, engine.running[0]))
    return finished
