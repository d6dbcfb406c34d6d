"""The training loop. An objective supplies the loss and the batches; this does the rest."""

import contextlib
import dataclasses
import json
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
from jax.sharding import Mesh
from jaxtyping import Array, Float, PyTree

from dlm_jax import sharding, storage
from dlm_jax.errors import UserError, require_integer
from dlm_jax.storage import Json


class Objective(NamedTuple):
    loss: Callable[[PyTree, PyTree], Float[Array, ""]]
    """(parameters, batch) to the mean loss over the batch's rows."""
    batch: Callable[[int], PyTree]
    """The batch of a step, from the step number alone, so that resuming needs no data state."""
    validation: PyTree
    """One batch of held-out rows."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    steps: int
    batch_size: int
    microbatch_size: int = 0
    """Rows per device in one pass, with gradients accumulated. 0 for the whole batch."""
    log_every: int = 100
    save_every: int = 1000

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            require_integer(name, value, least=0 if name == "microbatch_size" else 1)

    def rows_per_pass(self, mesh: Mesh) -> int:
        shards: int = mesh.shape["data"]
        rows = min(self.microbatch_size * shards, self.batch_size) or self.batch_size
        if self.batch_size % rows or rows % shards:
            multiple = shards * (self.microbatch_size or 1)
            raise UserError(
                f"batch_size {self.batch_size} does not split evenly over {shards} device(s) with "
                f"microbatch_size {self.microbatch_size}. Use a multiple of {multiple}."
            )
        return rows


class State(NamedTuple):
    parameters: PyTree
    optimizer: optax.OptState


def fit(
    objective: Objective,
    parameters: PyTree,
    optimizer: optax.GradientTransformation,
    plan: Plan,
    mesh: Mesh,
    folder: Path,
    on_step: Callable[[int, Json], None] = lambda step, metrics: None,
) -> PyTree:
    """Train from the folder's latest checkpoint, if any, and return the final parameters.

    SIGINT or SIGTERM saves the step in progress and raises KeyboardInterrupt.
    """
    state = _initial_state(parameters, optimizer, mesh)
    update = _compile_update(objective, optimizer, plan.rows_per_pass(mesh), state, mesh)
    validation_loss = jax.jit(objective.loss)
    validation = jax.device_put(objective.validation, sharding.replicated(mesh))
    options = ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)

    with (
        ocp.CheckpointManager((folder / "checkpoints").resolve(), options=options) as manager,
        _deferred_stop() as stop,
    ):
        if start := manager.latest_step() or 0:
            state = manager.restore(start, args=ocp.args.StandardRestore(state))
        log = _metrics_up_to(folder / "metrics.jsonl", start)
        losses, clock = [], time.monotonic()
        for step in range(start + 1, plan.steps + 1):
            state, loss = update(state, objective.batch(step))
            losses.append(loss)
            jax.block_until_ready(losses[-2:-1])  # Stay one step ahead of the device, no more.
            stopping, last = stop.is_set(), step == plan.steps
            saving = stopping or last or step % plan.save_every == 0
            if saving or step % plan.log_every == 0:
                metrics = {"step": step, "loss": float(np.mean(jax.device_get(losses)))}
                if not math.isfinite(metrics["loss"]):
                    raise UserError(f"The loss diverged by step {step}. Lower the learning rate.")
                metrics["steps_per_second"] = len(losses) / (time.monotonic() - clock)
                metrics["validation_loss"] = float(validation_loss(state.parameters, validation))
                log.append(metrics)
                lines = "".join(json.dumps(entry) + "\n" for entry in log)
                storage.write_text(folder / "metrics.jsonl", lines)
                losses, clock = [], time.monotonic()
            if saving:
                manager.save(step, args=ocp.args.StandardSave(state))
                manager.wait_until_finished()  # The next update reuses these buffers.
            on_step(step, log[-1] if log else {})
            if stopping and not last:
                raise KeyboardInterrupt
    return state.parameters


def _initial_state(
    parameters: PyTree, optimizer: optax.GradientTransformation, mesh: Mesh
) -> State:
    """Moments take their parameters' sharding; counters, made on one device, are replicated."""

    def place(leaf: Array) -> Array:
        on_mesh = isinstance(leaf.sharding, jax.NamedSharding)
        return leaf if on_mesh else jax.device_put(leaf, sharding.replicated(mesh))

    return State(parameters, jax.tree.map(place, optimizer.init(parameters)))


def _compile_update(
    objective: Objective,
    optimizer: optax.GradientTransformation,
    rows_per_pass: int,
    like: State,
    mesh: Mesh,
) -> Callable[[State, PyTree], tuple[State, Float[Array, ""]]]:
    def update(state: State, passes: PyTree) -> tuple[State, Float[Array, ""]]:
        def accumulate(total: PyTree, rows: PyTree) -> tuple[PyTree, Float[Array, ""]]:
            loss, gradient = jax.value_and_grad(objective.loss)(state.parameters, rows)
            return jax.tree.map(jnp.add, total, gradient), loss

        total, losses = jax.lax.scan(accumulate, optax.tree.zeros_like(state.parameters), passes)
        gradient = optax.tree.scale(1 / len(losses), total)
        change, optimizer_state = optimizer.update(gradient, state.optimizer, state.parameters)
        return State(optax.apply_updates(state.parameters, change), optimizer_state), losses.mean()

    placements = jax.tree.map(lambda leaf: leaf.sharding, like)
    compiled = jax.jit(update, donate_argnums=0, out_shardings=(placements, None))
    by_pass = sharding.partition(mesh, (None, "batch"), (1, rows_per_pass))

    def split_and_update(state: State, batch: PyTree) -> tuple[State, Float[Array, ""]]:
        passes = jax.tree.map(lambda rows: rows.reshape(-1, rows_per_pass, *rows.shape[1:]), batch)
        result: tuple[State, Array] = compiled(state, jax.device_put(passes, by_pass))
        return result

    return split_and_update


def _metrics_up_to(path: Path, step: int) -> list[Json]:
    """The log without the steps that came after the checkpoint, which will be run again."""
    lines = storage.read_text(path).splitlines() if path.exists() else []
    return [entry for entry in map(json.loads, lines) if entry["step"] <= step]


@contextlib.contextmanager
def _deferred_stop() -> Iterator[threading.Event]:
    stop = threading.Event()
    previous: dict[signal.Signals, Any] = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            previous[number] = signal.signal(number, lambda *_: stop.set())
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
