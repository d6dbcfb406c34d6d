"""Every pair of rule, family, template, cache, flow, drafts, budget and stopping."""

import itertools

import pytest

import dlm_jax
from dlm_jax import Flow, Sampler, UserError, scores
from dlm_jax.methods.ordering import schedules
from tests.support.policies import shaken, untrained
from tests.support.tiny import WIDTH

RULES = {
    "vanilla": lambda: schedules.Vanilla(3),
    "steps": lambda: schedules.FixedSteps(3, scores.margin),
    "count": lambda: schedules.FixedCount(2, scores.negative_entropy),
    "schedule": lambda: schedules.DreamSchedule(3),
    "remasking": lambda: schedules.Remasking(3),
    "threshold": dlm_jax.Threshold,
    "factor": dlm_jax.Factor,
    "bound": dlm_jax.EntropyBound,
    "klass": lambda: dlm_jax.KLASS(0.3, 0.5),
    "remdm": lambda: dlm_jax.ReMDM(6, 0.3),
    "prophet": lambda: dlm_jax.Prophet(2.0),
    "editing": lambda: dlm_jax.TokenEditing(0.5, 0.5, 2),
    "lopa": lambda: dlm_jax.LoPA(0.5, 2),
    "daedal": lambda: dlm_jax.DAEDAL(0.5, room=8, expansion=2, end_tokens=2),
    "adablock": lambda: dlm_jax.AdaBlock(0.5, 0.0, window=12, delimiters=tuple(range(30, 90))),
    "rl": lambda: dlm_jax.RLPolicy(shaken(untrained()), speed=0.5),
    "contraction": lambda: dlm_jax.Contraction(
        shaken(untrained("contraction", scope="block", hidden_width=WIDTH)), 0.6
    ),
}
GROWTH = {"growth": 0.9, "growth_size": 2, "growth_cap": 1}
SETTINGS = (
    {"plain": {}, "static": {}, "growing": GROWTH},
    {cache: {"cache": cache} for cache in ("none", "prefix", "dual")},
    {"commit": {}, "flow": {"flow": Flow()}},
    {"no_drafts": {}, "drafts": {"drafts": 2}},
    {"no_budget": {}, "budget": {"budget": 6}},
    {"no_stop": {}, "stop": {"stop_at_end": True}},
)
AXES = (RULES, ("llada", "dream", "modernbert", "qwen2", "sdar"), *SETTINGS)
REFUSED = {
    ("growing", "flow"): "cannot grow under a flow",
    ("growing", "budget"): "growth adds blocks",
    ("flow", "drafts"): "cannot be guessed",
    ("lopa", "drafts"): "LoPA runs branches",
    ("daedal", "growing"): "DAEDAL inserts masks",
    ("daedal", "flow"): "Drop DAEDAL or flow",
    ("daedal", "budget"): "DAEDAL adds blocks",
    ("daedal", "sdar"): "DAEDAL moves the blocks",
    ("adablock", "budget"): "AdaBlock adds blocks",
    ("adablock", "sdar"): "AdaBlock moves the blocks",
    ("remasking", "budget"): "needs its whole schedule",
    ("remdm", "budget"): "needs its whole schedule",
    ("qwen2", "budget"): "not implemented for a causal model",
    ("sdar", "static"): "block-causal",
    ("sdar", "growing"): "block-causal",
}
PROMPTS = ["one", "another"]


def pairs_in(case):
    return set(itertools.combinations(case, 2))


def covering():
    """Greedily: each case holds as many as it can of the pairs that none has yet."""
    every = {case: pairs_in(case) for case in itertools.product(*AXES)}
    allowed = {case: pairs for case, pairs in every.items() if pairs.isdisjoint(REFUSED)}
    left, cases = set().union(*allowed.values()), []
    while left:
        cases.append(max(allowed, key=lambda case: len(allowed[case] & left)))
        left -= allowed[cases[-1]]
    return cases


CASES = covering()


def decode(model, case):
    rule, family, *names = case
    settings = {"length": 14, "block_length": 8}
    for axis, name in zip(SETTINGS, names, strict=True):
        settings |= axis[name]
    text = None if "plain" in case else "A:{5};B:{4}"
    sampler = Sampler(RULES[rule](), **settings)
    return dlm_jax.generate(model(family), PROMPTS, sampler, template=text)


def test_the_cases_hold_every_pair_that_is_not_refused():
    axes = itertools.combinations(AXES, 2)
    every = {pair for first, second in axes for pair in itertools.product(first, second)}
    assert every - set().union(*map(pairs_in, CASES)) == REFUSED.keys()


@pytest.mark.parametrize("pair", REFUSED, ids="-".join)
def test_a_refused_pair_gets_its_reason(model, pair):
    case = [next((name for name in pair if name in axis), next(iter(axis))) for axis in AXES]
    with pytest.raises(UserError, match=REFUSED[pair]):
        decode(model, case)


SAMPLED = [
    pytest.param(case, marks=pytest.mark.exhaustive if at % 5 else pytest.mark.slow)
    for at, case in enumerate(CASES)
]


@pytest.mark.parametrize("case", SAMPLED, ids="-".join)
def test_a_decode_fills_every_mask_and_keeps_what_was_given(model, case):
    own, has_template = model(case[1]), "plain" not in case
    for prompt, result in zip(PROMPTS, decode(model, case), strict=True):
        steps = list(zip(result.tokens, result.commit_step, strict=True))
        given = own.tokenizer.decode([token for token, step in steps if step < 0])
        filled = [(token, step) for token, step in steps if step >= 0]
        assert given == prompt + ("A:;B:" if has_template else "")
        if "daedal" not in case:
            assert len(filled) == (sum(result.span_sizes) if has_template else 14)
            assert (sum(result.span_sizes) > 9) == ("growing" in case)
        if "qwen2" in case and "stop" not in case:
            assert [step for _, step in filled] == list(range(result.nfe))
        assert all(token != own.config.mask_id and step < result.nfe for token, step in filled)
        assert result.nfe <= 6 or "budget" not in case
