"""Carries out the trainings that a run's rows rest on, each in a folder inside the run's."""

import functools
from pathlib import Path
from typing import Any

from dlm_jax import hosts
from dlm_jax.checkpoints.adapters import load_adapter
from dlm_jax.checkpoints.model import WEIGHTS_OF
from dlm_jax.policies.store import load_policy
from dlm_jax.runs.earlier import Earlier
from dlm_jax.runs.experiment import Experiment
from dlm_jax.runs.train import Training
from dlm_jax.training.trainer import Progress


def train_all(run: Experiment, folder: Path, earlier: Earlier | None, progress: Progress) -> None:
    """A training whose config has changed gets a numbered folder beside the earlier one."""
    denoisers, learned, mesh = run.denoisers, run.learned, run.mesh

    def carry_out(section: str, name: str, read: dict[str, str], *given: object) -> Path:
        recipe: Any = run.recipes[section, name]
        training = Training(recipe, read)

        def hand_over() -> None:
            if earlier:
                earlier.hand_over(run, section, name, training)

        hosts.from_leader(hand_over)

        def report(stage: str, *rest: Any) -> None:
            progress(f"{name}: {stage}", *rest)

        with training.in_folder(folder / section / name, None, mesh) as place:
            run.trained_in[section, name] = place
            result: Path = recipe.train(place, report, *given)
        return result

    def weights(model: str) -> dict[str, str]:
        key = WEIGHTS_OF + denoisers.role(model)
        if key not in denoisers.fingerprints:
            denoisers.read(model, mesh)
        return {"model": denoisers.fingerprints[key]}

    for name, denoiser in denoisers.recipes.items():
        denoisers.trained[name] = str(carry_out("models", name, denoiser.start(mesh)))
    run.read_weights(trained=True)
    for name, adapting in learned.adapter_recipes.items():
        read = weights(adapting.config.model) | {"data": adapting.fingerprint}
        adapting.share_responses(folder / "adapters/shards", read["model"])
        denoisers.release()
        learned.adapters[name] = load_adapter(carry_out("adapters", name, read, mesh))
    for name, recipe in learned.policy_recipes.items():  # Each comes after its `start`.
        config, known = recipe.config, learned.fingerprints()
        read = weights(config.model) | {"data": recipe.fingerprint}
        read |= {"adapter": known[f"adapter {config.adapter}"]} if config.adapter else {}
        read |= {"start": known[f"policy {config.start}"]} if config.start else {}
        recipe.weights = [read["model"], read.get("adapter", "")]
        recipe.shards = folder / "policies/shards"
        adapter = learned.adapter(config.adapter)
        model = functools.partial(denoisers.get, config.model, mesh, adapter)
        learned.policies[name] = load_policy(carry_out("policies", name, read, model))
    if learned.policy_recipes:
        run.stages = [
            of._replace(sampler=of.point.sampler(of.sampler.length, learned.policy))
            for of in run.stages
        ]
