"""The kernels that a compiled GPU program launches, and the copies among them."""

import itertools
import math
import re
from typing import NamedTuple

_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) \(.*?\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"%(\S+) = (\(.*?\)|\S+) ([a-z-]+)\((.*)")
_NO_KERNEL = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier"}
_NO_KERNEL |= {"while", "conditional", "call"}
_IN_PLACE = re.compile(r" (scatter|dynamic-update-slice)\(")
_LARGE = 2**21  # Values. Smaller arrays are quick to copy, and share shapes with activations.

Shape = tuple[int, ...]


class Kernel(NamedTuple):
    name: str
    shapes: list[Shape]
    """Of its outputs, without their axes of size 1."""
    source: str
    """The JAX operation that it came from, with its scopes."""
    writes_in_place: bool
    is_attention: bool


def kernels(program: str) -> list[list[Kernel]]:
    """List the kernels of each loop body and branch, in the order of their launch."""
    bodies = {name: body for _, name, body in _COMPUTATION.findall(program)}
    fused = set(re.findall(r"(?:calls|to_apply)=%([\w.-]+)", program))

    def kernel(name: str, shapes: str, operation: str, rest: str) -> Kernel:
        called = re.search(r"calls=%([\w.-]+)", rest)
        source = re.search(r'op_name="([^"]*)"', rest)
        work = bodies[called[1]] if called else f" {operation}("
        in_place = bool(_IN_PLACE.search(work))
        return Kernel(name, _shapes(shapes), source[1] if source else "", in_place, "fmha" in rest)

    return [
        [kernel(*found) for found in _INSTRUCTION.findall(body) if _launches(found[2])]
        for name, body in bodies.items()
        if name not in fused
    ]


def arguments(program: str, named: str, least: int = _LARGE) -> set[Shape]:
    """The shapes, on one card, of the program's large arguments whose path matches `named`."""
    entry = next(body for is_entry, _, body in _COMPUTATION.findall(program) if is_entry)
    return {
        shape
        for _, shapes, operation, rest in _INSTRUCTION.findall(entry)
        if operation == "parameter" and re.search(f'op_name="[^"]*(?:{named})', rest)
        for shape in _shapes(shapes)
        if math.prod(shape) >= least
    }


def is_like(shape: Shape, original: Shape) -> bool:
    """Whether it could be the original, transposed, or some of its matrices gathered."""
    is_gathered = len(shape) == len(original) == 3 and shape[1:] == original[1:]
    is_gathered &= math.prod(shape) > 2 * _LARGE
    return is_gathered or sorted(shape) == sorted(original)


def is_joined(shape: Shape, original: Shape, rank: int) -> bool:
    """Whether it could be a matrix with low-rank factors joined to it."""
    pairs = zip(sorted(shape), sorted(original[-2:]), strict=False)
    return len(shape) == 2 and 0 < sum(abs(own - other) for own, other in pairs) <= 3 * rank


def kernels_per_layer(program: str) -> int:
    """The most kernels from one layer's attention to the next's, in a call for the whole batch."""
    counts = []
    for body in kernels(program):
        places = [at for at, of in enumerate(body) if of.is_attention and "/step/" in of.source]
        counts += [later - earlier for earlier, later in itertools.pairwise(places)]
    return max(counts, default=0)


def _launches(operation: str) -> bool:
    """An asynchronous kernel counts where it is done. Its start also lists its operands' shapes."""
    return operation not in _NO_KERNEL and not operation.endswith("-start")


def _shapes(text: str) -> list[Shape]:
    return [
        tuple(int(size) for size in sizes.split(",") if size not in ("", "1"))
        for sizes in re.findall(r"[a-z]\w*\[([\d,]*)\]", text)
    ]
