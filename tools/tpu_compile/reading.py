"""The traffic between chips, read off a compiled program."""

import math
import re
from typing import NamedTuple

_COLLECTIVE = re.compile(
    r" = (?P<type>.*?) (?P<kind>all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)"
    r"(?P<start>-start)?\((?P<rest>.*)"
)


class Collective(NamedTuple):
    kind: str
    size: int
    """Bytes of its result on one chip."""
    call: str
    """ "refresh" or "step"; empty outside a network call."""
    repeats: int
    """In one such call."""


def collectives(compiled_text: str) -> list[Collective]:
    found = []
    for match in _COLLECTIVE.finditer(compiled_text):
        sizes = [
            math.prod(map(int, filter(None, shape.split(",")))) * int(bits or 8) // 8
            for bits, shape in re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", match["type"])
        ]
        # An asynchronous one lists its operand too.
        size = max(sizes) if match["start"] and match["kind"] != "all-reduce" else sum(sizes)
        call = re.search(r'op_name="[^"]*/(refresh|step)/', match["rest"])
        layers = re.search(r'op_name="[^"]*\b(\d+)_layers\b[^"]*/while/body/', match["rest"])
        repeats = int(layers[1]) if layers else 1
        found.append(Collective(match["kind"], size, call[1] if call else "", repeats))
    return found
