"""`dlm plan` and `dlm verify`. Each exits with 1 if its answer is no."""

import argparse
import math

import jax

from dlm_jax import storage
from dlm_jax.errors import UserError, printable
from dlm_jax.preflight import plan as planning
from dlm_jax.preflight import verify as verifying
from dlm_jax.preflight.topology import Topology
from dlm_jax.progress import progress_display
from dlm_jax.runs import config_files


def plan(arguments: argparse.Namespace) -> int:
    jax.config.update("jax_platforms", "cpu")  # Chips that are attached may be in use.
    topology = Topology.parse(arguments.topology)
    config = config_files.load(config_files.find(arguments.config), arguments.overrides)
    maker, extra = ("TPU", "tpu") if topology.is_tpu else ("GPU", "cuda")
    if arguments.programs and (arguments.estimate or not topology.has_compiler):
        fix = "Leave out --estimate" if arguments.estimate else f"Install the {extra} extra"
        raise UserError(f"--programs needs the {maker} compiler. {fix}.")
    programs = storage.as_path(arguments.programs) if arguments.programs else None
    verdict = planning.plan(
        config, topology, arguments.prompt_length, not arguments.estimate, programs
    )
    source = f"from the {maker} compiler" if verdict.is_compiled else "an estimate"
    if not topology.has_compiler:
        source += f"; install the {extra} extra for the compiler's own figure"
    if not topology.is_tpu:
        source += f"; JAX takes {topology.share_of_memory:.0%}: see XLA_CLIENT_MEM_FRACTION"
    work, shards, fits = verdict.heaviest, verdict.mesh[0], verdict.memory <= topology.memory
    used = f"{verdict.memory / 1e9:.2f} GB of" if math.isfinite(verdict.memory) else "more than its"

    print(f"{topology}: {topology.chips} chips, mesh {verdict.mesh}. {work.remark}")
    print(f"Memory per chip: {used} {topology.memory / 1e9:.1f} GB ({source}).")
    print(
        f"{work.key} {work.value_for(verdict.rows, shards)} {'fits' if fits else 'does not fit'}."
    )
    if verdict.most_rows:
        limit = " or more" if verdict.most_rows == planning.MOST_ROWS else ""
        print(f"Largest {work.key} that fits: {work.value_for(verdict.most_rows, shards)}{limit}.")
    else:
        print("No batch fits on this mesh.")
    if fits:
        print(_duration(verdict.seconds))
    if advice := verdict.advice:
        flags = {"mesh": ",".join(map(str, advice.mesh))} | advice.overrides
        words = " ".join(f"--config.{key}={value}" for key, value in flags.items())
        print(f"{'This should be faster' if fits else 'This fits'}: {words}")
        print(_duration(advice.seconds))
    elif not fits:
        print("No mesh has room to spare. Use bfloat16, int8 weights, or more or larger chips.")
    return 0 if fits else 1


def _duration(seconds: float) -> str:
    amount, unit = (seconds / 3600, "hours") if seconds >= 1200 else (seconds / 60, "minutes")
    least, most = (f"{of:.{int(of < 10)}f}" for of in (amount, 3 * amount))
    span = f"{least} to {most} {unit}" if seconds >= 20 else "under a minute"
    return f"Time: {span} (an estimate, from the chips' peak rates to a third of them)."


def verify(arguments: argparse.Namespace) -> int:
    with progress_display() as progress:
        checks = verifying.verify(arguments.model, arguments.reference, arguments.mesh, progress)
    for check in checks:
        print(printable(f"{check.name}: {_outcome(check)}"))
    return int(any(check.first_failure for check in checks))


def _outcome(check: verifying.Check) -> str:
    if check.skipped_because:
        return f"not run, because {check.skipped_because}"
    stage = check.first_failure
    outcome = f"FAILED, first at {stage}" if stage else "ok"
    if not check.tolerance:
        return outcome
    error = check.errors[stage] if stage else max(check.errors.values())
    return f"{outcome} (error {error:.1e}, tolerance {check.tolerance:.1e})"
