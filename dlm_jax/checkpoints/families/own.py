"""Model families from outside the package."""

import importlib.metadata
from collections.abc import Callable, Mapping

from dlm_jax.checkpoints.families.family import Family
from dlm_jax.errors import UserError, in_users_code, require_choice
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.network import weight_specs
from dlm_jax.storage import Json

ENTRY_POINTS = "dlm_jax.families"
REGISTERED: dict[str, tuple[Callable[[Json], ModelConfig], dict[str, str]]] = {}


def register_family(
    model_type: str, read: Callable[[Json], ModelConfig], names: Mapping[str, str]
) -> None:
    """Let `load`, runs and trainings open the checkpoints whose config.json has this `model_type`.

    Args:
        read: Turns the dict of config.json into a `ModelConfig`. It should raise `UserError` for a
            setting that it does not honour.
        names: Our name of each weight, mapped to the checkpoint's. In a layer's, `{}` stands for
            the layer's number, and in an expert's a second `{}` for the expert's.
    """
    from dlm_jax.checkpoints.families import BUILT_IN  # That module imports this one.

    if not isinstance(model_type, str) or not callable(read) or not isinstance(names, Mapping):
        raise UserError("register_family takes a model_type, a function and a dict of names.")
    if model_type.lower() in BUILT_IN:
        raise UserError(f"{model_type} is built in. Give your model a model_type of its own.")
    REGISTERED[model_type.lower()] = read, dict(names)


def own_family(kind: str, values: Json) -> Family | None:
    """An installed package names the module that registers a type, in an entry point."""
    for entry in importlib.metadata.entry_points(group=ENTRY_POINTS):
        if kind not in REGISTERED and entry.name.lower() == kind:
            entry.load()
    if kind not in REGISTERED:
        return None
    read, names = REGISTERED[kind]
    try:
        config = read(dict(values))
    except UserError:
        raise
    except Exception as error:  # A user's code may raise anything.
        raise UserError(in_users_code(error, f"Reading config.json as {kind}")) from error
    if not isinstance(config, ModelConfig):
        raise UserError(f"The family {kind} must return a ModelConfig, not {config!r:.60}.")
    config.check()
    _check_names(kind, config, names)
    return Family(config, {"head": "lm_head.weight"} | names)


def _check_names(kind: str, config: ModelConfig, names: Mapping[str, str]) -> None:
    specs = weight_specs(config)
    if missing := [name for group in specs.values() for name in group if name not in names]:
        raise UserError(f"The family {kind} names no tensor for {', '.join(missing)}. Add them.")
    for name in specs["layers"]:
        if names[name].count("{}") != (wanted := 1 + name.startswith("expert_")):
            raise UserError(f"In the family {kind}, the name for {name} needs {wanted} of {{}}.")
    require_choice("architecture of your family", config.architecture, ("transformer",))
