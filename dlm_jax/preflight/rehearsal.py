"""A rehearsal: every check and all the data of a real config, and then its stages in miniature.

The first half is what a real run does before it reads any weight. The second half is an ordinary
run of a changed config, with tiny random models, two examples and a few steps.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from dlm_jax import hosts, sharding, storage
from dlm_jax.errors import UserError
from dlm_jax.preflight import stand_ins
from dlm_jax.runs.config import RunConfig, training_seeds_of
from dlm_jax.runs.experiment import Experiment
from dlm_jax.storage import Json
from dlm_jax.tasks.registry import get_task
from dlm_jax.training.denoiser.from_scratch import FromScratch
from dlm_jax.training.denoiser.recipe import DenoiserRecipe
from dlm_jax.training.recipe import Recipe
from dlm_jax.training.registry import config_class, recipe_for
from dlm_jax.training.trainer import Progress

_MARK = "rehearsal.txt"
_NOTICE = "The models here are random. The next rehearsal removes these files:\n"
_ONE_DEVICE = (1, 1)
_LENGTH = 8
_MOST_OF_SETTINGS = {"length": _LENGTH, "steps": 4, "budget": 8, "growth_cap": 1}
# Where one of these is 0 or missing, it means "all", and so it is set.
_MOST_OF_TRAINING = {"steps": 2, "batch_size": 2, "prompts": 4, "limit": 4, "validation": 1}
_MOST_OF_TRAINING |= {"seats": 2, "log_every": 1}
_MOST_OF_SECTIONS = {"width": 16, "mlp_width": 32, "layers": 2, "heads": 2, "kv_heads": 1}
_MOST_OF_SECTIONS |= {"puzzles": 8, "validation_puzzles": 2, "validation_problems": 2}
_MOST_OF_SECTIONS |= {
    "tokens": _LENGTH,
    "group": 2,
    "updates": 2,
    "calls": 2,
    "states_per_prompt": 4,
}
_SECTION_OF = {"model": "models", "policy": "policies", "start": "policies", "adapter": "adapters"}


class Rehearsal(NamedTuple):
    config: Json
    """The config in miniature."""
    out: Path
    read: list[str]
    """What the real config reads, in words."""
    refusals: list[str]
    """Why the files of some models could not be had. The real job would stop at these."""


def prepare(config: Json, folder: Path, progress: Progress) -> Rehearsal:
    """Check the config on all its data, and make its miniature. An earlier rehearsal is removed."""
    if hosts.are_several():
        raise UserError("A rehearsal runs on one host. Leave out the flags for several.")
    # A malformed config is reported before anything takes it apart.
    config_class(config).parse(config) if "train" in config else RunConfig.of(config)
    _remove_the_last(folder)
    storage.write_text(folder / _MARK, _NOTICE)
    config = {key: of for key, of in config.items() if of is not None} | {"mesh": _ONE_DEVICE}
    mesh, small, refused = sharding.make_mesh(_ONE_DEVICE), dict[str, str](), dict[str, str]()

    def stand_in(name: str) -> str:
        if name not in small:
            small[name] = str(place := folder / "stand_ins" / str(len(small)))
            if refusal := stand_ins.write(name, place, mesh, is_causal=name == config.get("judge")):
                refused[name] = refusal
        return small[name]

    in_miniature = _with_models(config, stand_in)
    read = _read_all(
        _with_models(config, lambda of: small[of] if of in refused else of), folder, progress
    )
    shrink = _short_training if "train" in config else _short_run
    return Rehearsal(shrink(in_miniature), folder / "out", read, list(refused.values()))


def list_files(folder: Path) -> None:
    """Note what a rehearsal wrote, which is all that the next one may remove."""
    storage.write_text(folder / _MARK, _NOTICE + "\n".join(storage.file_sizes(folder)))


def _remove_the_last(folder: Path) -> None:
    if storage.is_vacant(folder):
        return
    if not (folder / _MARK).is_file():
        raise UserError(
            f"{folder} is not a rehearsal's folder, so it is kept. Choose another --out."
        )
    listed = storage.read_text(folder / _MARK).splitlines()[1:]
    for name in storage.file_sizes(folder).keys() - {_MARK, *listed}:
        # A rehearsal that did not finish has listed nothing.
        if listed or not name.startswith(("out/", "stand_ins/", "puzzles.csv")):
            raise UserError(
                f"{folder} holds {name}, which no rehearsal wrote, so it is kept. Move that away, "
                "or choose another --out."
            )
    storage.remove_folder(folder)


def _with_models(config: Json, replace: Callable[[str], str]) -> Json:
    """Replace the name of every model that the config loads or borrows a tokenizer from."""

    def visit(key: str, value: Any) -> Any:
        if isinstance(value, dict) and key not in ("fields", "templates", "published"):
            return {name: visit(name, item) for name, item in value.items()}
        if type(value) in (tuple, list):
            return tuple(visit(key, item) for item in value)
        names_a_model = key in ("model", "judge", "tokenizer") and isinstance(value, str) and value
        return replace(value) if names_a_model and value not in config.get("models", {}) else value

    return {key: visit(key, value) for key, value in config.items()}


def _read_all(config: Json, folder: Path, progress: Progress) -> list[str]:
    recipes: dict[str, Recipe]
    found: dict[object, str] = {}
    if "train" in config:
        recipes = {"the training": recipe_for(config)}
    else:
        run = Experiment(config)
        titles = {"models": "", "policies": "policy ", "adapters": "adapter "}
        recipes = {titles[section] + name: of for (section, name), of in run.recipes.items()}
        for stage in run.stages:
            what = f"{stage.point.task} ({stage.suite.protocol.name})"
            what += " for validation" * stage.is_validation
            found[what] = _counted(what, stage.suite.prompts.tokens, stage.suite.shortfalls)
    for name, recipe in recipes.items():
        if not isinstance(recipe, DenoiserRecipe):
            if prompts := recipe.prompts:
                tokens = [prompt.tokens for prompt in prompts.training + prompts.held_out]
                notes = (*prompts.shortfalls, *(f"without {what}" for what in prompts.left_out))
                found.setdefault(prompts.fingerprint, _counted(name, tokens, notes))
        elif isinstance(recipe.subject, FromScratch):
            files = recipe.subject.data.fingerprints()
            if files and (key := json.dumps([files, recipe.subject.length])) not in found:
                recipe.subject.corpus(recipe.config.batch_size, folder, progress)
                found[key] = f"{name}: its {' and '.join(files)}"
        else:
            found[name] = f"{name}: every row of its data, in up to {recipe.subject.length} tokens"
    return list(found.values())


def _counted(what: str, prompts: list[list[int]], notes: tuple[str, ...]) -> str:
    counts = f"{len(prompts)} prompts of up to {max(map(len, prompts))} tokens"
    return "; ".join([f"{what}: {counts}", *notes])


def _short_run(config: Json) -> Json:
    run = RunConfig.of(config)
    short: Json = {"limit": 2, "batch_size": 2, "seeds": run.seeds[:1]}
    short["title"] = f"Rehearsal, with random weights: {run.title}"
    short["thresholds"] = _first_number(run.thresholds)
    # Trainings that differed only in size are now the same, so the first stands for the others.
    first: dict[str, dict[str, str]] = {}
    for section in ("models", "adapters", "policies"):
        first[section], short[section] = {}, {}
        for name, own in getattr(run, section).items():
            training = _renamed(_short_training({"task": run.task} | own, own), first)
            same = (other for other, of in short[section].items() if of == training)
            first[section][name] = next(same, name)
            short[section].setdefault(first[section][name], training)
    short["settings"] = _short_settings(run.settings, first)
    short["rows"] = tuple(_short_row(row, run, first) for row in run.rows)
    return _renamed(config | short, first)


def _short_row(row: Json, run: RunConfig, first: dict[str, dict[str, str]]) -> Json:
    short, task = _short_settings(row, first), get_task(row.get("task", run.task))
    if not task.own_prompts and task.protocol(run.protocol or row.get("protocol")).length:
        short["length"] = _LENGTH
    if {"template", "template_file"} & (run.settings | row).keys():
        short |= {"least_span": 1, "growth_cap": 1}
    # A policy or an adapter from outside the run was made for the real model.
    policies = (run.settings | row).get("policy") or ()
    if set(policies if isinstance(policies, tuple) else [policies]) - run.policies.keys():
        short["transfer"] = "zero_shot"
    if short.pop("training_seeds", None) and (policies or any(short.get("adapter", ()))):
        short["training_seeds"] = tuple(training_seeds_of(row)[:1])
    return short


def _short_settings(settings: Json, first: dict[str, dict[str, str]]) -> Json:
    short = _capped({key: _first_number(of) for key, of in settings.items()}, _MOST_OF_SETTINGS)
    if "adapter" in short:
        names = short["adapter"] if isinstance(short["adapter"], tuple) else (short["adapter"],)
        short["adapter"] = tuple(of if of in first["adapters"] else None for of in names)
    return _renamed(short, first)


def _short_training(config: Json, own: Json | None = None) -> Json:
    """`own` holds the keys that a training within a run sets itself."""
    keys, kept = config_class(config).model_fields, config if own is None else own
    short = {
        key: _capped(of, _MOST_OF_SECTIONS) if isinstance(of, dict) else of
        for key, of in kept.items()
    }
    short |= {key: most for key, most in _MOST_OF_TRAINING.items() if key in keys}
    short |= {key: of for key, of in (("store", ""), ("longest_prompt", 0)) if key in keys}
    if "settings" in keys:
        short["settings"] = _capped(config.get("settings", {}), _MOST_OF_SETTINGS)
        tasks = config.get("task") or ()
        task = tasks if isinstance(tasks, str) else next(iter(tasks), None)
        if task and not get_task(task).own_prompts and not get_task(task).protocols[0].infill:
            short["settings"]["length"] = _LENGTH
    if "rl" in keys:  # Every answer will be wrong, and only this reward then has a gradient.
        short["rl"] = short.get("rl", {}) | {"reward": "additive", "alpha": 1.0, "group": 2}
    if "distill" in keys:  # Every answer will be wrong.
        short["distill"] = short.get("distill", {}) | {"only_right": False}
    if "text" in short:
        short["text"] = short["text"] | {"most_tokens": 512 * _LENGTH}
    if own is None and "policy" in keys:  # These two were made for the real model.
        short |= {"adapter": "", "transfer": config.get("transfer") or "full"}
    return short


def _capped(values: Json, most: dict[str, int]) -> Json:
    return values | {
        key: min(values[key], most[key])
        for key in values.keys() & most.keys()
        if isinstance(values[key], int)
    }


def _first_number(sweep: Any) -> Any:
    """A sweep over numbers runs the same program each time, so one of them will do."""
    is_numeric = (
        isinstance(sweep, tuple) and sweep and all(type(of) in (int, float) for of in sweep)
    )
    return sweep[0] if is_numeric else sweep


def _renamed(values: Json, first: dict[str, dict[str, str]]) -> Json:
    def rename(key: str, name: Any) -> Any:
        if isinstance(name, tuple):
            return tuple(rename(key, one) for one in name)
        return first.get(_SECTION_OF[key], {}).get(name, name) if isinstance(name, str) else name

    return values | {key: rename(key, values[key]) for key in values.keys() & _SECTION_OF.keys()}
