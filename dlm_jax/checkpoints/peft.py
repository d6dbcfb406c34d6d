"""A LoRA adapter as the PEFT library saves it, read and written without PEFT or torch."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from dlm_jax import storage
from dlm_jax.checkpoints import identity
from dlm_jax.checkpoints.families import Family
from dlm_jax.checkpoints.locate import PEFT_CONFIG, PEFT_WEIGHTS, SHIPPED, Folder
from dlm_jax.checkpoints.usage import Usage, block_length_of_training, stored_in
from dlm_jax.errors import UserError, first_line, require_integer, require_number
from dlm_jax.models.adaptation import Changes, parts_of
from dlm_jax.models.layers import Layer

PREFIX = "base_model.model."
_FACTOR = re.compile(r"(.+)\.lora_(?:embedding_[AB]|[AB]\.weight)")

_SCALE_KEYS = ("r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern")
# Any other key that is set switches on a variant of LoRA, so a new variant is refused too.
_KNOWN_KEYS = (
    *_SCALE_KEYS,
    # These say which tensors are saved, which the file of weights shows as well.
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("modules_to_save", "bias"),
    # These change no output. PEFT itself ignores fan_in_fan_out on a Linear layer.
    *("base_model_name_or_path", "revision", "task_type", "auto_mapping", "peft_version"),
    *("inference_mode", "lora_dropout", "fan_in_fan_out", "ensure_weight_tying"),
    *("megatron_core", "qalora_group_size", "eva_config", "runtime_config"),
)
_KNOWN_VALUES = {
    "peft_type": ("LORA",),
    # Other initialisations, such as PiSSA, also change the base model's weights.
    "init_lora_weights": (True, "gaussian", "eva", "orthogonal"),
}


def usage_with_lora(base: Usage, folder: Path) -> Usage:
    """A LoRA that was trained here says how the model must be used with it."""
    own = {key: of for key, of in stored_in(folder).items() if key != "merged_adapters"}
    if not own:
        return base.trained_in_blocks(block_length_of_training(folder))
    return base.but(own)


def save(folder: Path, changes: Changes, alpha: float, family: Family, base: Folder) -> None:
    """Write low-rank changes to the model in `base`. On several hosts, call this on the leader."""
    tensors, modules = {}, []
    for key, place in family.places().items():
        if place.layer is not None and (parts := parts_of(changes, place.name, place.layer)):
            modules.append(module := key.removesuffix(".weight"))
            tensors[f"{PREFIX}{module}.lora_A.weight"] = np.ascontiguousarray(parts["down"])
            tensors[f"{PREFIX}{module}.lora_B.weight"] = np.ascontiguousarray(parts["up"])
    is_named = base.repository or base.path.parent == SHIPPED
    settings = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM" if family.config.causal else None,
        "base_model_name_or_path": base.name if is_named else str(storage.absolute(base.path)),
        "revision": base.path.name if base.repository else None,
        "r": next(iter(changes["down"].values())).shape[1],
        "lora_alpha": alpha,
        "target_modules": modules,
    }
    storage.write_bytes(folder / PEFT_WEIGHTS, safetensors.numpy.save(tensors, {"format": "pt"}))
    storage.write_json(folder / PEFT_CONFIG, settings)  # Written last, it marks completion.


class PeftAdapter:
    def __init__(self, folder: Path) -> None:
        self.folder, self._settings = folder, storage.read_json(folder / PEFT_CONFIG)
        for key, value in self._settings.items():
            if value and key not in _KNOWN_KEYS and value not in _KNOWN_VALUES.get(key, ()):
                raise UserError(
                    f"{folder / PEFT_CONFIG} sets {key}={value!r:.60}, which dlm-jax does not "
                    "implement. Merge it with PEFT's merge_and_unload, and load the result."
                )
        if not (folder / PEFT_WEIGHTS).is_file():
            raise UserError(
                f"{folder} has no {PEFT_WEIGHTS}. Pickled weights (adapter_model.bin) are never "
                "read: save the adapter as safetensors."
            )
        try:
            with storage.on_disk(folder, [PEFT_WEIGHTS]) as local:
                saved = safetensors.numpy.load_file(local / PEFT_WEIGHTS)
        except safetensors.SafetensorError as error:
            raise UserError(
                f"{folder / PEFT_WEIGHTS} is truncated or damaged ({first_line(error)}). "
                "Download it again."
            ) from None
        if not saved:
            raise UserError(f"{folder / PEFT_WEIGHTS} holds no tensors. Save the adapter again.")
        self._tensors = {key.removeprefix(PREFIX): tensor for key, tensor in saved.items()}

    def changes_to(self, family: Family) -> dict[str, Layer]:
        """For each tensor that the adapter changes, return what `adaptation.changed` takes."""
        places, changes = family.places(), dict[str, Layer]()
        tied = (family.names["embedding"], family.names["head"]) * family.config.tied_head
        for key in self._tensors:
            factor = _FACTOR.fullmatch(key)
            name = key.replace(".base_layer.", ".")
            if factor:  # In a model of our own layout, a matrix has the name of its module.
                name = factor[1] if factor[1] in places else f"{factor[1]}.weight"
            if name in tied:
                raise UserError(
                    f"{self.folder} changes {name}, and this model ties its head to its embedding. "
                    "dlm-jax does not implement that: untie them, and merge the adapter with PEFT."
                )
            if name not in places:
                raise self._misfit(f"it holds {key}, and the model has no such weight")
            parts, shape = changes.setdefault(name, {}), places[name].shape
            if not factor:  # PEFT saves a module of modules_to_save, or a trained bias, whole.
                parts["replacement"] = self._tensor(key, shape)
            elif "up" not in parts:
                parts |= self._factors(factor[1], shape, is_embedding="lora_embedding" in key)
        return changes

    def usage_over(self, base: Usage) -> Usage:
        return usage_with_lora(base, self.folder)

    def check_weights(self, checksum: str, sums: identity.Sums) -> None:
        """Only a LoRA that was trained here has recorded the layers that it belongs to."""
        recorded = stored_in(self.folder).get("base_layers")
        if recorded and recorded != identity.layers_checksum(sums):
            raise self._misfit("its base had other weights")

    def fingerprint(self) -> str:
        # As text, because the order of the patterns matters.
        scale = [str(self._settings.get(key)) for key in _SCALE_KEYS]
        return identity.digest([scale, storage.checksum(self.folder / PEFT_WEIGHTS)])

    def _factors(self, module: str, shape: tuple[int, ...], is_embedding: bool) -> Layer:
        """The weight becomes W + (alpha / r) B A, or with rsLoRA W + (alpha / sqrt(r)) B A."""
        rank = self._setting(module, "r", "rank_pattern")
        rank = require_integer(f"r in {PEFT_CONFIG}", rank, least=1)
        alpha = self._setting(module, "lora_alpha", "alpha_pattern")
        scale = require_number(f"lora_alpha in {PEFT_CONFIG}", alpha)
        scale /= rank**0.5 if self._settings.get("use_rslora") else rank
        if is_embedding:  # PEFT's factors multiply to the transpose of an embedding.
            up = self._tensor(f"{module}.lora_embedding_A", (rank, shape[0])).T
            down = self._tensor(f"{module}.lora_embedding_B", (shape[-1], rank)).T
        else:
            up = self._tensor(f"{module}.lora_B.weight", (shape[0], rank))
            down = self._tensor(f"{module}.lora_A.weight", (rank, shape[-1]))
        return {"up": scale * up.astype("float32"), "down": down.astype("float32")}

    def _setting(self, module: str, key: str, patterns: str) -> Any:
        """The first pattern that matches the end of the module's name overrides the setting."""
        try:
            for pattern, value in (self._settings.get(patterns) or {}).items():
                if re.fullmatch(rf"(.*\.)?({pattern})", module):
                    return value
        except (re.error, AttributeError):
            raise UserError(
                f"{patterns} in {PEFT_CONFIG} must map regular expressions to numbers. Correct it."
            ) from None
        return self._settings.get(key, 8)  # This is PEFT's default for both r and lora_alpha.

    def _tensor(self, key: str, shape: tuple[int, ...]) -> Any:
        if key not in self._tensors:
            raise self._misfit(f"it lacks {key}")
        if (found := self._tensors[key].shape) != shape:
            raise self._misfit(f"{key} has shape {found}, and the configs imply {shape}")
        return self._tensors[key]

    def _misfit(self, reason: str) -> UserError:
        return UserError(
            f"The PEFT adapter in {self.folder} does not fit this model: {reason}. "
            "Use it with the model that it was trained on."
        )
