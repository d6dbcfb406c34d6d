"""The unmasking, drawn in a terminal as it happens."""

import itertools

import numpy as np
from rich.console import Group
from rich.live import Live
from rich.text import Text

from dlm_jax.checkpoints.tokenizer import Tokenizer
from dlm_jax.errors import printable
from dlm_jax.inference.engine import Engine, Results
from dlm_jax.inference.results import MASK_SIGN, Generation

_STYLES = {"masked": "dim", "given": "", "earlier": "cyan", "latest": "bold black on green"}


def draw(tokenizer: Tokenizer, result: Generation) -> Group:
    """Draw the response so far and, if the prompt has blanks, the prompt too."""
    steps = np.array(result.commit_step)
    conditions = [np.isin(np.arange(len(steps)), result.masked), steps < 0, steps < result.nfe - 1]
    kinds = np.select(conditions, ["masked", "given", "earlier"], "latest")
    first = 0 if (kinds[: result.prompt_length] != "given").any() else result.prompt_length
    text = Text(overflow="fold")
    for kind, run in itertools.groupby(range(first, len(kinds)), kinds.__getitem__):
        tokens = [result.tokens[at] for at in run]
        piece = MASK_SIGN * len(tokens) if kind == "masked" else tokenizer.decode(tokens)
        piece = piece.strip("\ufffd")  # The rest of such a character is in another run.
        text.append(printable(piece), _STYLES[kind])
    return Group(text, Text(f"call {result.nfe}, {len(result.masked)} masks left", "dim"))


def watch(engine: Engine, tokenizer: Tokenizer) -> Results:
    """Draw an engine's only request after every call, and return it once it is finished."""
    with Live(transient=True, refresh_per_second=20) as live:
        while not (finished := engine.step(max_calls=1)):
            live.update(draw(tokenizer, engine.under_way()[0][1]))
    return finished
