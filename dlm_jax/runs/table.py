"""From a run's stored outputs to its table. Every text is graded afresh, since graders change."""

import collections
import functools
import json
import time

from dlm_jax import hosts
from dlm_jax.checkpoints.model import WEIGHTS_OF
from dlm_jax.inference.history import progress_of
from dlm_jax.inference.sampler import ON_CAUSAL_MODELS
from dlm_jax.runs import measurements, records, summary, timing
from dlm_jax.runs.experiment import Experiment
from dlm_jax.runs.outputs import Outputs
from dlm_jax.runs.stages import Stage
from dlm_jax.runs.store import Scored
from dlm_jax.runs.sweep import SweepPoint
from dlm_jax.storage import Json, digest
from dlm_jax.tasks.registry import get_task


def table_of(run: Experiment, outputs: Outputs) -> list[Scored]:
    """Every host takes part in what needs a model. Only the leader gets the rows."""
    tested = collections.defaultdict[str, list[Json]](list)
    validation = collections.defaultdict[str, list[Json]](list)
    seconds = collections.defaultdict[str, float](float)
    overheads: dict[str, float] = {}
    flows = [number for number, stage in enumerate(run.stages) if _shows_progress(stage)]
    for number, stage in enumerate(run.stages):
        own = hosts.together(functools.partial(_graded, run, outputs, number))
        (validation if stage.is_validation else tested)[stage.point.key] += own
        if hosts.is_leader() and not stage.is_validation:
            seconds[stage.point.key] += sum(entry["seconds"] for entry in outputs.of(number))
        if get_task(stage.point.task).needs_judge:
            _add_perplexity(run, outputs, own)
        if flows and number == flows[-1]:
            _add_progress(run, outputs, number, own)
        program = timing.policy_program(stage.point)
        if run.config.break_even and program and program not in overheads:
            overheads[program] = _overhead(run, outputs, number)
    for measurement in run.measurements:
        found = _measured(run, outputs, measurement)
        tested[measurement.point.key] += found["records"]
        seconds[measurement.point.key] += found["seconds"]

    pooled = collections.defaultdict(list)
    for point in run.points if hosts.is_leader() else ():
        pooled[point.key].append(point)
    table = []
    for key, points in pooled.items():
        row = _row(run, points, tested[key], validation[key], seconds[key], overheads)
        table.append(Scored(row, tested[key], validation[key]))
    return table


def _shows_progress(stage: Stage) -> bool:
    return bool(stage.sampler.flow) and not (stage.is_validation or stage.model.causal)


def _graded(run: Experiment, outputs: Outputs, number: int) -> list[Json]:
    stage, config = run.stages[number], run.config
    entries = outputs.of(number) if hosts.is_leader() else []
    own = [
        records.record_of(stage, at, entry, config.plot_order) for at, entry in enumerate(entries)
    ]
    task, protocol = config.get_task(stage.point.task), stage.suite.protocol
    if task.has_accuracy and (config.allow_code or not task.runs_code(protocol)):
        return records.graded(own, task, protocol, config.code_seconds)
    return own


def _add_perplexity(run: Experiment, outputs: Outputs, own: list[Json]) -> None:
    texts, name = hosts.from_leader(lambda: [record["text"] for record in own]), run.config.judge

    def judge() -> Json:
        model = run.denoisers.get(name, run.mesh)
        return {"measures": measurements.perplexities(texts, model, run.config.batch_size or None)}

    weights = run.fingerprints[WEIGHTS_OF + run.denoisers.role(name)]
    judged = outputs.once(json.dumps([weights, texts]), judge)
    for record, measures in zip(own, judged["measures"], strict=False):
        record["measures"] = measures


def _add_progress(run: Experiment, outputs: Outputs, number: int, own: list[Json]) -> None:
    """Decode the first example of a flow row again, for the plot of its progress."""
    stage, request = run.stages[number], run.stages[number].requests[0]

    def follow() -> Json:
        return {"progress": progress_of(run.model(stage.point), request, stage.sampler, stage.seed)}

    found = outputs.once(f"progress {outputs.keys[number]} {request}", follow)
    if own and "history" in own[0]:
        own[0]["history"] = own[0]["history"] | found


def _overhead(run: Experiment, outputs: Outputs, number: int) -> float:
    stage, size = run.stages[number], run.config.batch_size

    def measure() -> Json:
        return {"overhead": timing.overhead(run.model(stage.point), stage, size)}

    return float(outputs.once(f"overhead {outputs.keys[number]} {size}", measure)["overhead"])


def _measured(run: Experiment, outputs: Outputs, measurement: measurements.Measurement) -> Json:
    point, seed = measurement.point, run.config.seed

    def measure() -> Json:
        model, began = run.model(point), time.perf_counter()
        found = list(measurement.records(model, seed))
        return {"records": found, "seconds": time.perf_counter() - began}

    tokens = digest(measurement.tokens.tobytes())
    content = [run.weights_of(point), point.key, point.record_fields, seed, tokens]
    return outputs.once(json.dumps(content), measure)


def _row(
    run: Experiment,
    points: list[SweepPoint],
    tested: list[Json],
    validation: list[Json],
    seconds: float,
    overheads: dict[str, float],
) -> Json:
    """Make one row of the points that differ only in their training seed."""
    point, task = points[0], get_task(points[0].task)
    stage = next((stage for stage in run.stages if stage.point is point), None)
    remarks = run.learned.remarks_on(name for of in points for name in of.learned.values())
    if stage and stage.model.causal and point.method != "left_to_right":
        remarks.append(ON_CAUSAL_MODELS)
    row: Json = {"task": point.task, "model": point.settings.get("model", run.config.model)}
    row |= {"method": point.method, "settings": point.settings}
    if point.training_seed is not None:
        row["training_seeds"] = [of.training_seed for of in points]
    row |= summary.summarise(tested, max(seconds, 1e-6), task.levels)
    if "pass@1" in row["metrics"] and summary.has_one_sample_each(tested):
        remarks.append(
            f"Every seed gave {point.method} the same samples, so its pass@k is only its accuracy. "
            "Samples differ only under a temperature or noise."
        )
    row |= {"validation": summary.accuracy(validation)} if validation else {}
    protocol = stage.suite.protocol if stage else point.protocol
    row |= {"published": point.published, "protocol": protocol.as_json()}
    row |= {"published_speed": point.published_speed} if point.published_speed else {}
    row |= {} if task.has_accuracy and point.decodes else {"has_accuracy": False}
    row |= {"remarks": remarks} if remarks else {}
    row["metrics"] |= run.denoisers.training_cost(point.model)
    if (overhead := overheads.get(timing.policy_program(point))) is not None:
        row["metrics"]["overhead"] = overhead
    return row
