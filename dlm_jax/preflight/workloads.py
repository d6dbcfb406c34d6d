"""What a config asks of the chips: each program that it runs, and on how many rows."""

import dataclasses
import functools
import math
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from dlm_jax import storage
from dlm_jax.checkpoints import families
from dlm_jax.checkpoints.locate import locate
from dlm_jax.checkpoints.model import Description
from dlm_jax.errors import UserError, require_integer
from dlm_jax.inference.request import Request
from dlm_jax.inference.sampler import Sampler
from dlm_jax.inference.shapes import ROWS_PER_DEVICE, bucket
from dlm_jax.methods.ordering.schedules import FixedCount
from dlm_jax.models.config import ModelConfig
from dlm_jax.preflight.programs import Aligning, Decoding, Program, Training
from dlm_jax.runs.config import RunConfig
from dlm_jax.runs.denoisers import Denoisers
from dlm_jax.runs.policies_and_adapters import PoliciesAndAdapters
from dlm_jax.runs.stages import requests_of, stages_of
from dlm_jax.runs.sweep import SweepPoint, points_of
from dlm_jax.storage import Json
from dlm_jax.tasks.prompting import Suite
from dlm_jax.tasks.registry import get_task
from dlm_jax.tasks.task import Example, Prompts
from dlm_jax.training.denoiser.fine_tuning import FineTuningConfig
from dlm_jax.training.denoiser.recipe import DenoiserRecipe
from dlm_jax.training.flow_alignment.config import AlignmentConfig
from dlm_jax.training.flow_alignment.recipe import AlignmentRecipe
from dlm_jax.training.policy_recipe import PolicyRecipe, RLConfig
from dlm_jax.training.post_training.config import GRPOConfig
from dlm_jax.training.post_training.recipe import PostTrainingRecipe
from dlm_jax.training.prompts import PromptConfig, PromptSet, ReadPrompts, TrainingPrompt
from dlm_jax.training.recipe import Recipe
from dlm_jax.training.registry import config_class, recipe_for

ASSUMED_TOKENS_PER_CALL = 4
"""This is for a rule that decides its own number of calls."""
_ASSUMED_PROMPT, _ASSUMED_RESPONSE, _ASSUMED_GAP = 1024, 256, 16
# Where no data are read, these stand in for their sizes.
_ASSUMED_EXAMPLES, _ASSUMED_TRAINING_PROMPTS = 1000, 7500
_TEST_EXAMPLES = {"gsm8k": 1319, "math500": 500, "math": 5000, "mmlu": 14042, "humaneval": 164}
_TEST_EXAMPLES |= {"mbpp": 500, "trip_planning": 1600}


class Workload(NamedTuple):
    program: Program
    remark: str
    key: str
    """The config key that decides how many rows are on the chips."""
    total: float
    """How many rows go through the program in all."""
    batch_size: int = 0
    """When decoding, the value of `key`."""
    calls: float = 1
    """The network calls that decode a row."""
    mean_prompt: float = 0
    at_once: int = 0
    """If positive, no more rows than this are ready at one time."""

    def rows(self, shards: int) -> int:
        """The rows on each data shard, as the config has them."""
        if isinstance(self.program, Decoding):
            return math.ceil(self.batch_size / shards) or ROWS_PER_DEVICE
        training = self.program.training
        return training.passes(training.batch_size, shards)[1] // shards

    def value_for(self, rows: int, shards: int) -> int:
        """The value of `key` that puts so many rows on each data shard."""
        return rows * shards if isinstance(self.program, Decoding) else rows


class _BlankPrompts(PromptSet):
    """A few prompts of one length, in the place of a training's data."""

    def __init__(self, config: PromptConfig, model: Description, length: int) -> None:
        self._length = min(length, config.longest_prompt or length)
        super().__init__(config.model_copy(update={"validation": 1}), model)

    def _read(self, name: str, limit: int) -> tuple[list[TrainingPrompt], int]:
        if get_task(name).own_prompts:  # These are generated, and decide the response's length.
            return super()._read(name, 2)
        protocol = self.protocol_of(name)
        tokens = _blank_prompt(self._length, protocol.infill, self.model)
        prompts = [TrainingPrompt(name, protocol, Example(at, {}), tokens) for at in range(2)]
        return prompts, protocol.length


def workloads_of(config: Json, prompt_length: int | None) -> list[Workload]:
    """Given a `prompt_length`, no data are read. No weights ever are."""
    prompt_set: ReadPrompts = PromptSet
    if prompt_length is not None:
        require_integer("--prompt-length", prompt_length, least=0)
        prompt_set = functools.partial(_BlankPrompts, length=prompt_length)
    if "train" not in config:
        run = RunConfig.of(config | {"allow_code": True})  # A plan runs none.
        return _of_run(run, PoliciesAndAdapters(run, prompt_set), prompt_length)
    training = config_class(config).parse(config)
    if isinstance(training, AlignmentConfig):
        return [_aligning(training, prompt_length, "")]
    if isinstance(training, FineTuningConfig) and prompt_length is not None:
        return [_fine_tuning(training, prompt_length)]
    if isinstance(training, PromptConfig):
        config = config | {"allow_code": True}
    return _of_recipe(recipe_for(config, prompt_set=prompt_set), prompt_length, "", "seats")


