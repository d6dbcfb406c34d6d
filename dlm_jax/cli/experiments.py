"""`dlm run` and `dlm train`."""

import argparse
from collections.abc import Callable
from pathlib import Path

from dlm_jax import hosts, storage
from dlm_jax.cli import compilation_cache, console
from dlm_jax.cli.report import write_and_print
from dlm_jax.runs import config_files
from dlm_jax.runs.evaluate import evaluate
from dlm_jax.runs.train import train as train_in_folder


def run(arguments: argparse.Namespace) -> None:
    folder = _carry_out(evaluate, arguments)
    hosts.from_leader(lambda: write_and_print([folder], folder))


def train(arguments: argparse.Namespace) -> None:
    console.say(f"The trained model is in {_carry_out(train_in_folder, arguments)}")


def _carry_out(job: Callable[..., Path], arguments: argparse.Namespace) -> Path:
    path = hosts.together(lambda: config_files.find(arguments.config))
    config = hosts.together(lambda: config_files.load(path, arguments.overrides))
    out = storage.as_path(arguments.out) if arguments.out else None
    compilation_cache.enable()
    with console.progress() as progress:
        return job(config, path.stem, out, progress)
