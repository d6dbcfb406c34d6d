"""Grading a finished run's saved outputs, with no model."""

from pathlib import Path
from typing import Any

from dlm_jax import storage
from dlm_jax.errors import UserError, require_choice
from dlm_jax.runs import records, store, summary
from dlm_jax.runs.store import Scored
from dlm_jax.storage import Json
from dlm_jax.tasks.code import sandbox
from dlm_jax.tasks.protocol import Protocol
from dlm_jax.tasks.registry import get_task
from dlm_jax.tasks.user_functions import OwnTask, name_of

_OF_THE_MODEL = ("weights", "training_flops", "overhead")


def grade_the_rest(folder: Path) -> None:
    """Run the programs that were saved ungraded. Nothing that has a grade is touched."""
    run, rows = store.read_summary(folder)
    if any(map(store.awaits_grading, rows)):
        each = store.read_records(folder, run, rows)
        done = [
            _graded(own, run, OwnTask()) if store.awaits_grading(own.row) else own for own in each
        ]
        store.write(folder, done, run)


def regrade(
    folder: Path, out: Path, protocol: str, extractor: str, allow_code: bool, grader: Any = None
) -> None:
    """Copy the run to `out`, cut and graded as `protocol` does, or by an extractor or a grader."""
    run, rows = store.read_summary(folder)
    if not storage.is_vacant(out):
        raise UserError(f"{out} already exists. Choose another --out.")
    if not all(row.get("has_accuracy", True) for row in rows):
        raise UserError(f"{folder} holds measurements, and nothing that is right or wrong.")
    if run["config"].pop("grader", None) and not (protocol or extractor or grader):
        raise UserError(
            f"{folder} was graded by a function of your own, and holds no code. Give --grader "
            "or, for the task's own, --protocol or --extractor."
        )
    tasks = OwnTask.parse({"grader": grader})
    run["config"] |= {"grader": name_of(grader)} if grader else {}
    rules = [_with_grading_of(row, protocol, extractor) for row in rows]
    for row, own in zip(rows, rules, strict=True):
        if tasks.get_task(row["task"]).runs_code(own) and not allow_code:
            raise UserError(f"Grading {row['task']} runs the model's code. Add --allow-code.")
    regraded = [row | {"protocol": own.as_json()} for row, own in zip(rows, rules, strict=True)]
    each = zip(store.read_records(folder, run, rows), regraded, strict=True)
    done = [_graded(own._replace(row=row), run, tasks) for own, row in each]
    run["config"] |= {"regraded": protocol or extractor or True}  # It is no config to run again.
    with storage.building(out) as draft:
        store.write(draft, done, run)


def _stored_protocol(row: Json) -> Protocol:
    stored = row.get("protocol") or get_task(row["task"]).protocol(None).as_json()
    return Protocol(**stored | {"stop": tuple(stored["stop"])})


def _with_grading_of(row: Json, protocol: str, extractor: str) -> Protocol:
    task, own = get_task(row["task"]), _stored_protocol(row)
    if protocol:
        other = vars(task.protocol(protocol))
        own = own.changed({name: other[name] for name in ("cut_at_end", "stop", "extractor")})
    require_choice(f"extractor of {row['task']}", extractor or own.extractor, task.graders)
    return own.changed({"extractor": extractor or own.extractor})


def _graded(own: Scored, run: Json, tasks: OwnTask) -> Scored:
    task, protocol = tasks.get_task(own.row["task"]), _stored_protocol(own.row)
    seconds = run["config"].get("code_seconds", sandbox.SECONDS)
    tested, validation = (
        records.graded([records.recut(record, protocol) for record in of], task, protocol, seconds)
        for of in (own.records, own.validation)
    )
    metrics = own.row.get("metrics", {})
    row = own.row | summary.summarise(tested, metrics.get("seconds", 1e-6), task.levels)
    row["metrics"] |= {key: of for key, of in metrics.items() if key in _OF_THE_MODEL}
    row |= {"validation": summary.accuracy(validation)} if validation else {}
    return Scored(row, tested, validation)
