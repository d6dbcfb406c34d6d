"""A run's decoding, laid out before any weight is read: a stage for each point, split and seed."""

import functools
import itertools
from typing import NamedTuple

from dlm_jax.checkpoints.model import Description
from dlm_jax.checkpoints.tokenizer import Tokenizer
from dlm_jax.errors import UserError, require_integer
from dlm_jax.inference.request import Request
from dlm_jax.inference.sampler import Sampler
from dlm_jax.methods.templates import baselines
from dlm_jax.methods.templates.files import read_templates
from dlm_jax.methods.templates.syntax import Template, parse
from dlm_jax.models.config import ModelConfig
from dlm_jax.runs.config import RunConfig
from dlm_jax.runs.denoisers import Denoisers
from dlm_jax.runs.policies_and_adapters import PoliciesAndAdapters
from dlm_jax.runs.sweep import SweepPoint, as_json
from dlm_jax.storage import Json
from dlm_jax.tasks.data.source import Source
from dlm_jax.tasks.prompting import Suite, prepare, without_test_prompts
from dlm_jax.tasks.registry import get_task


class Stage(NamedTuple):
    point: SweepPoint
    model: ModelConfig
    suite: Suite
    sampler: Sampler
    requests: list[Request]
    seed: int
    is_validation: bool
    tokenizer: Tokenizer

    @property
    def record_key(self) -> str:
        own = {"protocol": self.suite.protocol.name, "seed": self.seed}
        return record_key(self.point.record_fields | own)


def record_key(record: Json) -> str:
    """A text that the records of one stage share with no others of their split."""
    keys = "task", "protocol", "method", "settings", "training_seed", "seed"
    return as_json([record.get(key) for key in keys])


def stages_of(
    config: RunConfig, points: list[SweepPoint], denoisers: Denoisers, learned: PoliciesAndAdapters
) -> list[Stage]:
    points = [point for point in points if point.decodes]
    tested = Source(config.data, config.fields, config.split, config.wording)
    if len(tasks := sorted({point.task for point in points})) > 1 and not tested.is_published:
        raise UserError(
            f"This config has the tasks {', '.join(tasks)}, and data is one file. Give a folder "
            "that holds them all, or choose one with --config.task=NAME."
        )
    splits = [(tested, config.limit)]
    if config.validation and points:
        holds_splits = tested.is_folder or get_task(tasks[0]).splits_files
        data = config.validation_data or (tested.data if holds_splits else "")
        fields = config.fields if config.validation_data else {}
        count = min(config.validation, config.limit or config.validation)
        splits.append((Source(data, fields, "validation", config.wording), count))
    protocols = {(point.task, point.protocol.name): point.protocol for point in points}

    @functools.cache
    def suite_of(task: str, protocol: str, split: int, model: Description) -> Suite:
        suite = prepare(config.get_task(task), protocols[task, protocol], *splits[split], model)
        is_users_own = split and (config.examples or not splits[split][0].is_published)
        if is_users_own and config.split != "validation":
            tested = suite_of(task, protocol, 0, model).prompts.tokens
            return without_test_prompts(suite, tested, "validation")
        return suite

    stages = []
    for split, point in itertools.product(range(len(splits)), points):
        model = denoisers.describe(point.model)
        suite = suite_of(point.task, point.protocol.name, split, model)
        sampler = point.sampler(suite.prompts.response_length, learned.policy)
        model = learned.adapted(model, point.learned.get("adapter", ""))
        requests = requests_of(suite, point.settings, config.templates, model, sampler.length)
        for seed in dict.fromkeys(config.seeds or (config.seed,)):
            stages.append(
                Stage(
                    point, model.config, suite, sampler, requests, seed, split > 0, model.tokenizer
                )
            )
        _check(stages[-1])
    for stage in stages:
        grown_counterpart(stage, stages)
    tests = {id(of.suite): of.suite for of in stages if not of.is_validation}.values()
    for recipe in learned.recipes.values() if config.examples and config.split == "test" else ():
        if recipe.prompts and recipe.config.examples:
            recipe.prompts.require_apart_from(
                [of for suite in tests for of in suite.prompts.tokens]
            )
    return stages


def grown_counterpart(control: Stage, stages: list[Stage]) -> int | None:
    """For a row that is arranged as_grown, find the earlier stage whose spans it copies."""
    settings = dict(control.point.settings)
    if settings.pop("arrangement", None) != baselines.AS_GROWN:
        return None
    for number, other in enumerate(itertools.takewhile(lambda of: of is not control, stages)):
        wanted = control.point.record_fields | {"settings": settings}
        is_alike = (other.point.record_fields, other.seed) == (wanted, control.seed)
        if is_alike and other.suite is control.suite:
            return number
    raise UserError("A row arranged as_grown must follow the same row without that arrangement.")


def requests_of(
    suite: Suite, settings: Json, named: Json, model: Description, length: int
) -> list[Request]:
    requests = list(map(Request, (example.id for example in suite.examples), suite.prompts.tokens))
    least = require_integer("least_span", settings.get("least_span", 0), least=0)
    for at, template in enumerate(_templates(suite, settings, named)):
        own = requests[at].with_template(template, model.tokenizer, length, least)
        assert own.template is not None
        arranged = baselines.arranged(own.template, settings.get("arrangement", "written"))
        requests[at] = own._replace(template=arranged)
    return requests


def _templates(suite: Suite, settings: Json, named: Json) -> list[Template]:
    """Return a template for each example, or none if the row has no template."""
    count = len(suite.examples)
    if {"template", "template_file"} <= settings.keys():
        raise UserError("A row takes template or template_file, not both. Set one to None.")
    if "template_file" in settings:
        found = read_templates(settings["template_file"])
        if isinstance(found, list) and len(found) < count:
            raise UserError(
                f"{settings['template_file']} has {len(found)} templates for {count} examples. "
                "Give one each, in their order."
            )
        return found[:count] if isinstance(found, list) else [found] * count
    if (text := settings.get("template")) is None:
        return []
    if callable(text := named.get(text, text)):
        return [parse(text(of.row), f"The template of {of.id}") for of in suite.examples]
    return [parse(text)] * count


def _check(stage: Stage) -> None:
    point, model, suite, sampler, requests = stage[:5]
    most = model.max_length
    too_long = [of for of in requests if len(of.prompt) + of.response_length(sampler) > most]
    if too_long and not get_task(point.task).own_prompts:
        longest = max(too_long, key=lambda request: len(request.prompt))
        raise UserError(
            f"{len(too_long)} of {len(requests)} prompts of {point.task} ({suite.protocol.name}) "
            f"are too long. {longest.id} has {len(longest.prompt)} tokens, the response "
            f"{longest.response_length(sampler)}, and this model reads at most {most}. "
            "Nothing is cut: lower --config.settings.length or --config.protocol_changes.shots, "
            "or let it read further with --config.max_length."
        )
    sampler.check_fits(model)
    for request in requests:
        request.check(model, sampler)
