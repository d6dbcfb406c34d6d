"""Running a training config in a folder of its own."""

import json
from pathlib import Path

from dlm_jax.errors import UserError
from dlm_jax.runs import folder as run_folder
from dlm_jax.storage import Json
from dlm_jax.training.recipe import Progress, Recipe

_FREE_KEYS = ("mesh", "microbatch_size", "log_every", "save_every")


def train(config: Json, name: str, out: Path | None, progress: Progress) -> Path:
    """Train or resume in `out` (by default under runs/). Returns the finished model's folder."""
    if "train" not in config:
        raise UserError("This is not a training config. Use `dlm run` for it.")
    recipe = Recipe(config)
    identity = run_folder.Identity(json.loads(json.dumps(config)), {}, _FREE_KEYS)
    folder = out or run_folder.default_folder(name, identity)
    with run_folder.claim(folder, identity, recipe.mesh, "float32"):
        return recipe.train(folder, progress)
