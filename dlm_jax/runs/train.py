"""Carries out a training in a folder of its own, which resumes only as that training."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jax.sharding import Mesh

from dlm_jax import hosts, sharding, storage
from dlm_jax.checkpoints.model import REVISION_OF, WEIGHTS_OF
from dlm_jax.errors import UserError, notify
from dlm_jax.runs import folder as folders
from dlm_jax.runs import store
from dlm_jax.storage import Json
from dlm_jax.training.recipe import Recipe
from dlm_jax.training.registry import recipe_for
from dlm_jax.training.trainer import Progress

# These keys may change when a training resumes. Its result does not depend on the first ones, and
# the last two are known by the examples and the rewards that they give.
_FREE_KEYS = (
    *("mesh", "microbatch_size", "rematerialize", "seats", "log_every", "save_every"),
    *("store", "wording", "allow_code", "examples", "grader"),
)


class Training(NamedTuple):
    recipe: Recipe
    fingerprints: Json
    """Of what it reads. A file that has one may move."""

    def difference(self, folder: Path, stored: Json) -> str | None:
        config = self.recipe.config
        try:  # Parsing says what a key means where the stored config lacks it.
            then = type(config).parse(stored["config"]).model_dump(mode="json")
        except UserError:
            return "another kind of run"
        free_keys = (*_FREE_KEYS, *self.fingerprints)
        if found := folders.first_difference(then, config.model_dump(mode="json"), free_keys):
            return f"a run with {found}"
        for name, fingerprint in self.fingerprints.items():
            # A hub's new commit may change no weight. The first release did not hash all weights.
            is_compared = name in stored["fingerprints"] or not name.startswith(WEIGHTS_OF)
            is_compared &= not name.startswith(REVISION_OF)
            if is_compared and stored["fingerprints"].get(name) != fingerprint:
                given = stored["config"].get(name.removeprefix(WEIGHTS_OF))
                return f"a run with different {name}" + (f" ({given!r})" if given else "")
        if self.recipe.prompts and not self.recipe.prompts.has_same_rewards(folder):
            return "a run with different rewards: the grader scores its stored rollouts otherwise"
        return None

    def begin(self, folder: Path, mesh: Mesh) -> None:
        config = self.recipe.config.model_dump(mode="json", exclude_unset=True)
        record = folders.record_of(config, self.fingerprints, mesh)
        if (folder / "config.json").exists():
            record = store.read_config(folder)
            record["fingerprints"] = self.fingerprints | record["fingerprints"]
        storage.write_json(folder / "config.json", record)

    @contextlib.contextmanager
    def in_folder(self, default: Path, out: Path | None, mesh: Mesh) -> Iterator[Path]:
        folder = folders.choose(default, out, self.difference)
        with folders.holding(folder, lambda: self.begin(folder, mesh)):
            hosts.together(lambda: folders.require_shared(folder))
            yield folder


def train(config: Json, name: str, out: Path | None, progress: Progress) -> Path:
    """Train or resume in `out` (by default under runs/), and return the result's folder."""
    recipe = _as_begun(config, [out] if out else folders.numbered(Path("runs", name)))
    hosts.require_same("configs", recipe.config.model_dump(mode="json"))
    mesh = hosts.together(lambda: sharding.make_mesh(recipe.config.mesh))
    hosts.together(lambda: recipe.model.check_mesh(mesh.shape["data"], mesh.shape["model"]))
    with Training(recipe, recipe.start(mesh)).in_folder(Path("runs", name), out, mesh) as folder:
        return recipe.train(folder, progress)


def _as_begun(config: Json, candidates: list[Path]) -> Recipe:
    """A stopped training goes on with the defaults and the wording that it was begun with."""

    def is_held(recipe: Recipe, by_data: bool = True) -> bool:
        moving = dict.fromkeys(("model", "data", "adapter", "start"))

        def difference(folder: Path, stored: Json) -> str | None:
            known = {key: stored["fingerprints"].get(key) for key in moving}
            known |= {"data": recipe.prompts.fingerprint} if by_data and recipe.prompts else {}
            return Training(recipe, known).difference(folder, stored)

        used = [folder for folder in candidates if not folders.is_unused(folder)]
        return hosts.from_leader(lambda: any(not folders.obstacle(of, difference) for of in used))

    recipe = hosts.together(lambda: recipe_for(config))

    def try_instead(changed: Json, by_data: bool, notice: str) -> None:
        nonlocal config, recipe
        other = hosts.together(lambda: recipe_for(changed))
        if is_held(other, by_data):
            notify(notice)
            config, recipe = changed, other

    if store.with_first_defaults(config) != config and not is_held(recipe, False):
        try_instead(store.with_first_defaults(config), False, store.WITH_FIRST_DEFAULTS)
    if recipe.prompts and is_held(recipe, False) and not is_held(recipe):
        try_instead(config | {"wording": "ours"}, True, store.IN_OUR_WORDS)
    return recipe
