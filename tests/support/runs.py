"""Looking into run folders, and counting what a run decodes."""

import contextlib
import json
from pathlib import Path
from unittest import mock

from dlm_jax import Engine


def records(folder):
    return [json.loads(line) for line in Path(folder, "records.jsonl").read_text().splitlines()]


def rows(folder):
    return json.loads(Path(folder, "summary.json").read_text())["rows"]


def stored_files(folder):
    return {path: json.loads(path.read_text()) for path in Path(folder).glob("decodes/*/0*.json")}


def stored_count(folder):
    return sum(map(len, stored_files(folder).values()))


@contextlib.contextmanager
def decoded():
    """Yield a list that gains the sampler of each request that an engine is given."""
    samplers, add = [], Engine.add

    def counting(engine, request, sampler, *rest, **more):
        samplers.append(sampler)
        return add(engine, request, sampler, *rest, **more)

    with mock.patch.object(Engine, "add", counting):
        yield samplers
