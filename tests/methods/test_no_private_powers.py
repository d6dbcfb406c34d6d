"""Our own methods use nothing that a user's cannot, and wrappers compose or are refused by name."""

import ast
import re
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import dlm_jax
from dlm_jax import DAEDAL, AdaBlock, Decision, FixedCount, Flow, LoPA, Needs, Sampler, Wrapper
from dlm_jax.inference.generation import in_order
from dlm_jax.inference.request import Request
from dlm_jax.methods.budget import WithinBudget
from dlm_jax.methods.speculation import WithDrafts
from dlm_jax.methods.stopping import StopAtEnd
from tests.support import stubs
from tests.support.stubs import B, sure

ROOT = Path(__file__).parents[2]
PAPERS = ("lopa", "daedal", "adablock")
WRAPPERS = ("speculation", "templates/growth", "flow/method", "budget", "call_trace", "stopping")
DOCUMENTED = set(re.findall(r"^- `(\w+)", (ROOT / "docs/api.md").read_text(), re.MULTILINE))


def private_names(source):
    """What a file imports from dlm_jax or reads from its objects, although no doc shows it."""
    classes = (dlm_jax.Observation, dlm_jax.Decision, dlm_jax.Canvas, dlm_jax.Vocabulary, Wrapper)
    hidden = {name for of in classes for name in vars(of)} - DOCUMENTED - {"_replace", "needs"}
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found |= {of.name for of in node.names if of.name.startswith("dlm_jax")}
        elif isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("dlm_jax")):
            exported = dlm_jax.__all__ if node.module == "dlm_jax" else ()
            found |= {of.name for of in node.names if of.name not in exported}
        elif isinstance(node, ast.Attribute) and node.attr in hidden:
            found.add(node.attr)
    return found


@pytest.mark.parametrize("name", [*PAPERS, *WRAPPERS, "klass", "remdm", "prophet"])
def test_a_method_uses_only_public_names(name):
    source = (ROOT / f"dlm_jax/methods/{name}.py").read_text()
    assert not private_names(source)
    assert name not in PAPERS or source.count("\n") <= 90


def test_a_private_name_would_be_found():
    source = (
        "from dlm_jax.decoding.rule import decide\nfrom dlm_jax import Needs, errors\nseen.texts"
    )
    assert private_names(source) == {"decide", "errors", "texts"}


def test_the_loop_imports_no_method_and_only_the_engine_drives_a_batch():
    for path in (ROOT / "dlm_jax").rglob("*.py"):
        package, source = path.relative_to(ROOT / "dlm_jax").parts[0], path.read_text()
        assert package != "decoding" or "dlm_jax.methods" not in source, path
        assert package in ("decoding", "inference") or not re.search(
            r"\bBatch\(|engine\._", source
        ), path


def decode(rule, model=None, **settings):
    template = settings.pop("template", None)
    sampler = Sampler(rule, **{"length": 6} | settings)
    return dlm_jax.generate(model or sure(0.9), [[B]], sampler, template=template)[0]


class Counting(Wrapper):
    """Notes how many calls its state has lived through."""

    def init(self, seen):
        return super().init(seen), jnp.zeros_like(seen.step)

    def step(self, state, seen):
        decision, inner = super().step(state[0], seen)
        return decision._replace(notes=(decision.notes, state[1][:, 0])), (inner, state[1] + 1)


class Lasting(Counting):
    needs = Needs(lasting_state=True, response=True)


@pytest.mark.parametrize("is_lasting_outside", [True, False])
def test_each_wrappers_state_lasts_as_long_as_it_asks(is_lasting_outside):
    inner, outer = (Counting, Lasting) if is_lasting_outside else (Lasting, Counting)
    result = decode(outer(inner(FixedCount(1))), block_length=3)

    (_, of_inner), of_outer = result.notes
    lasting, by_block = (of_outer, of_inner) if is_lasting_outside else (of_inner, of_outer)
    assert (lasting.tolist(), by_block.tolist()) == ([0, 1, 2, 3, 4, 5], [0, 1, 2] * 2)
    assert result.noted_calls == list(range(6))


