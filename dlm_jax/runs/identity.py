"""What a stored decode is known by, so that it is reused exactly when nothing behind it changed."""

import dataclasses
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal

from dlm_jax import sharding
from dlm_jax.decoding.loop import Memory, Step
from dlm_jax.decoding.rule import Wrapper
from dlm_jax.errors import UserError, in_users_code
from dlm_jax.inference.job import Job
from dlm_jax.inference.request import Request
from dlm_jax.inference.sampler import Sampler
from dlm_jax.models.devices import Device
from dlm_jax.models.network import Network
from dlm_jax.policies.policy import Policy
from dlm_jax.runs.stages import Stage
from dlm_jax.storage import digest


class Traced(Wrapper):
    """Makes an edited rule compile again. JAX knows a function only by its address."""

    program: str


def stage_key(stage: Stage, weights: str, program: str) -> str:
    """`weights` identifies the model and any adapter, and `program` a user's rule."""
    sampler, protocol = stage.sampler.for_model(stage.model), stage.suite.protocol
    # Defaults are left out, so that a later release can add a setting and keep the keys.
    settings = {
        field.name: _described(getattr(sampler, field.name))
        for field in dataclasses.fields(sampler)
        if field.name != "rule" and getattr(sampler, field.name) != field.default
    }
    rule: Any = _described(sampler.rule) if not program else [program, _arguments(sampler, stage)]
    # A stop string that holds a control token is applied before the text is stored.
    stops = [stop for stop in protocol.stop if stage.tokenizer.escape(stop) != stop]
    return digest(json.dumps([weights, rule, settings, stage.seed, protocol.infill, stops]))


def example_keys(requests: Sequence[Request], prompts: dict[int, str]) -> list[str]:
    """An id selects the noise, so it counts. `prompts` remembers the hashes of shared prompts."""
    for request in requests:
        if id(request.prompt) not in prompts:
            prompts[id(request.prompt)] = digest(json.dumps(request.prompt))
    return [digest(json.dumps([of.id, prompts[id(of.prompt)], of.template])) for of in requests]


def _described(part: Any) -> Any:
    """A built-in part of a sampler, as JSON."""
    if isinstance(part, Policy):
        return part.fingerprint()
    if dataclasses.is_dataclass(part) or hasattr(part, "_asdict"):
        fields = part._asdict() if isinstance(part, tuple) else vars(part)  # type: ignore[attr-defined]
        return [type(part).__name__, {name: _described(of) for name, of in fields.items()}]
    if callable(part):
        return part.__name__
    return float(part) if isinstance(part, int | float) else part


def _arguments(sampler: Sampler, stage: Stage) -> str:
    decoder, numbers = sampler.decoder(stage.model).split()
    return digest(*(np.asarray(of).tobytes().hex() for of in (*jax.tree.leaves(decoder), *numbers)))


def program_of(stage: Stage) -> str:
    """Hash what a user's rule computes, whichever helpers, constants or files it reads that from.

    This traces a whole step of the loop but for the layers. Empty for a built-in rule.
    """
    config, request = stage.model, stage.requests[0]
    if stage.point.rule is None or config.causal:
        return ""
    if config.mask_id not in request.prompt and not config.position_groups:
        request = Request(0, [int(not config.mask_id)])  # The hash must not depend on the data.
    sampler = stage.sampler.for_model(config)
    job = Job(
        0, request._replace(template=None), 0, config, sampler, *sampler.decoder(config).split()
    )
    layout, mesh = job.layout(), sharding.make_mesh((1, 1), jax.local_devices())
    row = jax.tree.map(lambda field: np.stack([field]), job.row(layout))
    step = Step(
        Network.abstract(config, Device(mesh), "float32"),
        job.decoder,
        layout,
        row.canvas,
        row.numbers,
        Memory(),
    )
    try:
        traced = jax.make_jaxpr(lambda step: step.blank())(step)
    except UserError:
        raise
    except Exception as error:  # A user's code may raise anything.
        raise UserError(in_users_code(error, "A rule")) from error
    text = re.sub(r"0x[0-9a-f]+", "", f"{traced}{job.decoder.needs}")
    return digest(text, *(np.asarray(of).tobytes().hex() for of in _constants(traced)))


def _constants(program: Any) -> Iterator[Any]:
    """Yield the values in a program and in those that it calls, which its printed form omits."""
    for value in program.consts if isinstance(program, ClosedJaxpr) else ():
        is_key = jnp.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key)
        yield jax.random.key_data(value) if is_key else value
    for equation in getattr(program, "eqns", ()):
        yield from (of.val for of in equation.invars if isinstance(of, Literal))
        for inner in jax.tree.leaves(equation.params):
            yield from _constants(inner)


def data_fingerprint(stages: Sequence[Stage], measured: Sequence[np.ndarray]) -> str:
    """Hash the examples, their prompts and templates, and which rows share a method's name."""
    suites = {id(stage.suite): stage.suite for stage in stages}.values()
    content: list[object] = [
        part for suite in suites for part in ([of[:3] for of in suite.examples], suite.prompts)
    ]
    content += [of.template for stage in stages for of in stage.requests if of.template]
    content += [tokens.tolist() for tokens in measured]
    content += [stage.point.key for stage in stages if "rule" in stage.point.settings]
    return digest(json.dumps(content))
