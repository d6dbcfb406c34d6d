"""What a program does, read off the program: its products, and its traffic between chips."""

import math
import re
from typing import Any, NamedTuple

from jax.extend import core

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


def product_flops(jaxpr: Any) -> int:
    """Of every matrix product, over all chips. XLA's own count takes a scan's body only once."""
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            left = equation.invars[0].aval.shape
            total += 2 * equation.outvars[0].aval.size * math.prod(left[axis] for axis in summed)
        inner = [product_flops(each) for each in core.jaxprs_in_params(equation.params)]
        repeats = equation.params["length"] if equation.primitive.name == "scan" else 1
        total += repeats * max(inner, default=0)  # Of a conditional, the dearest branch.
    return total
