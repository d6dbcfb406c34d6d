"""Carries out a run. `evaluate` lists its steps, and each does only what the folder lacks."""

import functools
from pathlib import Path

from dlm_jax import hosts, storage
from dlm_jax.errors import UserError, notify
from dlm_jax.runs import folder as folders
from dlm_jax.runs import store
from dlm_jax.runs.config import RunConfig
from dlm_jax.runs.decodes import Decodes
from dlm_jax.runs.earlier import Earlier
from dlm_jax.runs.experiment import Experiment
from dlm_jax.runs.outputs import Outputs
from dlm_jax.runs.own_trainings import train_all
from dlm_jax.runs.stages import record_key
from dlm_jax.runs.sweep import as_json
from dlm_jax.runs.table import table_of
from dlm_jax.storage import Json
from dlm_jax.training.trainer import Progress

# Without --out, a run takes the folder of an earlier one that differs from it only in these keys,
# unless its table would lose a record.
_GROWING_KEYS = (
    *("rows", "thresholds", "methods", "settings", "templates", "seed", "seeds", "limit"),
    *("validation", "reference", "break_even", "plot_order"),
    *("grader", "examples", "allow_code", "code_seconds", "wording"),
    *("mesh", "batch_size", "title", "note", "names"),
)


def evaluate(config: Json, name: str, out: Path | None, progress: Progress) -> Path:
    """Run `config` in `out` (by default under runs/), and return that folder.

    Every host decodes. Only the leader grades, and only it needs to see the folder.
    """
    run, default = _prepared(config), Path("runs", name)
    folder = folders.choose(default, out, functools.partial(_difference, run, out is None))
    earlier = hosts.together(lambda: Earlier.find(folder, config) if hosts.is_leader() else None)
    if changes := hosts.from_leader(lambda: earlier.defaults(config) if earlier else {}):
        notify(store.IN_OUR_WORDS if "wording" in changes else store.WITH_FIRST_DEFAULTS)
        run = _prepared(config | changes)
    record = folders.record_of(run.config.as_stored(), run.fingerprints, run.mesh)
    record |= {"holds_objects": True} if run.config.holds_objects else {}

    def begin() -> None:
        if earlier:
            earlier.keep_files()
        # A finished table keeps its own config until the next table replaces it.
        is_finished = (folder / "summary.json").is_file()
        storage.write_json(folder / (store.NEXT_CONFIG if is_finished else "config.json"), record)

    with folders.holding(folder, begin):
        others = [] if out else [of for of in folders.numbered(default) if of != folder]
        decodes = Decodes(folder if hosts.is_leader() else None, others)
        train_all(run, folder, earlier, progress)
        outputs = Outputs(run, decodes, progress)
        outputs.complete(earlier)
        table = table_of(run, outputs)
        record["fingerprints"] = run.fingerprints
        hosts.from_leader(lambda: store.write(folder, table, record))
        hosts.together(decodes.merge)
    return folder


def _prepared(config: Json) -> Experiment:
    run = hosts.together(lambda: Experiment(config))
    hosts.require_same("configs", run.config.as_stored())
    hosts.require_same("examples, tokenizers or rules", [run.data, run.programs])
    run.read_weights(trained=False)
    return run


def _difference(run: Experiment, must_grow: bool, folder: Path, stored: Json) -> str | None:
    if "train" in stored["config"]:
        return "a training"
    if not must_grow:
        return None
    try:
        then, now = RunConfig.of(stored["config"]).as_stored(), run.config.as_stored()
        if (folder / "summary.json").is_file() and not _shows_all_of(run, folder):
            return "another table"
    except UserError:
        return "another run"
    for name, fingerprint in run.fingerprints.items():
        if name != "data" and stored["fingerprints"].get(name, fingerprint) != fingerprint:
            return f"a run with different {name}"
    for section in ("models", "policies", "adapters"):  # Further trainings may be added.
        now[section] = {name: of for name, of in now[section].items() if name in then[section]}
    return folders.first_difference(then, now, _GROWING_KEYS)


def _shows_all_of(run: Experiment, folder: Path) -> bool:
    """Whether a run's table has every example that the folder's has, in each of its rows."""
    wanted = {
        stage.record_key: {example.id: example.fields for example in stage.suite.examples}
        for stage in run.stages
        if not stage.is_validation
    }
    measured = {as_json([of.point.method, of.point.settings]) for of in run.measurements}

    def is_wanted(record: Json) -> bool:
        if "finish_reason" not in record:
            return as_json([record["method"], record["settings"]]) in measured
        fields = wanted.get(record_key(record), {}).get(record["id"])
        example = record["example"]
        return fields is not None and as_json(example | fields) == as_json(example)

    shown = store.read_records(folder, *store.read_summary(folder))
    return all(is_wanted(record) for row in shown for record in row.records)
