"""Whether a config fits a slice, the mesh and batch that suit it best, and how long it takes."""

import bisect
import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
from jax.sharding import Mesh

from dlm_jax import sharding, storage
from dlm_jax.errors import notify
from dlm_jax.preflight import cards, durations
from dlm_jax.preflight.programs import Decoding, Program
from dlm_jax.preflight.topology import Topology
from dlm_jax.preflight.workloads import Workload, workloads_of
from dlm_jax.storage import Json

MOST_ROWS = 1024
"""For each data shard. Nothing is gained beyond it, so the search ends there."""
_CLOSE_ENOUGH = 1.1  # Each size tried is a compilation of about a minute.
_USABLE_SHARE = 0.9  # Advice leaves the rest of the memory for the estimate's error.
# A config that fits gets advice only if that is so many times as fast, and saves so many seconds.
_WORTH_CHANGING, _WORTH_SAVING = 1.2, 300

Memory = Callable[[int], float]
"""From the rows of a data shard to the bytes on a chip."""


class Advice(NamedTuple):
    mesh: tuple[int, int]
    rows: dict[str, int]
    """For each config key that sets a number of rows, those on each data shard."""
    overrides: dict[str, int]
    """The keys to change, with their values."""
    seconds: float


class Verdict(NamedTuple):
    heaviest: Workload
    """The figures of memory are for this one."""
    mesh: tuple[int, int]
    is_compiled: bool
    rows: int
    memory: float
    """Infinite if the compiler refused the program."""
    most_rows: int
    seconds: float
    """An estimate for the whole config, at the chips' peak rates."""
    advice: Advice | None


def plan(
    config: Json,
    topology: Topology,
    prompt_length: int | None = None,
    compile: bool = True,
    programs: Path | None = None,
) -> Verdict:
    """`programs` is a folder for the text of each program that is compiled."""
    mesh = sharding.mesh_sizes(config.get("mesh"), topology.chips, topology.has_several_hosts)
    works, is_compiled = workloads_of(config, prompt_length), compile and topology.has_compiler
    for work in works:
        work.program.config.check_mesh(*mesh)

    def memory_of(work: Workload, mesh: tuple[int, int], rows: int) -> float:
        if not is_compiled:
            return work.program.estimate(*mesh, rows)
        notify(f"Compiling for the mesh {mesh}, with {rows} rows on each data shard.")
        devices = sharding.make_mesh(mesh, topology.devices())
        compiled = compile_if_it_fits(work.program, devices, rows)
        if compiled is None:
            return math.inf
        if programs:
            kind = type(work.program).__name__.lower()
            name = f"{kind}-{works.index(work)}-mesh-{mesh[0]}x{mesh[1]}-rows-{rows}.txt"
            storage.write_text(programs / name, compiled.as_text() or "")
        others = work.program.bytes_of_others(*mesh) if isinstance(work.program, Decoding) else 0
        return peak_memory(compiled) + others

    own = {work.key: work.rows(mesh[0]) for work in works}
    heaviest, seconds = _heaviest(works, mesh, own), _seconds(works, topology, mesh, own)
    memory, rows = functools.cache(functools.partial(memory_of, heaviest, mesh)), own[heaviest.key]
    estimate = functools.partial(heaviest.program.estimate, *mesh)
    most = most_rows(memory, estimate, topology.memory, rows, _CLOSE_ENOUGH if is_compiled else 1)

    def is_better(advice: Advice) -> bool:
        needed = max(_WORTH_CHANGING * advice.seconds, advice.seconds + _WORTH_SAVING)
        if memory(rows) <= topology.memory and seconds < needed:
            return False
        work = _heaviest(works, advice.mesh, advice.rows)
        return memory_of(work, advice.mesh, advice.rows[work.key]) <= topology.memory

    options = filter(None, (_on_mesh(works, topology, of) for of in topology.meshes()))
    best = next(filter(is_better, sorted(options, key=lambda advice: advice.seconds)), None)
    return Verdict(heaviest, mesh, is_compiled, rows, memory(rows), most, seconds, best)


def _on_mesh(works: list[Workload], topology: Topology, mesh: tuple[int, int]) -> Advice | None:
    """Keep each batch as the config has it, or lower it until the estimate says that it fits."""
    rows, (data, width) = dict[str, int](), mesh
    for work in works:
        if not work.program.config.splits(width):
            return None
        sizes = range(1, rows.get(work.key, work.rows(data)) + 1)
        estimate = functools.partial(work.program.estimate, *mesh)
        rows[work.key] = bisect.bisect_right(sizes, _USABLE_SHARE * topology.memory, key=estimate)
        if not rows[work.key]:
            return None
    lowered = (work for work in works if rows[work.key] < work.rows(data))
    overrides = {work.key: work.value_for(rows[work.key], data) for work in lowered}
    return Advice(mesh, rows, overrides, _seconds(works, topology, mesh, rows))


def _heaviest(works: list[Workload], mesh: tuple[int, int], rows: dict[str, int]) -> Workload:
    return max(works, key=lambda work: work.program.estimate(*mesh, rows[work.key]))


def _seconds(
    works: list[Workload], topology: Topology, mesh: tuple[int, int], rows: dict[str, int]
) -> float:
    return sum(durations.seconds(work, topology.rates, mesh, rows[work.key]) for work in works)


def compile_if_it_fits(program: Program, mesh: Mesh, rows: int) -> jax.stages.Compiled | None:
    options = cards.COMPILER_OPTIONS if mesh.devices.flat[0].platform == "gpu" else None
    try:
        compiled: jax.stages.Compiled = program.trace(mesh, rows).lower().compile(options)
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return None
    return compiled


def peak_memory(compiled: jax.stages.Compiled) -> float:
    analysis = compiled.memory_analysis()
    assert analysis is not None
    return float(analysis.peak_memory_in_bytes)


def most_rows(memory: Memory, estimate: Memory, capacity: float, first: int, slack: float) -> int:
    """A number of rows that `memory` says fits, within a factor `slack` of the most that do.

    `memory` is slow, so the quick `estimate`, corrected by the last answer, says where to look.
    """
    fits, fails, rows = 0, MOST_ROWS + 1, min(first, MOST_ROWS)
    while True:
        if (used := memory(rows)) <= capacity:
            fits, room = rows, capacity - used + estimate(rows)
            guess = bisect.bisect_right(range(1, MOST_ROWS + 1), room, key=estimate)
        else:
            fails, guess = rows, int(rows / slack) if fits else rows // 2
        next_worth_trying = max(fits + 1, math.ceil(fits * slack))
        if next_worth_trying >= fails:
            return fits
        rows = max(guess if guess < fails else (fits + fails) // 2, next_worth_trying)
