"""The training loop. An objective supplies the loss and the batches; this does the rest."""

import functools
import json
import logging
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
from jax.sharding import Mesh
from jaxtyping import PyTree

from dlm_jax import hosts, storage
from dlm_jax.checkpoints.orbax_store import saving
from dlm_jax.errors import logging_disabled, notify
from dlm_jax.storage import Json
from dlm_jax.training import tensorboard, update
from dlm_jax.training.config import TrainingConfig
from dlm_jax.training.optimizer import make_optimizer
from dlm_jax.training.update import Losses, State

_METRICS = "metrics.jsonl"
Progress = Callable[[str, int, int, str], None]
"""Called with a stage's name, how much of it is done, its total, and a remark."""


class Objective(NamedTuple):
    losses: Losses
    batch: Callable[[int, PyTree], PyTree]
    """Gives a batch for the step's number and the parameters alone, so that resuming needs no data
    state. If the batch is None, nothing is learned at that step. A list has one for each update."""
    validation: PyTree
    """One batch of held-out rows, or None."""
    updates: int = 1
    """The optimiser steps on each batch."""
    report: Callable[[int, PyTree], Json] = lambda step, parameters: {}
    """Further metrics for the log."""
    frozen: tuple[PyTree, ...] = ()
    """The first arguments of `losses`, which are too large to be compiled in."""


def fit(
    objective: Objective,
    parameters: PyTree,
    plan: TrainingConfig,
    mesh: Mesh,
    folder: Path,
    progress: Progress,
    optimizer: optax.GradientTransformation | None = None,
    on_log: Callable[[list[Json], PyTree], None] = lambda log, parameters: None,
) -> PyTree:
    """Train from the folder's latest checkpoint, if any, and return the final parameters.

    `parameters` is used up. SIGINT or SIGTERM, on any host, saves a checkpoint and raises
    KeyboardInterrupt.
    """
    optimizer = optimizer or make_optimizer(plan.optimizer, plan.steps * objective.updates)
    like = update.state_shapes(parameters, optimizer, mesh)
    take_step = update.compile_update(objective.losses, optimizer, like)

    @jax.jit
    def validation_loss(parameters: PyTree, passes: update.Passes, *frozen: PyTree) -> jax.Array:
        return update.mean_loss(functools.partial(objective.losses, *frozen), parameters, passes)

    validation = objective.validation and update.into_passes(objective.validation, plan, mesh)
    checkpoints = storage.absolute(folder / "checkpoints")
    options = ocp.CheckpointManagerOptions(
        max_to_keep=2, cleanup_tmp_directories=True, enable_async_checkpointing=False
    )

    with logging_disabled(logging.ERROR):  # A damaged checkpoint is reported below.
        manager = ocp.CheckpointManager(checkpoints, options=options)
    with manager, hosts.deferred_stop() as stop:
        start, restored = _last_whole_checkpoint(manager, like, checkpoints)
        if restored is not None:
            jax.tree.map(lambda unused: unused.delete(), parameters)
            state = restored
        else:
            initialise = jax.jit(optimizer.init, out_shardings=update.shardings_of(like.optimizer))
            state = State(parameters, initialise(parameters))
        # The steps after the checkpoint are run again, and so are logged again.
        log = [of for of in hosts.from_leader(lambda: read_metrics(folder)) if of["step"] <= start]
        losses: list[jax.Array] = []
        clock, logged = time.monotonic(), start
        for step in range(start + 1, plan.steps + 1):
            # The batch is made while the step before runs, and the host gets no further ahead.
            batch = objective.batch(step, state.parameters)
            if isinstance(batch, list):
                updates = [update.into_passes(one, plan, mesh) for one in batch]
            else:
                updates = (
                    [update.into_passes(batch, plan, mesh)] * objective.updates if batch else []
                )
            jax.block_until_ready(losses[-1:])
            stopping, last = stop(), step == plan.steps
            for passes in updates:
                state, loss = take_step(state, passes, *objective.frozen)
                losses.append(loss)
            must_save = stopping or last or step % plan.save_every == 0
            if must_save or step % plan.log_every == 0:
                metrics = {"step": step, "loss": float(np.mean(jax.device_get(losses) or 0))}
                if not math.isfinite(metrics["loss"]):
                    raise hosts.SharedError(
                        f"The loss diverged by step {step}. Lower the learning rate."
                    )
                metrics["steps_per_second"] = (step - logged) / (time.monotonic() - clock)
                if validation:
                    loss = validation_loss(state.parameters, validation, *objective.frozen)
                    metrics["validation_loss"] = float(loss)
                log.append(metrics | objective.report(step, state.parameters))
                on_log(log, state.parameters)
                hosts.from_leader(functools.partial(_write_log, folder, log))
                losses, clock, logged = [], time.monotonic(), step
            if must_save:
                with saving(checkpoints):
                    manager.save(step, args=ocp.args.StandardSave(state))
            progress("training", step, plan.steps, _remark(log[-1] if log else {}))
            if stopping:
                break
    return state.parameters


def _write_log(folder: Path, log: list[Json]) -> None:
    storage.write_text(folder / _METRICS, "".join(json.dumps(entry) + "\n" for entry in log))
    tensorboard.write(folder / "tensorboard", log[-1])


def _remark(latest: Json) -> str:
    shown = ("reward", "accuracy", "nfe") if "reward" in latest else ("loss", "validation_loss")
    return ", ".join(f"{name} {latest[name]:.4g}" for name in shown if name in latest)


def read_metrics(folder: Path) -> list[Json]:
    path, log = folder / _METRICS, []
    for number, line in enumerate(path.read_bytes().splitlines() if path.exists() else [], 1):
        try:
            log.append({"step": (entry := json.loads(line))["step"]} | entry)
        except (ValueError, KeyError, TypeError):
            notify(f"{path}, line {number} is damaged, and is left out.")
    return log


def _last_whole_checkpoint(
    manager: ocp.CheckpointManager, like: State, folder: Path
) -> tuple[int, State | None]:
    for step in sorted(manager.all_steps(), reverse=True):
        try:
            with logging_disabled(logging.ERROR):
                return step, manager.restore(step, args=ocp.args.StandardRestore(like))
        except Exception as error:  # Orbax's errors have no common base.
            # A bucket's objects are never cut short, so there the cause is something else.
            if storage.in_bucket(folder) or "RESOURCE_EXHAUSTED" in str(error):
                raise
            if hosts.is_leader():  # It is kept, in case the fault lies elsewhere.
                (folder / str(step)).rename(folder.with_name(f"damaged-{step}-{time.time_ns()}"))
            hosts.gather(None)
            manager.reload()
            earlier = max(manager.all_steps(), default=0)
            notify(f"The checkpoint {folder / str(step)} is damaged. Going on from step {earlier}.")
    return 0, None
