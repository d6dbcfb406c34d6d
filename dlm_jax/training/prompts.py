"""The prompts that a policy or an alignment is trained on, and decoding them with a trace."""

import dataclasses
import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from dlm_jax import hosts
from dlm_jax.checkpoints import arrays
from dlm_jax.checkpoints.model import Description, Model
from dlm_jax.decoding.canvas import Canvas, Layout, bucket, new_row
from dlm_jax.decoding.engine import Engine
from dlm_jax.decoding.noise import row_key
from dlm_jax.decoding.rule import Rule
from dlm_jax.errors import UserError, require_choice
from dlm_jax.inference.generation import read_row
from dlm_jax.inference.request import Request
from dlm_jax.inference.sampler import LOOP_SETTINGS, Sampler
from dlm_jax.methods.ordering.schedules import FixedCount
from dlm_jax.storage import Json, digest
from dlm_jax.tasks.code import sandbox
from dlm_jax.tasks.data.published import NotAtHand
from dlm_jax.tasks.data.source import Source, Wording
from dlm_jax.tasks.grading import grade_all
from dlm_jax.tasks.prompting import prepare, texts_of
from dlm_jax.tasks.protocol import Protocol
from dlm_jax.tasks.task import Example
from dlm_jax.tasks.user_functions import OwnTask
from dlm_jax.training.config import T, TrainingConfig, split_off_validation
from dlm_jax.training.trainer import Progress

_BY_COLUMN = ("tokens", "live", "masked", "commit_step", "confidence", "script")


class PromptConfig(TrainingConfig, OwnTask):
    model: str
    """The denoiser, which stays frozen."""
    adapter: str = ""
    """An alignment to merge into it."""
    task: str | tuple[str, ...] = ""
    """The task, or tasks, whose training split gives the prompts."""
    protocol: str = ""
    protocol_changes: Json = {}
    wording: Wording = "published"
    data: str = ""
    fields: Json = {}
    settings: Json = {}
    """The sampler's settings. Train under the cache that you will decode with."""
    prompts: NonNegativeInt = 0
    """How many to read, shared equally by the tasks at hand; 0 for all."""
    validation: PositiveInt = 128
    """How many of them to hold out, up to a tenth."""
    longest_prompt: NonNegativeInt = 0
    """Leave out longer prompts. None is ever cut."""
    allow_code: bool = False
    """It must be on if the reward runs programs."""
    seats: NonNegativeInt = 0
    """How many rows are decoded at once; 0 for 16 on each data shard."""


class TrainingPrompt(NamedTuple):
    task: str
    protocol: Protocol
    example: Example
    tokens: list[int]


DecodeShard = Callable[[Sequence[TrainingPrompt], str], arrays.Arrays]
"""A function of some prompts and the name of their file, which gives that file's content."""


