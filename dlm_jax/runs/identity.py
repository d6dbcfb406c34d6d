"""What makes a run the same run, so that old results are never shown as those of changed code."""

import contextlib
import inspect
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal

from dlm_jax import sharding
from dlm_jax.decoding import loop
from dlm_jax.decoding.canvas import Canvas
from dlm_jax.decoding.method import Observation
from dlm_jax.decoding.rule import FromRule, needs_of
from dlm_jax.errors import UserError, in_users_code
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.network import Network
from dlm_jax.runs.config import RunConfig
from dlm_jax.runs.stages import Stage
from dlm_jax.runs.sweep import as_json
from dlm_jax.storage import Json, digest
from dlm_jax.tasks.function_identity import name_and_hash
from dlm_jax.tasks.user_functions import OWN_KEYS


def stored_config(config: RunConfig) -> Json:
    """Return the config as JSON. A user's function appears as its name and a hash of its source."""
    rows = [of | {"rule": _describe(of["rule"])} if "rule" in of else of for of in config.rows]
    named = {name: _describe(of) if callable(of) else of for name, of in config.templates.items()}
    own = {key: _with_names(getattr(config, key)) for key in (*OWN_KEYS, "policies", "adapters")}
    stored: Json = json.loads(as_json(vars(config) | own | {"rows": rows, "templates": named}))
    return stored


def _with_names(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_names(item) for key, item in value.items()}
    return name_and_hash(value) if callable(value) else value


def data_fingerprint(stages: Sequence[Stage], measured: list[np.ndarray]) -> str:
    """Hash the examples, their prompts and templates, and which rows share a method's name."""
    suites = {id(stage.suite): stage.suite for stage in stages}.values()
    content: list[object] = [
        part for suite in suites for part in ([of[:3] for of in suite.examples], suite.prompts)
    ]
    content += [of.template for stage in stages for of in stage.requests if of.template]
    content += [tokens.tolist() for tokens in measured]
    content += [stage.point.key for stage in stages if "rule" in stage.point.settings]
    return digest(json.dumps(content))


def rule_fingerprints(stages: Sequence[Stage]) -> dict[str, str]:
    """Hash what users' rules compute, whichever helpers, constants or files they read it from.

    A rule is traced, and its program is hashed. Another JAX or another `Observation` gives another
    program for the same rule, so the key names both, and only like is compared with like.
    """
    programs, tracer = {}, ""
    for stage in stages:
        if stage.point.rule is not None and not stage.model.causal:
            seen = _blank_observation(stage)
            tracer = tracer or _program(_typical_rule, stage.model, seen)
            programs[stage.point.key] = _program(stage.sampler.rule, stage.model, seen)
    name = f"program of the rules (jax {jax.__version__}, {tracer[:6]})"
    return {name: digest(json.dumps(programs))} if programs else {}


def _blank_observation(stage: Stage) -> Observation:
    request, model, sampler = stage.requests[0], stage.model, stage.sampler
    network = Network.abstract(model, sharding.make_mesh((1, 1), jax.local_devices()), "float32")
    row = request.row(0, 0, model, sampler)
    rows = jax.tree.map(lambda field: np.stack([field] * 2), row)
    decoder, layout = sampler.decoder(model), request.layout(model, sampler)

    def observe(network: Network, rows: Canvas) -> Observation:
        seen = loop.first_observation(network, decoder, layout, rows)
        return seen if needs_of(sampler.rule).response else seen.in_block()

    shapes: Observation = jax.eval_shape(observe, network, rows)
    return shapes


def _typical_rule(seen: Observation) -> Any:
    return seen.best(seen.uniform() + seen.written + seen.blocks_left, seen.mask_count)


def _program(rule: Any, model: ModelConfig, seen: Observation) -> str:
    method = FromRule(rule, model)
    try:
        traced = jax.make_jaxpr(lambda seen: method.step(method.init(seen), seen))(seen)
    except UserError:
        raise
    except Exception as error:  # A user's code may raise anything.
        hint = " If it reads a field of `seen` that is None, ask for that in its `needs`."
        raise UserError(in_users_code(error, "A rule") + hint * ("None" in str(error))) from error
    text = re.sub(r"0x[0-9a-f]+", "", str(traced))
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


def _describe(rule: Any) -> str:
    is_named = inspect.isclass(rule) or inspect.isroutine(rule)
    code, source = rule if is_named else type(rule), ""
    # The source of a class that the config itself defines cannot be found, but its method's can.
    for part in (code, vars(code).get("__call__", code)):
        with contextlib.suppress(OSError, TypeError):
            source += inspect.getsource(part)
    values = rule if isinstance(rule, tuple) else ()
    fields = (_describe(value) if callable(value) else repr(value) for value in values)
    return f"{code.__qualname__}@{digest(source + ','.join(fields))[:12]}"
