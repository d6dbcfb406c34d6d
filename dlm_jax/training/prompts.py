"""The prompts that a policy or an alignment is trained on, and decoding them with a trace."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from dlm_jax import hosts, storage
from dlm_jax.checkpoints import arrays
from dlm_jax.checkpoints.model import Description, Model
from dlm_jax.decoding.rule import Rule
from dlm_jax.errors import UserError, require_choice
from dlm_jax.inference.engine import Engine
from dlm_jax.inference.generation import in_order
from dlm_jax.inference.request import Request
from dlm_jax.inference.results import Generation
from dlm_jax.inference.sampler import LOOP_SETTINGS, Sampler
from dlm_jax.inference.shapes import Size, bucket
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

_REWARDS, _KEPT_ROLLOUTS = "rewards.json", 32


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
        self.layout = self.widest.layout(
            model.config, self.reference, self._size(self.widest.prompt)
        )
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

    def _size(self, prompt: list[int]) -> Size:
        length = self.reference.length
        return Size(min(bucket(len(prompt)), self.model.max_length - length), length)

    def in_turn(self, step: int) -> list[TrainingPrompt]:
        """A step's prompts. Each epoch goes through all of them, in an order of its own."""

        @functools.cache
        def order(epoch: int) -> np.ndarray:
            return np.random.default_rng([self.config.seed, epoch]).permutation(len(self.training))

        size = self.config.batch_size
        turns = (divmod(at, len(self.training)) for at in range((step - 1) * size, step * size))
        return [self.training[order(epoch)[at]] for epoch, at in turns]

    def request(self, prompt: TrainingPrompt, sample: int = 0, widest: bool = False) -> Request:
        """Where a prompt may have blanks, a rule sees its columns, so all get the `widest` size."""
        is_own = self.layout.first_mask and not widest
        size = self._size(prompt.tokens if is_own else self.widest.prompt)
        return Request(f"{prompt.task}/{prompt.example.id}", prompt.tokens, sample, fixed_size=size)

    def decode(
        self, model: Model, jobs: Iterable[tuple[Request, Sampler]], most_notes: int | None = None
    ) -> list[Generation]:
        """The results, in order. Each keeps the notes of up to `most_notes` calls."""
        engine = Engine(model, self.config.seats or None, expects_more=False)
        for request, sampler in jobs:
            engine.add(request, sampler, self.config.seed, most_notes=most_notes)
        return in_order(engine)

    def scores(
        self,
        prompts: Sequence[TrainingPrompt],
        results: Sequence[Generation],
        folder: Path | None = None,
    ) -> np.ndarray:
        """Grade each result. A training's `folder` keeps a few, by which its reward is known."""

        def output(prompt: TrainingPrompt, result: Generation) -> Json:
            text = prompt.protocol.cut(*texts_of(result, prompt.protocol, self.described.tokenizer))
            return {"task": prompt.task, "example": prompt.example.row, "text": text}

        def grade() -> list[float]:
            scores = self._scores(outputs := list(map(output, prompts, results)))
            if folder:
                _keep_some(
                    folder / _REWARDS,
                    [of | {"score": score} for of, score in zip(outputs, scores, strict=True)],
                )
            return scores

        return np.array(hosts.from_leader(grade))

    def has_same_rewards(self, folder: Path) -> bool:
        """A grader cannot be compared with an earlier one, but its scores can."""
        kept = _kept_rollouts(folder / _REWARDS)
        return bool(np.allclose(self._scores(kept), [of["score"] for of in kept]))

    def _scores(self, outputs: list[Json]) -> list[float]:
        scores = [0.0] * len(outputs)
        for name in dict.fromkeys(of["task"] for of in outputs):
            own = [at for at, output in enumerate(outputs) if output["task"] == name]
            task, extractor = self.config.get_task(name), self.protocol_of(name).extractor
            grader = task.grader(task.rewards.get(extractor, extractor))
            grades = grade_all(
                grader, [(outputs[at]["example"], outputs[at]["text"]) for at in own]
            )
            for at, found in zip(own, grades, strict=True):
                scores[at] = float(found.correct if found.score is None else found.score)
        return scores

    def require_apart_from(self, tested: Sequence[list[int]]) -> None:
        """Refuse training prompts that mostly are test prompts, or that hold most of those."""
        own = {tuple(prompt.tokens) for prompt in self.training + self.held_out}
        known = set(map(tuple, tested))
        if len(known) > 1 and 2 * len(own & known) > min(len(own), len(known)):
            raise UserError(
                f"{len(own & known)} training examples are test examples too. Give each split its "
                "own: a function for examples must look at its argument."
            )


def _kept_rollouts(path: Path) -> list[Json]:
    return list(storage.read_json(path)["rollouts"]) if path.is_file() else []


def _keep_some(path: Path, rollouts: list[Json]) -> None:
    """Keep the first few rollouts that scored anything, and the first few that did not."""
    kept = _kept_rollouts(path)
    both = [
        [of for of in kept + rollouts if bool(of["score"]) == has_score]
        for has_score in (True, False)
    ]
    if len(chosen := both[0][:_KEPT_ROLLOUTS] + both[1][:_KEPT_ROLLOUTS]) > len(kept):
        storage.write_json(path, {"rollouts": chosen})


ReadPrompts = Callable[[PromptConfig, Description], PromptSet]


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
