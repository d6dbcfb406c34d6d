"""A loaded model, trained further on a user's prompts and responses."""

import dataclasses
import functools
import json
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh
from pydantic import NonNegativeInt, PositiveInt

from dlm_jax import hosts, sharding
from dlm_jax.checkpoints import peft
from dlm_jax.checkpoints.convert import write_network
from dlm_jax.checkpoints.identity import layers_checksum
from dlm_jax.checkpoints.model import base_sums, describe, fingerprints, load_as_stored
from dlm_jax.errors import UserError, notify
from dlm_jax.inference.shapes import bucket
from dlm_jax.models import adaptation
from dlm_jax.models.adaptation import Changes
from dlm_jax.models.network import Network
from dlm_jax.storage import Json, digest
from dlm_jax.tasks.data.rows import name_of
from dlm_jax.tasks.data.source import Source
from dlm_jax.training.config import split_off_validation
from dlm_jax.training.denoiser import conversations, from_causal
from dlm_jax.training.denoiser.objective import Corpus, DenoiserConfig, LoRA, Sequences, pack
from dlm_jax.training.network import stacked
from dlm_jax.training.trainer import Progress

Pair = tuple[list[int], list[int]]


class FineTuningConfig(DenoiserConfig):
    model: str
    """Any that `load` opens. The result keeps its layout and tokenizer."""
    data: str
    """A file or a hub data set of prompts and responses, of chats, or of plain text."""
    fields: Json = {}
    """Our name for a column, mapped to yours."""
    limit: NonNegativeInt = 0
    """How many rows to read; 0 for all."""
    length: NonNegativeInt = 0
    """A row with more tokens is an error that names its line. None is cut."""
    skip_long: bool = False
    """Skip such rows instead."""
    chat: bool = True
    """Put a prompt into the chat template, if the model has one."""
    validation: PositiveInt = 64
    """How many rows to hold out, up to a tenth of them."""
    lora: LoRA = LoRA()
    to_diffusion: bool = False
    """Turn a causal model into a diffusion model, and train it as one."""

    @property
    def low_rank(self) -> LoRA:
        return self.lora