def test_a_sample_of_notes_is_the_same_however_the_calls_are_launched():
    def sampled(max_calls):
        engine, found = dlm_jax.Engine(sure(0.9), 1), []
        sampler = Sampler(Counting(FixedCount(1)), length=20)
        engine.add(Request(0, [B]), sampler, 0, most_notes=5)
        found = in_order(engine) if max_calls is None else []
        while not engine.is_finished:
            found += [result for _, result in engine.step(max_calls)]
        assert found[0].notes[1].tolist() == found[0].noted_calls
        return found[0].noted_calls

    assert sampled(None) == sampled(3) != list(range(5))
    assert len(sampled(3)) == 5


@pytest.mark.slow
def test_our_wrappers_give_the_same_as_rules_in_another_order():
    model = stubs.stub(
        *[{"a": p, "b": 1 - p} for p in np.linspace(0.9, 0.6, 6)], {"$": 0.55, "a": 0.45}
    )
    usual = decode(FixedCount(1), model, length=9, budget=7, stop_at_end=True, drafts=2)
    reordered = WithinBudget(StopAtEnd(FixedCount(1), (stubs.EOS,), "settled"), 7, True)

    assert decode(WithDrafts(reordered, 2), model, length=9) == usual
    assert usual.text == "aaaaa" and usual.nfe < 4


@pytest.mark.slow
def test_drafts_change_no_token_of_a_growing_template(model):
    settings = {"length": 0, "growth": 2, "growth_size": 2, "growth_cap": 2, "growth_until": 6}
    plain, drafted = (
        decode(FixedCount(1), model("llada"), template="A:{5} B:{6}", drafts=of, **settings)
        for of in (0, 2)
    )
    assert (drafted.tokens, drafted.span_sizes) == (plain.tokens, plain.span_sizes)
    assert sum(plain.span_sizes) > 11 and drafted.nfe < plain.nfe


@pytest.mark.parametrize(
    ("rule", "settings", "named"),
    [
        (LoPA(), {"drafts": 2}, "LoPA runs branches"),
        (WithDrafts(Counting(LoPA()), 2), {}, r"WithDrafts cannot be combined with .*branches"),
        (DAEDAL(), {"growth": 0.5}, "DAEDAL inserts masks"),
        (DAEDAL(), {"flow": Flow()}, "Drop DAEDAL or flow"),
        (AdaBlock(), {"budget": 4}, "AdaBlock adds blocks"),
        (
            AdaBlock(),
            {"block_causal": "from_prompt", "block_length": 2},
            "AdaBlock moves the blocks",
        ),
        (
            lambda seen: Decision(seen.masked, embedding_offset=seen.hidden),
            {"drafts": 1},
            "drafts cannot guess",
        ),
    ],
)
def test_a_combination_that_makes_no_sense_is_refused_by_name(rule, settings, named):
    with pytest.raises(dlm_jax.UserError, match=named):
        decode(rule, stubs.soft(sure(0.9)), **settings)


@pytest.mark.parametrize(
    "decide",
    [
        lambda seen: Decision(seen.masked & False, insert=jnp.ones_like(seen.token)),
        lambda seen: Decision(seen.masked, insert=jnp.full_like(seen.token, 99)),
        lambda seen: Decision(seen.masked & False, end_block=seen.was_run),
        lambda seen: Decision(seen.masked & False, origin=seen.with_block_length(0)),
        lambda seen: Decision(seen.masked & False, max_calls=seen.step + 2),
        lambda seen: Decision(seen.masked & False, branches=[seen], origin=seen.branch(1)),
    ],
)
def test_every_decode_ends_within_its_room_whatever_is_done_with_the_powers(decide):
    result = decode(Needs(room=5, longest_block=4, branches=1)(decide), block_length=3)
    assert result.text == "a" * len(result.text) and 6 <= len(result.text) <= 11


def test_hidden_states_outside_a_cached_block_must_be_asked_for():
    reads = Needs(response=True)(lambda seen: seen.hidden[..., 0] < 0)
    with pytest.raises(dlm_jax.UserError, match=r"Needs\(hidden=True\)"):
        decode(reads, cache="dual", block_length=3)