def _of_run(
    run: RunConfig, learned: PoliciesAndAdapters, prompt_length: int | None
) -> list[Workload]:
    denoisers, seeded = Denoisers(run), run.with_seeded_trainings()
    points = points_of(
        run,
        lambda name: denoisers.config_of(name) if name in seeded.models else _config_alone(name),
    )
    run = seeded
    found = list(_decodings(run, points, denoisers, learned, prompt_length))
    for name, denoiser in denoisers.recipes.items():
        found += _of_recipe(denoiser, prompt_length, f"models.{name}.")
    for (section, name), recipe in learned.recipes.items():
        seats = "batch_size" if "seats" not in getattr(run, section)[name] else ""
        prefix = f"{section}.{name}."
        found += _of_recipe(recipe, prompt_length, prefix, seats or f"{prefix}seats")
    if not found:
        raise UserError("This config neither decodes nor trains, so there is nothing to plan.")
    return found


def _decodings(
    run: RunConfig,
    points: list[SweepPoint],
    denoisers: Denoisers,
    learned: PoliciesAndAdapters,
    prompt_length: int | None,
) -> Iterator[Workload]:
    def workload(
        config: ModelConfig, sampler: Sampler, requests: list[Request], count: int, source: str
    ) -> Workload:
        sampler.check_fits(config)
        sampler = sampler.for_model(config)
        longest = max(requests, key=lambda of: len(of.prompt) + of.response_length(sampler))
        length = len(longest.prompt) + longest.response_length(sampler)
        config.check_length(length, "The prompt with its response")
        program = Decoding(config, run.dtype, sampler, longest, run.quantize)
        remark = f"The most demanding row, with prompts of {len(longest.prompt)} tokens ({source})."
        mean = statistics.fmean(len(request.prompt) for request in requests)
        return Workload(program, remark, "batch_size", count, run.batch_size, _calls(program), mean)

    @functools.cache
    def has_tokenizer(model: str) -> bool:
        names = [] if model in run.models else storage.names_in(locate(model, weights=False))
        return model in run.models or bool({"tokenizer.json", "vocab.json"} & set(names))

    def is_read(point: SweepPoint) -> bool:
        is_generated = get_task(point.task).own_prompts
        return has_tokenizer(point.model) and bool(prompt_length is None or is_generated)

    points = [point for point in points if point.decodes]
    for stage in stages_of(run, list(filter(is_read, points)), denoisers, learned):
        requests, source = stage.requests, "the task's longest"
        if prompt_length is not None:
            padding, source = [0] * prompt_length, "as given"
            requests = [
                of._replace(prompt=(of.prompt + padding)[:prompt_length]) for of in requests
            ]
        yield workload(stage.model, stage.sampler, requests, len(requests), source)

    length, source = prompt_length, "as given"
    if length is None:
        length, source = _ASSUMED_PROMPT, "assumed, for want of a tokenizer; see --prompt-length"
    for point in (point for point in points if not is_read(point)):
        model = denoisers.describe(point.model) if has_tokenizer(point.model) else None
        config = model.config if model else _config_alone(point.model)
        sampler = point.sampler(point.protocol.length or _ASSUMED_RESPONSE, learned.policy)
        prompt = _blank_prompt(length, point.protocol.infill, config)
        requests, template = [Request(0, prompt)], point.settings.get("template", "")
        if model and not callable(run.templates.get(template, template)):  # That reads an example.
            suite = Suite([Example(0, {})], Prompts([prompt], sampler.length), point.protocol)
            requests = requests_of(suite, point.settings, run.templates, model, sampler.length)
            learned.adapted(model, point.learned.get("adapter", ""))
        count = _TEST_EXAMPLES.get(point.task, _ASSUMED_EXAMPLES)
        count = sum(min(of, run.limit or of) for of in (count, run.validation))
        yield workload(config, sampler, requests, count * len(run.seeds or [0]), source)


def _of_recipe(
    recipe: Recipe, prompt_length: int | None, prefix: str, seats: str = ""
) -> list[Workload]:
    """`prefix` leads to the training's keys, and `seats` is the key for the rows it decodes."""
    if isinstance(recipe, AlignmentRecipe):
        return [_aligning(recipe.config, prompt_length, prefix)]
    if isinstance(recipe, PostTrainingRecipe):
        return _post_training(recipe, prefix, seats)
    if isinstance(recipe, DenoiserRecipe):
        program = Training(recipe.model, recipe.config, recipe.subject.length)
        return [_training(program, f"Training on sequences of {program.length} tokens.", prefix)]
    assert isinstance(recipe, PolicyRecipe)
    return [_policy_training(recipe, seats)]


