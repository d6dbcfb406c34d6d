"""How a model must be used, as far as its config.json does not say.

Whatever we write carries this in a file of its own, so that no later name or folder changes it.
"""

import dataclasses
import re
from pathlib import Path
from typing import Literal, Self

from pydantic import NonNegativeInt

from dlm_jax import storage
from dlm_jax.checkpoints.families import Family
from dlm_jax.checkpoints.locate import USAGE, Folder
from dlm_jax.errors import UserError
from dlm_jax.models.config import USUAL_FLOW_STRENGTH, BlockCausal, ModelConfig
from dlm_jax.storage import Json
from dlm_jax.validation import Section

FORMAT_VERSION = 1


class Usage(Section):
    sampler: Literal["", "llada2", "llada21", "sdar", "dllm_mdlm", "dllm_bd3lm", "fastdllm_v2"] = ""
    """The official sampler to use by default, where plain decoding by confidence would not do."""
    block_length: NonNegativeInt = 0
    """If positive, attention is block-causal, in blocks of this length."""
    block_causal: BlockCausal = "from_prompt"
    chat: bool = True
    """This is False for a base model, which may come with a chat template that it never saw."""
    flow: Json | None = None
    """The settings of the flow that the model was aligned for."""
    merged_adapters: tuple[str, ...] = ()
    """The fingerprints of the adapters whose changes the weights already hold."""
    base_layers: str = ""
    """For a LoRA that was trained here, the checksum of its base model's layers."""

    @classmethod
    def of(cls, family: Family, folder: Folder) -> Self:
        if stored := stored_in(folder.path):
            return cls.by_name(family, "").but(stored)
        usage = cls.by_name(family, folder.published_name)
        return usage.trained_in_blocks(block_length_of_training(folder.path))

    @classmethod
    def by_name(cls, family: Family, name: str) -> Self:
        """A publisher's checkpoint has no file of ours. Only its name tells some of them apart."""
        config = family.config
        usage = cls(
            sampler=family.sampler,
            block_length=config.block_length,
            block_causal=config.block_causal,
            chat=not re.search(r"(?i)(llada|dream|qwen).*\d.*-base\b", name),
        )
        if family.sampler == "llada2" and re.search(r"(?i)llada.?2[._]2", name):
            raise UserError(
                "LLaDA2.2, which routes whole blocks and deletes tokens, is not implemented. "
                "Use LLaDA2.0 or 2.1."
            )
        if family.sampler == "llada2" and re.search(r"(?i)llada.?2[._]1", name):
            return usage.but({"sampler": "llada21"})
        if family.sampler == "dllm_mdlm" and "bd3lm" in name.lower():
            return usage.but({"sampler": "dllm_bd3lm"}).trained_in_blocks(32)
        return usage

    def is_implied(self, family: Family, name: str) -> bool:
        """Whether config.json says all of this, so that a folder of this name needs no file."""
        try:
            return all(vars(self) == vars(self.by_name(family, of)) for of in ("", name))
        except UserError:
            return False

    def but(self, changes: Json) -> Self:
        return self.parse(self.model_dump() | changes, f"In {USAGE}, ")

    def trained_in_blocks(self, length: int) -> Self:
        """A bidirectional model learns blocks that begin with the response. 0 changes nothing."""
        if not length:
            return self
        start = self.block_causal if self.block_length else "from_response"
        return self.but({"block_length": length, "block_causal": start})

    def applied_to(self, config: ModelConfig) -> ModelConfig:
        if self.block_length and not config.can_use_blocks:
            raise UserError("This model cannot work block by block. Leave out block_length.")
        return dataclasses.replace(
            config,
            block_length=self.block_length,
            block_causal=self.block_causal,
            flow_strength=(self.flow or {}).get("strength", USUAL_FLOW_STRENGTH),
        )

    def save(self, folder: Path) -> None:
        content = {"format_version": FORMAT_VERSION} | self.model_dump(mode="json")
        storage.write_json(folder / USAGE, content)


def stored_in(folder: Path) -> Json:
    if not (folder / USAGE).is_file():
        return {}
    content = storage.read_versioned(folder / USAGE, FORMAT_VERSION)
    return {key: value for key, value in content.items() if key != "format_version"}


def block_length_of_training(result: Path) -> int:
    """Before version 0.2, only a training's own config said how its result was trained."""
    path = result.parent / "config.json"
    if result.name != "model" or not path.is_file():
        return 0
    return int(storage.read_json(path).get("config", {}).get("block_length", 0))
