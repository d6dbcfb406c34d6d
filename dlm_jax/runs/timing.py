"""Measures what a policy adds to the time of a step."""

import dataclasses
import statistics
from typing import Any

from dlm_jax.checkpoints.model import Model
from dlm_jax.inference.engine import Engine
from dlm_jax.inference.shapes import slots_for
from dlm_jax.methods.ordering.schedules import FixedCount
from dlm_jax.runs.stages import Stage
from dlm_jax.runs.sweep import SweepPoint

_CALLS, _REPEATS = 8, 15


def overhead(model: Model, stage: Stage, batch_size: int) -> float:
    """Measure by what share a policy slows a step, against a plain rule. Both commit one token."""
    slots = slots_for(model.network.mesh, batch_size or None, len(stage.requests))
    requests = [max(stage.requests, key=lambda request: len(request.prompt))] * slots
    calls = _CALLS + slots * (stage.sampler.cache != "none")  # Each row's full pass is a call.

    def seconds(rule: Any) -> float:
        sampler = dataclasses.replace(stage.sampler, rule=rule, stop_at_end=False)
        engine = Engine(model, slots, expects_more=False)
        for request in requests:
            engine.add(request, sampler, 0)
        engine.step(calls)
        return engine.usage.seconds / engine.usage.calls

    rules = FixedCount(1), stage.sampler.rule.slowest()  # type: ignore[union-attr]
    pairs = [[seconds(rule) for rule in rules] for _ in range(1 + _REPEATS)]
    return statistics.median(learned / plain for plain, learned in pairs[1:]) - 1


def policy_program(point: SweepPoint) -> str:
    """This is equal for the points whose policies cost the same, and empty without a policy."""
    if point.rule is not None or point.method == "flow" or "policy" not in point.settings:
        return ""
    costly = ("policy", "transfer", "length", "block_length", "cache", "guidance")
    return repr([point.task, point.protocol.name, *map(point.settings.get, costly)])
