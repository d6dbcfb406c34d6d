"""The policies and adapters that a run's rows name: shipped, in a folder, or trained by the run."""

from collections.abc import Iterable
from typing import TypeVar

from dlm_jax import storage
from dlm_jax.checkpoints.adapters import AnyAdapter, load_adapter
from dlm_jax.checkpoints.model import Description
from dlm_jax.errors import UserError
from dlm_jax.inference.sampler import LOOP_SETTINGS
from dlm_jax.policies.policy import Policy
from dlm_jax.policies.store import load_policy
from dlm_jax.runs.config import RunConfig
from dlm_jax.runs.denoisers import named_training
from dlm_jax.storage import Json
from dlm_jax.tasks.data.published import NotAtHand
from dlm_jax.tasks.data.source import Source
from dlm_jax.tasks.registry import get_task
from dlm_jax.tasks.user_functions import OWN_KEYS
from dlm_jax.training.adapter_recipe import AdapterRecipe
from dlm_jax.training.policy_recipe import PolicyRecipe
from dlm_jax.training.prompts import PromptSet, ReadPrompts
from dlm_jax.training.registry import recipe_for

Recipe = TypeVar("Recipe", PolicyRecipe, AdapterRecipe)


class PoliciesAndAdapters:
    def __init__(self, config: RunConfig, prompt_set: ReadPrompts = PromptSet) -> None:
        self._config, self._prompt_set = config.with_seeded_trainings(), prompt_set
        self.policies: dict[str, Policy] = {}
        self.adapters: dict[str, AnyAdapter] = {}
        self._fingerprints: dict[str, str] = {}
        self._remarks: dict[str, list[str]] = {}
        self.policy_recipes: dict[str, PolicyRecipe] = {}
        self.adapter_recipes: dict[str, AdapterRecipe] = {}

    @property
    def recipes(self) -> dict[tuple[str, str], PolicyRecipe | AdapterRecipe]:
        """The trainings that the rows need, by their section and name."""
        adapters = {("adapters", name): of for name, of in self.adapter_recipes.items()}
        return adapters | {("policies", name): of for name, of in self.policy_recipes.items()}

    def policy(self, name: str) -> Policy:
        """A policy that the run trains is returned untrained until then, for checks and plans."""
        own = self._config.policies
        if name not in own and name not in self.policies:
            self.policies[name] = load_policy(name)
        if name in self.policies:
            return self.policies[name]
        if name not in self.policy_recipes:
            if name in self._remarks:  # Its recipe is being made at this moment.
                raise UserError(f"The policy {name} starts, in the end, from itself. Change start.")
            self.policy_recipes[name] = self._recipe(name, own, PolicyRecipe)
        return self.policy_recipes[name].first

    def adapter(self, name: str) -> AnyAdapter | None:
        return self.adapters[name] if name else None

    def adapted(self, model: Description, name: object) -> Description:
        """Describe the model with the named adapter, which the run may have still to train."""
        if not isinstance(name, str):
            raise UserError(f"adapter must be a name or a folder, not {name!r}.")
        if name in (own := self._config.adapters):
            if name not in self.adapter_recipes:
                self.adapter_recipes[name] = self._recipe(name, own, AdapterRecipe)  # type: ignore[type-abstract]
            flow = getattr(self.adapter_recipes[name].config, "flow", model.usage.flow)
            return model.with_usage(model.usage.but({"flow": flow}))
        if name and name not in self.adapters:
            self.adapters[name] = load_adapter(name)
        return model.with_adapter(self.adapter(name))

    def remarks_on(self, names: Iterable[str]) -> list[str]:
        """Say where the trainings behind a row fell short of their configs."""
        return [remark for name in names for remark in self._remarks.get(name, ())]

    def fingerprints(self) -> dict[str, str]:
        """Hash the policies and adapters that have been read or trained."""
        read = {f"policy {name}": of for name, of in self.policies.items()}
        adapters = {f"adapter {name}": of for name, of in self.adapters.items()}
        for name, part in (read | adapters).items():
            if name not in self._fingerprints:
                self._fingerprints[name] = part.fingerprint()
        return self._fingerprints

    def _recipe(self, name: str, section: Json, kind: type[Recipe]) -> Recipe:
        """With the user's own data, a hub data set that is out of reach yields to a `stand_in`."""

        def build(config: Json) -> Recipe:
            recipe = recipe_for(config, self.policy, self._prompt_set, self.adapted)
            if not isinstance(recipe, kind):
                raise UserError(f"train={config['train']!r} belongs in another section. Move it.")
            return recipe

        config, run = self._config_of(name, section), self._config
        if config["model"] in run.loaded:
            raise UserError(f"The training of {name} needs its model's name, and no loaded model.")
        stand_in, remarks = config.pop("stand_in", None), self._remarks.setdefault(name, [])
        try:
            try:
                recipe = build(config)
            except NotAtHand:
                if not (stand_in and run.data):
                    raise
                recipe = build(config | {"data": self._training_data(), "fields": {}} | stand_in)
                wanted = config["data"]
                remarks.append(f"{name} trained on {stand_in['task']}, for want of {wanted}.")
        except UserError as error:
            raise UserError(f"In the training of {name}: {error}") from None
        remarks += [f"{name} trained without {what}." for what in recipe.left_out]
        remarks += [
            f"In the training of {name} on {note}." for note in dict.fromkeys(recipe.shortfalls)
        ]
        if config.get("prompts") != section[name].get("prompts"):
            remarks.append(f"Because of the limit, {name} trained on {config['prompts']} prompts.")
        return recipe

    def _config_of(self, name: str, section: Json) -> Json:
        """A training inherits the keys that it does not set, and the limit caps its prompts."""
        run, own = self._config, named_training(name, section)
        inherited = ("model", "task", "protocol", "protocol_changes", "dtype", "seed", "allow_code")
        config = {key: getattr(run, key) for key in inherited} | {"seats": run.batch_size}
        config |= {"wording": "ours"} if run.wording == "ours" else {}
        config |= {"data": self._training_data()} | {k: v for k, v in own.items() if v != ""}
        shared = {key: value for key, value in run.settings.items() if key in LOOP_SETTINGS}
        config["settings"] = shared | own.get("settings", {})
        for key in OWN_KEYS if config["task"] == "custom" else ("grader",):
            if getattr(run, key) and not own.get(key) and (key == "grader" or not config["data"]):
                config[key] = getattr(run, key)
        if run.limit and not get_task(run.task or "custom").default_size:
            config["prompts"] = min(max(run.limit, 2), own.get("prompts") or run.limit + 2)
            config["steps"] = own.get("steps") and min(own["steps"], run.limit)
        return config

    def _training_data(self) -> str:
        """Use the training file near the test file, or the task's own, but never the test file."""
        run = self._config
        if run.training_data:
            return run.training_data
        if Source(run.data).is_published or (run.task and get_task(run.task).splits_files):
            return run.data
        is_generated = run.task and get_task(run.task).default_size
        return "" if is_generated else str(storage.as_path(run.data).parent)