def _post_training(recipe: PostTrainingRecipe, prefix: str, seats: str) -> list[Workload]:
    """It decodes responses, and then learns from them."""
    config, prompts = recipe.config, recipe.prompts
    count, at_once, passes = float(len(prompts.training)), 0, 2
    if isinstance(prompts, _BlankPrompts):
        count = config.prompts or _ASSUMED_TRAINING_PROMPTS
    if isinstance(config, GRPOConfig):
        at_once = config.batch_size * config.grpo.group
        count, passes = config.steps * at_once, 1 if config.grpo.estimator == "diffu_grpo" else 4
        updates = {"batch_size": at_once, "steps": config.steps * config.grpo.updates}
        config = config.model_copy(update=updates)
    decoding = Decoding(recipe.model, config.dtype, recipe.sampler, prompts.widest, "", True)
    sizes = count, config.seats, _calls(decoding), len(prompts.widest.prompt), at_once
    training = Training(recipe.model, config, prompts.layout.length, passes)
    return [
        Workload(decoding, "Decoding the responses that the model learns from.", seats, *sizes),
        _training(training, f"Training on sequences of {training.length} tokens.", prefix),
    ]


def _policy_training(recipe: PolicyRecipe, key: str) -> Workload:
    config, prompts = recipe.config, recipe.prompts
    program = Decoding(recipe.model, config.dtype, recipe.noting_sampler(), prompts.widest)
    count: float = len(prompts.training)
    if isinstance(prompts, _BlankPrompts):
        tasks = 1 if isinstance(config.task, str) else len(config.task)
        count = config.prompts or tasks * _ASSUMED_TRAINING_PROMPTS
    calls, at_once = float(prompts.layout.span), 0  # A teacher commits one token at each call.
    if isinstance(config, RLConfig):
        group = config.rl.group + config.rl.experts
        count = group * (config.steps * config.batch_size or count * config.epochs)
        calls, at_once = _calls(program), group * config.batch_size
    # A batch is padded to its own longest prompt.
    lengths, size = [len(prompt.tokens) for prompt in prompts.training], config.batch_size
    mean = statistics.fmean(max(lengths[at : at + size]) for at in range(0, len(lengths), size))
    remark = "The traced decoding that a policy learns from. Its own updates are far smaller."
    return Workload(program, remark, key, count, config.seats, calls, mean, at_once)


def _fine_tuning(training: FineTuningConfig, prompt_length: int) -> Workload:
    if not training.model:
        raise UserError("Fine-tuning needs --config.model.")
    config = _config_alone(training.model)
    most = min(training.length or config.max_length, config.max_length)
    if prompt_length >= most:
        raise UserError(f"A row has at most {most} tokens here. Give a shorter --prompt-length.")
    length = min(most, bucket(prompt_length + _ASSUMED_RESPONSE))
    remark = f"Training on sequences of {length} tokens: the given prompt and an assumed response."
    return _training(Training(config, training, length), remark, "")


def _aligning(training: AlignmentConfig, prompt_length: int | None, prefix: str) -> Workload:
    """The prompt is the longest that the config admits, so no data need be read."""
    config = _config_alone(training.model)
    usual = training.longest_prompt or _ASSUMED_PROMPT
    prompt = usual if prompt_length is None else prompt_length
    length = bucket(min(prompt, training.longest_prompt or prompt))
    length += training.settings.get("length", _ASSUMED_RESPONSE)
    length = training.test_bed.length if training.test_bed else min(length, config.max_length)
    remark = f"Alignment on sequences of {length} tokens."
    return _training(Aligning(config, training, length), remark, prefix)


def _training(program: Training | Aligning, remark: str, prefix: str) -> Workload:
    steps, batch_size = program.training.steps, program.training.batch_size
    key = f"{prefix}microbatch_size"
    return Workload(program, remark, key, steps * batch_size, at_once=batch_size)


def _calls(program: Decoding) -> float:
    sampler, request = program.sampler, program.request
    masks = request.response_length(sampler) + request.prompt.count(program.config.mask_id or -1)
    calls = masks / ASSUMED_TOKENS_PER_CALL
    if sampler.steps:
        calls = min(masks, sampler.steps * math.ceil(masks / (sampler.block_length or masks or 1)))
    elif isinstance(sampler.rule, FixedCount):
        calls = masks / sampler.rule.tokens
    return min(calls, sampler.budget or calls)


def _blank_prompt(length: int, has_gap: bool, config: ModelConfig) -> list[int]:
    gap = min(length, _ASSUMED_GAP) * has_gap
    return [config.mask_id or 0] * gap + [int(not config.mask_id)] * (length - gap)


def _config_alone(model: str) -> ModelConfig:
    settings = storage.read_json(locate(model, weights=False) / "config.json")
    config = families.identify(settings).config
    # Some families name these tokens only in their tokenizer. Any ids give the same program.
    return dataclasses.replace(config, mask_id=config.mask_id or 0, end_ids=config.end_ids or (1,))
