"""The unmasking, drawn in a terminal as it happens."""

import contextlib
import itertools
from collections.abc import Callable, Iterator

from rich.console import Group
from rich.live import Live
from rich.text import Text

from dlm_jax.checkpoints.model import Model
from dlm_jax.cli.console import printable
from dlm_jax.decoding.generation import Generation

_MASK = "\N{LIGHT SHADE}"
_STYLES = {"masked": "dim", "given": "", "earlier": "cyan", "latest": "bold black on green"}


def draw(model: Model, state: Generation) -> Group:
    """The response so far or, where the prompt has blanks, the prompt too."""

    def kind(index: int) -> str:
        step = state.commit_step[index]
        if step >= 0:
            return "latest" if step == state.nfe - 1 else "earlier"
        is_open = index >= state.prompt_length or state.tokens[index] == model.config.mask_id
        return "masked" if is_open else "given"

    kinds = [kind(index) for index in range(len(state.tokens))]
    start = state.prompt_length if set(kinds[: state.prompt_length]) <= {"given"} else 0
    text = Text(overflow="fold")
    for name, run in itertools.groupby(range(start, len(kinds)), kinds.__getitem__):
        tokens = [state.tokens[index] for index in run]
        piece = _MASK * len(tokens) if name == "masked" else model.tokenizer.decode(tokens)
        text.append(printable(piece), _STYLES[name])
    return Group(text, Text(f"call {state.nfe}, {kinds.count('masked')} masks left", "dim"))


@contextlib.contextmanager
def watching(model: Model) -> Iterator[Callable[[int, Generation], None]]:
    with Live(Text("compiling...", "dim"), transient=True, refresh_per_second=20) as live:
        yield lambda number, state: live.update(draw(model, state))
