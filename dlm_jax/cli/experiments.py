"""`dlm run` and `dlm train`, and their rehearsals."""

import argparse
from pathlib import Path

from dlm_jax import hosts, storage
from dlm_jax.api import experiments
from dlm_jax.cli import report
from dlm_jax.errors import UserError, notify, printable
from dlm_jax.preflight import rehearsal
from dlm_jax.progress import progress_display
from dlm_jax.reports import files, learning_curves
from dlm_jax.reports.results import read_runs
from dlm_jax.runs import config_files
from dlm_jax.storage import Json


def carry_out(arguments: argparse.Namespace) -> int:
    path = hosts.together(lambda: config_files.find(arguments.config))
    config = hosts.together(lambda: config_files.load(path, arguments.overrides))
    out = storage.as_path(arguments.out) if arguments.out else path if path.is_dir() else None
    config_files.require_command(config, arguments.command)
    if arguments.rehearse:
        return _rehearse(config, path.stem, out)
    result = experiments.carry_out(config, path.stem, out)
    if arguments.command == "run":
        hosts.from_leader(lambda: report.write_and_print([result], result))
    else:
        notify(f"The trained {result.name} is in {result}, and {learning_curves.FILE} beside it.")
    return 0


def _rehearse(config: Json, name: str, out: Path | None) -> int:
    """It writes beside the real job's folder, and exits with 1 if that job could not start here."""
    real = storage.absolute(out or Path("runs", name))
    if storage.in_bucket(real) and str(real).count("/") < 3:
        raise UserError(f"A rehearsal is saved beside --out. Give a folder in {real}.")
    with progress_display() as progress:
        small = rehearsal.prepare(config, storage.as_path(f"{real}-rehearsal"), progress)
    print(printable("\n  ".join(["Read and checked:", *small.read])), flush=True)
    result = experiments.carry_out(small.config, name, small.out)
    if "train" not in config:
        files.write(read_runs([result]), [result], result)
    rehearsal.list_files(small.out.parent)
    print(printable(f"Every stage ran, in miniature and with random weights. See {small.out}."))
    for refusal in small.refusals:
        print(printable(f"NOT REHEARSED: a model of bytes stood in for this one. {refusal}"))
    return int(bool(small.refusals))