class FineTuning:
    def __init__(self, config: FineTuningConfig) -> None:
        for name in ("model", "data"):
            if not getattr(config, name):
                raise UserError(f"Fine-tuning needs --config.{name}.")
        self._config, self._described = config, describe(config.model)
        self.model = self._described.config
        if config.to_diffusion:
            self.model = from_causal.config_of(self._described)
        if config.lora.alpha and not config.lora.rank:
            raise UserError("lora.alpha scales a LoRA. Set lora.rank too.")
        # An adapter cannot say that attention has become bidirectional.
        self._saves_adapter = bool(config.lora.rank) and not config.to_diffusion
        if self._saves_adapter and self._described.peft:
            raise UserError(
                f"{config.model} is an adapter, and adapters do not stack. Merge it first, with "
                "`dlm convert BASE FOLDER --adapter ADAPTER`."
            )
        most = min(config.length or self.model.max_length, self.model.max_length)
        source = Source(config.data, config.fields, "train")
        pairs, self._skipped, unused, has_chats = [], 0, set[str](), False
        for place, row in source.read(source.files(None), conversations.COLUMNS, self._encode):
            unused |= {*row["unused"]}
            has_chats |= row["is_chat"]
            if (size := len(row["prompt"]) + len(row["response"])) <= most:
                self.model.check_length(size, place)
                pairs.append((row["prompt"], row["response"]))
            elif config.skip_long:
                self._skipped += 1
            else:
                raise UserError(
                    f"{place} has {size} tokens, and the limit is {most}. Nothing is cut: shorten "
                    "it, raise --config.length, or add --config.skip_long=True."
                )
            if len(pairs) == config.limit > 0:
                break
        if unused := unused - {name_of(str(of).split(".")[0]) for of in config.fields.values()}:
            notify(
                f"These fields of {config.data} are not trained on: {', '.join(sorted(unused))}."
            )
        usage = self._described.usage.trained_in_blocks(config.block_length)
        has_template = self._described.tokenizer.has_chat_template
        self._usage = usage.but({"chat": has_chats or not has_template, "base_layers": ""})
        self.model = self._usage.applied_to(self.model)
        if len(pairs) < 2:
            raise UserError(f"{config.data} needs two rows that fit: one is for validation.")
        shuffled = [pairs[at] for at in np.random.default_rng(0).permutation(len(pairs))]
        self._held_out, self._pairs = split_off_validation(shuffled, config.validation)
        self._most, self.length = most, min(most, bucket(max(map(_size, pairs))))

    def start(self, mesh: Mesh, seed: int) -> tuple[Network, Json]:
        dtype = self._config.dtype if self._saves_adapter else "float32"
        loaded = load_as_stored(self._config.model, dtype, mesh, self._described, spread=True)
        data = digest(json.dumps([self._held_out, self._pairs]))
        read = fingerprints(loaded) | {"data": data}  # Stacking uses up the loaded weights.
        self._base_layers = layers_checksum(base_sums(loaded))
        network = stacked(loaded.network)
        if self._config.to_diffusion:
            network = from_causal.converted(network, self.model)
        return dataclasses.replace(network, config=self._usage.applied_to(network.config)), read

    def corpus(self, batch_size: int, folder: Path, progress: Progress) -> Corpus:
        count = len(self._pairs)
        progress("rows to train on", count, count, f"({self._skipped} too long, and skipped)")

        @functools.lru_cache(2)
        def order(epoch: int) -> np.ndarray:
            return np.random.default_rng([self._config.seed, epoch]).permutation(count)

        def draw(step: int, rng: np.random.Generator) -> Sequences:
            turns = range((step - 1) * batch_size, step * batch_size)
            return self._batch([self._pairs[order(at // count)[at % count]] for at in turns])

        return Corpus(draw, self._batch(self._held_out))

    def save(self, folder: Path, network: Network) -> None:
        described = self._described
        if self._config.to_diffusion:
            return from_causal.save(folder, network, described, self._usage)
        usage = self._usage
        if described.peft:
            merged = (*usage.merged_adapters, peft.PeftAdapter(described.peft.path).fingerprint())
            usage = usage.but({"merged_adapters": merged})
        write_network(folder, network, described.copy_tokenizer, described.settings, usage)

    def save_changes(self, folder: Path, base: Network, changes: Changes) -> None:
        """Save a LoRA as PEFT does or, where that cannot describe the result, merged."""
        lora, described = self._config.lora, self._described
        if not self._saves_adapter:
            with jax.default_matmul_precision("highest"):
                layers = adaptation.merged(lora.beside(base.weights, changes)["layers"])
            weights = base.weights | {"layers": layers}
            return self.save(folder, dataclasses.replace(base, weights=weights))
        factors, alpha = sharding.to_host(changes), lora.alpha or lora.rank
        hosts.from_leader(lambda: self._usage.but({"base_layers": self._base_layers}).save(folder))
        hosts.from_leader(
            lambda: peft.save(folder, factors, alpha, described.family, described.base)
        )

    def _encode(self, row: Json) -> Json:
        found = conversations.encode(row, self._described.tokenizer, self._config.chat)
        if self.model.shifted and not found["prompt"]:
            if "text" not in row:
                raise UserError(
                    "this model needs a prompt to predict the first token from. Add one."
                )
            found["prompt"] = list(self.model.end_ids[:1])  # It separates documents.
        ends = self._described.tokenizer.turn_end_ids * found["is_chat"]
        found["response"] += [id_ for id_ in self.model.end_ids[:1] if id_ not in ends]
        return found

    def _batch(self, pairs: list[Pair]) -> Sequences:
        """A diffusion model learns to pad with end tokens: that is how it ends an answer early."""
        longest = max(map(_size, pairs))
        ends = [] if self.model.causal else list(self.model.end_ids[:1])
        padded = [(pair[0], pair[1] + ends * (longest - _size(pair))) for pair in pairs]
        return pack(padded, min(self._most, bucket(longest)))


def _size(pair: Pair) -> int:
    return len(pair[0]) + len(pair[1])
