"""Finished runs, read back from their folders. No model and no JAX is needed."""

from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from dlm_jax.errors import unknown
from dlm_jax.reports import maths
from dlm_jax.reports.styles import LOOKS
from dlm_jax.runs import store
from dlm_jax.storage import Json

RECORDS = ("records", "validation_records")


class Results(NamedTuple):
    title: str
    notes: list[str]
    rows: list[Json]
    """The summaries' rows. Where there are several runs, each row names its own under "run"."""
    reference: str = ""
    """The method or run that the others are compared with. Rows then hold their `RECORDS`."""
    names: Mapping[str, str] = MappingProxyType({})
    """The names by which plots and LaTeX show the methods."""

    def name_of(self, method: str) -> str:
        return maths.marked(self.names[method]) if method in self.names else method


def read_runs(folders: list[Path], against: str = "") -> Results:
    runs = [store.read_summary(folder) for folder in folders]
    have_records = all((folder / "records.jsonl").is_file() for folder in folders)
    reference = against or (runs[0][0]["config"].get("reference", "") if have_records else "")
    titles, notes, rows = list[str](), list[str](), list[Json]()
    for folder, (run, own) in zip(folders, runs, strict=True):
        config = run["config"]
        label = {"run": str(folder)} if len(folders) > 1 else {}
        if reference:
            scored = store.read_records(folder, run, own)
            own = [row | dict(zip(RECORDS, records, strict=True)) for row, *records in scored]
        rows += [label | row for row in own]
        titles.append(config["title"] or config["task"])
        notes += [_measured(run, own, f" in {folder}" if label else ""), config["note"]]
        if grader := config.get("grader"):
            notes.append(f"Graded by the config's own function {grader}.")
        if any(map(store.awaits_grading, own)):
            notes.append(f"Programs are saved but ungraded. Run: dlm grade {folder} --allow-code")
    notes += [remark for row in rows for remark in row.get("remarks", ())]
    if len({run["fingerprints"]["data"] for run, _ in runs}) > 1:
        notes.append("These runs used different examples or prompts: compare them with care.")
    names = {row[key] for row in rows for key in ("method", "run") if key in row}
    if against and against not in names and (reference := str(Path(against))) not in names:
        raise unknown("method or run to compare against", against, names)
    notes = list(filter(None, dict.fromkeys(notes + _on_protocols(rows))))
    shown = {method: look.name for method, look in LOOKS.items()}
    shown |= {key: name for run, _ in runs for key, name in run["config"].get("names", {}).items()}
    return Results(" / ".join(filter(None, dict.fromkeys(titles))), notes, rows, reference, shown)


def shared_settings(rows: list[Json]) -> Json:
    first = rows[0]["settings"].items()
    return {key: of for key, of in first if all(row["settings"].get(key) == of for row in rows)}


def describe_training_seeds(row: Json) -> str:
    """Say how many trainings stand behind a row, if it rests on any."""
    settings, has_own_model = row["settings"], "weights" in row.get("metrics", {})
    if not (has_own_model or {"policy", "adapter"} & settings.keys()) or settings.get("untrained"):
        return ""
    count = len(row.get("training_seeds", [0]))
    return f"{count} seeds" if count > 1 else "one seed"


def _measured(run: Json, rows: list[Json], where: str) -> str:
    config, devices = run["config"], run["devices"]
    sizes = sorted({row["n"] for row in rows})
    count = f"{sizes[0]} to {sizes[-1]}" if len(sizes) > 1 else sizes[0]
    split = "" if config.get("split", "test") == "test" else config["split"] + " "
    data = config["data"] or config.get("examples") or "the default data"
    seeds = config.get("seeds") or [config["seed"]]
    dtype = run["dtype"] + f" with {config.get('quantize')} weights" * bool(config.get("quantize"))
    return (
        f"Measured{where}: {_models(config, rows)}, {count} {split}examples of "
        f"{data}, seed{'s' * (len(seeds) > 1)} "
        f"{', '.join(map(str, seeds))}, {dtype}, {devices['count']} x {devices['kind']}."
    )


def _models(config: Json, rows: list[Json]) -> str:
    own = {row["model"] for row in rows} & config.get("models", {}).keys()
    names = [
        f"model {name}" for name in dict.fromkeys(of["model"] for of in rows) if name not in own
    ]
    names += [f"{len(own)} model{'s' * (len(own) > 1)} trained by the run"] * bool(own)
    return " and ".join(names) + (f", judge {config['judge']}" if config.get("judge") else "")


def _on_protocols(rows: list[Json]) -> list[str]:
    notes = []
    for task in dict.fromkeys(row["task"] for row in rows):
        used = {store.protocol_name(row): row for row in rows if row["task"] == task}
        if len(used) > 1:
            notes.append(f"Rows of {task} differ in protocol: compare only those that share one.")
        for name, row in used.items():
            protocol = row.get("protocol", {})
            if protocol.get("departs"):
                notes.append(f"{task}, {name} departs from its source: {protocol['departs']}.")
            if protocol.get("chat") in ("one_turn", "turns"):
                notes.append(
                    f"{task}, {name}: the model's chat template was applied. For a Base model, "
                    "add --config.protocol_changes.chat=none."
                )
            if protocol.get("shots") and protocol.get("shots_from") == "stand_in":
                notes.append(f"{task}: the paper's shots were not at hand, so ours stand in.")
    return notes
