"""Reading a compiled program."""

import re

_NOT_COPIES = ("parameter", "get-tuple-element", "bitcast")


def arrays_made(text):
    """(instruction, shape) of each array that is written to memory, rather than fused away."""
    made, is_fused = [], False
    for line in text.splitlines():
        if line.endswith("{") and line.startswith(("%", "ENTRY")):
            is_fused = "fused_computation" in line or "wrapped_" in line.split()[0]
        found = re.match(r"\s*(?:ROOT )?%(\S+) = \w+\[([\d,]+)\]\S* ([\w-]+)\(", line)
        if found and not is_fused and found[3] not in _NOT_COPIES:
            made.append((found[1], tuple(map(int, found[2].split(",")))))
    return made