class PromptSet:
    def __init__(self, config: PromptConfig, model: Description) -> None:
        """Reads and checks the prompts. Needs no weights."""
        self.config, self.described, self.model = config, model, model.config
        self.left_out: list[str] = []
        self.shortfalls: list[str] = []
        if not config.model or not config.task:
            raise UserError("This training needs a model and a task.")
        for key in config.settings:
            require_choice("setting", key, LOOP_SETTINGS)
        tasks = [config.task] if isinstance(config.task, str) else list(config.task)
        found = self._read_shares(tasks)
        prompts = [prompt for own, _ in found for prompt in own]
        fitting = [e for e in prompts if len(e.tokens) <= (config.longest_prompt or np.inf)]
        if len(fitting) < len(prompts):
            self.left_out.append(f"{len(prompts) - len(fitting)} prompts that are too long")
        if len(fitting) < 2:
            raise UserError(
                "Fewer than two prompts are left. Raise prompts, longest_prompt or the run's limit."
            )
        shuffled = [fitting[at] for at in np.random.default_rng(0).permutation(len(fitting))]
        self.held_out, self.training = split_off_validation(shuffled, config.validation)

        settings: Json = {"length": found[0][1], **prompts[0].protocol.settings}
        settings |= config.settings
        settings |= {"length": 0} if prompts[0].protocol.infill else {}
        self.reference = Sampler(FixedCount(1), **settings)
        self.reference.check_fits(model.config)
        self.reference = self.reference.for_model(model.config)
        if self.reference.drafts:
            raise UserError("Training learns from single steps. Set settings.drafts=0.")
        for prompt in shuffled:
            Request(prompt.example.id, prompt.tokens).check(model.config, self.reference)
        # All rows are stored in one layout, so that they can be stacked.
        self.widest = Request(0, [-1] * max(len(prompt.tokens) for prompt in shuffled))
        if any(model.config.mask_id in prompt.tokens for prompt in shuffled):
            self.widest.prompt[0] = model.config.mask_id or 0
        self.layout = self.widest.layout(model.config, self.reference)
        content = [[prompt.example[:3], prompt.tokens] for prompt in shuffled]
        self.fingerprint = digest(json.dumps([len(self.held_out), content]))

    def _read_shares(self, tasks: list[str]) -> list[tuple[list[TrainingPrompt], int]]:
        """The tasks that are at hand share the prompts equally."""
        config, found = self.config, {}
        for name in tasks:
            try:
                found[name] = self._read(name, -(-config.prompts // len(tasks)))
            except NotAtHand:
                if len(tasks) == 1 or not config.data:
                    raise
                self.left_out.append(f"{name}, whose training file is not among the data")
        if not found:
            raise UserError(f"{config.data} has no training data for {' or '.join(tasks)}.")
        if config.prompts and len(found) < len(tasks):
            return self._read_shares(list(found))
        return list(found.values())

    def _read(self, name: str, limit: int) -> tuple[list[TrainingPrompt], int]:
        config, task = self.config, self.config.get_task(name)
        source = Source(config.data, config.fields, "train", config.wording)
        suite = prepare(task, self.protocol_of(name), source, limit, self.described)
        self.shortfalls += [f"{name}: {note}" for note in suite.shortfalls]
        pairs = zip(suite.examples, suite.prompts.tokens, strict=True)
        own = [TrainingPrompt(name, suite.protocol, example, prompt) for example, prompt in pairs]
        return own, suite.prompts.response_length

    def protocol_of(self, task: str) -> Protocol:
        config = self.config
        length = {key: value for key, value in config.settings.items() if key == "length"}
        protocol = config.get_task(task).protocol(config.protocol)
        return protocol.for_model(self.model).changed(config.protocol_changes | length)

    def require_grading(self) -> None:
        for name, protocol in {of.task: of.protocol for of in self.training}.items():
            if self.config.get_task(name).runs_code(protocol):
                if not self.config.allow_code:
                    raise UserError(
                        "The reward runs the model's code. Add --config.allow_code=True."
                    )
                sandbox.check_can_run()

    def sampler(self, rule: Rule, **changes: Any) -> Sampler:
        return dataclasses.replace(self.reference, rule=rule, **changes)

    def calls_to_trace(self, wanted: int) -> int:
        """How many calls of a row to keep. Asking for 0 keeps them all."""
        return min(filter(None, [wanted, self.reference.budget, self.layout.span]))

    def row(self, prompt: TrainingPrompt, sample: int = 0) -> Canvas:
        key = row_key(self.config.seed, f"{prompt.task}/{prompt.example.id}", sample)
        return new_row(
            0, prompt.tokens, self.reference.length, self.model.mask_id, key, self.layout
        )

    def decode(
        self, model: Model, sampler: Sampler, rows: Sequence[Canvas], traced_calls: int = 0
    ) -> list[Canvas]:
        """The finished rows, in order. Each keeps the notes of up to `traced_calls` calls."""
        # An RL rollout leaves what it did not choose as mask tokens, which a rule otherwise cannot.
        decoder = sampler.decoder(dataclasses.replace(self.model, mask_id=None))
        engine = Engine(model.network, decoder, self.config.seats or None, traced_calls)
        layout, spare = _narrowed(self.widest.layout(self.model, sampler), rows)
        numbered = (row._replace(number=np.array(at, np.int32)) for at, row in enumerate(rows))
        engine.add(layout, (_without_columns(row, spare) for row in numbered), len(rows))
        done: list[Canvas] = []
        while not engine.is_finished:
            done += engine.step()
        done.sort(key=lambda row: int(row.number))
        return [_with_columns_of(row, end, spare) for row, end in zip(rows, done, strict=True)]

    def scores(
        self, model: Model, prompts: Sequence[TrainingPrompt], rows: Sequence[Canvas]
    ) -> np.ndarray:
        """Grade each row, by the config's grader if any. A row that still shows a mask is wrong."""

        def grade() -> list[float]:
            scores, mask = [0.0] * len(rows), model.config.mask_id
            unmasked = [at for at, row in enumerate(rows) if mask not in row.tokens[row.live]]
            for name in dict.fromkeys(prompt.task for prompt in prompts):
                own = [at for at in unmasked if prompts[at].task == name]
                outputs = [_output(model, prompts[at], rows[at]) for at in own]
                extractor = next(e.protocol.extractor for e in prompts if e.task == name)
                task = self.config.get_task(name)
                grades = grade_all(task.grader(task.rewards.get(extractor, extractor)), outputs)
                for at, found in zip(own, grades, strict=True):
                    scores[at] = float(found.correct if found.score is None else found.score)
            return scores

        return np.array(hosts.from_leader(grade))


ReadPrompts = Callable[[PromptConfig, Description], PromptSet]


def _narrowed(layout: Layout, rows: Sequence[Canvas]) -> tuple[Layout, int]:
    """Drop the padding that none of these rows needs, and say how many columns that was.

    Rows are stored as wide as the longest prompt of the data set, which few batches come near.
    """
    longest = max(int(row.live[: layout.response_start].sum()) for row in rows)
    spare = max(0, layout.response_start - bucket(longest)) if layout.first_mask else 0
    columns = ("response_start", "length", "block_origin", "first_mask")
    return layout._replace(**{name: getattr(layout, name) - spare for name in columns}), spare


def _without_columns(row: Canvas, count: int) -> Canvas:
    cut = jax.tree.map(lambda field: field[count:], {of: getattr(row, of) for of in _BY_COLUMN})
    return row._replace(response_start=row.response_start - count, **cut)


def _with_columns_of(start: Canvas, end: Canvas, count: int) -> Canvas:
    """Undo `_without_columns` on a finished row, given that row as it began."""
    fields = ({name: getattr(row, name) for name in _BY_COLUMN} for row in (start, end))
    whole = jax.tree.map(lambda before, after: np.concatenate([before[:count], after]), *fields)
    return end._replace(response_start=start.response_start, **whole)


def _output(model: Model, prompt: TrainingPrompt, row: Canvas) -> tuple[Json, str]:
    result = read_row(model, Request(prompt.example.id, prompt.tokens), row)
    texts = texts_of(result, prompt.protocol, model.tokenizer)
    return prompt.example.row, prompt.protocol.cut(*texts)


def in_shards(
    prompts: Sequence[TrainingPrompt],
    size: int,
    folder: Path,
    part: str,
    decode: DecodeShard,
    progress: Progress,
) -> list[Path]:
    """Save what `decode` makes of each `size` prompts in a file, unless a stopped job did so."""
    paths = []
    with hosts.deferred_stop() as stop:
        for start in range(0, len(prompts), size):
            own, path = prompts[start : start + size], folder / f"{part}-{start:07d}.safetensors"
            if not hosts.from_leader(path.exists):
                hosts.from_leader(functools.partial(arrays.write, path, decode(own, path.name)))
            paths.append(path)
            progress(f"decoding the {part} prompts", start + len(own), len(prompts), "")
            if stop():
                break
    return paths


def stacked(trees: Sequence[T]) -> T:
    """Join trees of arrays along their first axis."""
    return cast(T, jax.tree.map(lambda *parts: np.concatenate(parts), *trees))


def picked(tree: T, which: np.ndarray) -> T:
    return cast(T, jax.tree.map(lambda part: part[which], tree))
