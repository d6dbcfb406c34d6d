"""What is known of a checkpoint before its weights are read."""

import copy
import dataclasses
from pathlib import Path

from dlm_jax import storage
from dlm_jax.checkpoints import families
from dlm_jax.checkpoints.adapters import AnyAdapter
from dlm_jax.checkpoints.locate import GENERATION_CONFIG, TOKENIZER_FILES, Folder, find_model
from dlm_jax.checkpoints.peft import PeftAdapter, usage_with_lora
from dlm_jax.checkpoints.tokenizer import Tokenizer
from dlm_jax.checkpoints.usage import Usage
from dlm_jax.errors import UserError


class Description:
    """A checkpoint's config and tokenizer, and the PEFT adapter that comes with it, if any."""

    def __init__(self, base: Folder | Path, peft: Folder | None = None) -> None:
        self.base, self.peft = base if isinstance(base, Folder) else Folder(base), peft
        self.folder = self._tokenizer_folder = folder = self.base.path
        self.settings = storage.read_json(folder / "config.json")
        self.family = families.identify(self.settings)
        self.usage = Usage.of(self.family, self.base)
        if peft and set(TOKENIZER_FILES) & set(storage.names_in(peft.path)):
            self._tokenizer_folder = peft.path
        config, path = self.family.config, folder / GENERATION_CONFIG
        generation = families.Settings(
            storage.read_json(path) if path.is_file() else {}, path.name
        ).end_ids
        named = (config.mask_id, *config.end_ids, *generation)
        self.tokenizer = Tokenizer(self._tokenizer_folder, named, self.family.thinking)
        mask_id = config.mask_id
        if mask_id is None and not config.causal:
            mask_id = self.tokenizer.mask_id
            if mask_id is None:
                raise UserError(f"{folder} names no mask token. Set one in tokenizer_config.json.")
        # Any of three files may name an end token. One outside the embedding cannot be written.
        others = (*generation, self.tokenizer.eos_id)
        known = [id_ for id_ in others if id_ is not None and id_ < config.vocab_size]
        end_ids = tuple(dict.fromkeys([*config.end_ids, *known, *self.tokenizer.turn_end_ids]))
        if peft:
            self.usage = usage_with_lora(self.usage, peft.path)
        self.config = self.usage.applied_to(
            dataclasses.replace(config, mask_id=mask_id, end_ids=end_ids)
        )
        self.config.check()

    @property
    def uses_chat_template(self) -> bool:
        return self.tokenizer.has_chat_template and self.usage.chat

    @property
    def revisions(self) -> dict[str, str]:
        """The commit that was read of each hub repository."""
        folders = filter(None, (self.base, self.peft))
        return {of.repository: of.path.name for of in folders if of.repository}

    def read_peft_adapter(self) -> PeftAdapter | None:
        """Read the adapter that comes with the checkpoint, and check that it fits."""
        adapter = PeftAdapter(self.peft.path) if self.peft else None
        if adapter:
            self._check_fits(adapter)
        return adapter

    def with_usage(self, usage: Usage) -> "Description":
        changed = copy.copy(self)
        changed.usage, changed.config = usage, usage.applied_to(self.config)
        return changed

    def with_adapter(self, adapter: AnyAdapter | None) -> "Description":
        """Describe the model with a further adapter, which is refused if it does not fit."""
        if adapter is None:
            return self
        if self.peft and isinstance(adapter, PeftAdapter):
            raise UserError(
                f"The model already has the PEFT adapter in {self.peft.path}, and takes no second "
                "one. Leave out the adapter, or give a model without one."
            )
        self._check_fits(adapter)
        return self.with_usage(adapter.usage_over(self.usage))

    def _check_fits(self, adapter: AnyAdapter) -> None:
        adapter.changes_to(self.family)
        merged = self.usage.merged_adapters
        if merged and adapter.fingerprint() in merged:
            raise UserError(
                f"The weights in {self.folder} already hold this adapter, which would be applied "
                "twice. Use that model alone, or the adapter with its original base."
            )

    def copy_tokenizer(self, destination: Path) -> None:
        """Copy the tokenizer's files, and generation_config.json, which may name end tokens."""
        paths = [self._tokenizer_folder / name for name in TOKENIZER_FILES]
        for path in [*paths, self.folder / GENERATION_CONFIG]:
            if path.is_file():
                storage.write_bytes(destination / path.name, path.read_bytes())


def describe(source: storage.PathLike) -> Description:
    return Description(*find_model(source))
