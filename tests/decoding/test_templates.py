import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

import dlm_jax
from dlm_jax import FixedCount, FixedSteps, Sampler, UserError
from dlm_jax.decoding import scheduler
from dlm_jax.inference.registry import make_sampler
from dlm_jax.inference.request import Request
from tests.support import plain_writers, stubs
from tests.support.tiny import EOS, EOT, MASK

PROMPTS = [np.random.RandomState(size).randint(256, size=size).tolist() for size in (3, 9, 17, 30)]
TEMPLATE, ANCHORS, SIZES = "A:{3} B:{2}{2}=>{3}", ("A:", " B:", "", "=>", ""), (3, 2, 2, 3)
GROWTH = {"length": 0, "growth": 0.3, "growth_size": 2, "growth_cap": 2, "growth_until": 6}
CASES = {
    "steps": ("top_probability", {"steps": 9}),
    "every token, one span": (
        "threshold",
        {"threshold": 0.7, "growth_scope": "all", "growth_spans": "least_sure"},
    ),
    "the paper's algorithm": (
        "top_probability",
        {"steps": 16, "growth": 0.22, "growth_scope": "all", "growth_until": "end"},
    ),
    "cached blocks": ("threshold", {"threshold": 0.7, "block_length": 8, "cache": "dual"}),
}


def decode(model, method, settings, prompts=PROMPTS, template=TEMPLATE, **options):
    sampler = make_sampler(method, settings)
    return dlm_jax.generate(model, prompts, sampler, template=template, batch_size=4, **options)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("family", ["llada", "dream"])
def test_the_loop_equals_a_plain_one_that_inserts_masks_into_a_list(model, family, case):
    method, settings = CASES[case][0], GROWTH | CASES[case][1]
    anchors = [model(family).tokenizer.encode(text) for text in ANCHORS]
    results = decode(model(family), method, settings)

    for prompt, result in zip(PROMPTS, results, strict=True):
        expected = plain_writers.grow(family, prompt, anchors, SIZES, method, settings)
        assert (result.tokens, result.commit_step, result.nfe, result.span_sizes) == expected
        response = list(zip(result.tokens, result.commit_step, strict=True))[len(prompt) :]
        assert [token for token, step in response if step < 0] == [t for of in anchors for t in of]
        assert {final - size for final, size in zip(result.span_sizes, SIZES, strict=True)} <= {
            0,
            2,
            4,
        }
        assert MASK not in result.tokens
        assert not {EOS, EOT} & set(result.tokens[len(prompt) : -result.span_sizes[-1]])
    assert len({tuple(result.span_sizes) for result in results}) > 1


def test_rows_that_grow_differently_are_the_same_together_as_alone_in_one_compilation(model):
    settings, each = (
        GROWTH | {"steps": 9},
        [TEMPLATE, "x{3}y{3}z{4}{4}!", TEMPLATE, "{9}{3,grow=6}a{5,grow=0}"],
    )
    together = decode(model("dream"), "top_probability", settings, template=each)
    compiled = scheduler.advance._cache_size()
    for at, result in enumerate(together):
        alone = decode(model("dream"), "top_probability", settings, [PROMPTS[at]] * 4, each[at])[0]
        assert dataclasses.replace(alone, id=at) == result
    assert scheduler.advance._cache_size() == compiled


def test_without_growth_the_reserve_changes_nothing_and_one_bare_span_is_plain_decoding(model):
    def outputs(template, **settings):
        results = decode(
            model("dream"), "top_probability", {"steps": 9} | settings, template=template
        )
        return [(result.tokens, result.commit_step, result.nfe) for result in results]

    static = outputs(TEMPLATE, length=0)
    assert outputs(TEMPLATE, **GROWTH | {"growth_until": 1, "growth": 1e-9}) == static
    assert outputs(TEMPLATE, **GROWTH | {"growth_cap": 0}) == static
    assert outputs(TEMPLATE, **GROWTH) != static
    assert outputs("{19}", length=5) == outputs("{}", length=19) == outputs(None, length=19)


@pytest.mark.parametrize("family", ["llada", "dream", "modernbert"])
def test_a_call_after_growth_sees_the_compact_text_whatever_lies_in_the_spare_columns(
    model, family, monkeypatch
):
    own, sampler = (
        model(family),
        make_sampler("top_probability", GROWTH | {"steps": 9, "growth": 2}),
    )
    laid_out = Request.row

    def with_junk(*given):
        row = laid_out(*given)
        return row._replace(tokens=np.where(row.live, row.tokens, 77).astype(np.int32))

    monkeypatch.setattr(Request, "row", with_junk)
    calls = list(dlm_jax.stream(own, PROMPTS[1:2], sampler, template=TEMPLATE))

    before, after = calls[2], calls[3]  # Every span has reached its cap.
    assert before.span_sizes == after.span_sizes == [size + 4 for size in SIZES]
    logits = np.roll(own.logits([before.tokens])[0], int(family == "dream"), axis=0)
    logits[: -before.span_sizes[-1], own.config.end_ids] -= 1e9
    written = np.flatnonzero(np.array(after.commit_step) == 3)
    p = np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))
    expected = p[written, np.array(after.tokens)[written]]
    assert len(written) and np.array(after.confidence)[written] == pytest.approx(expected, abs=1e-4)


def fill(model, template, rule=None, prompt="a", **settings):
    sampler = Sampler(rule or FixedCount(1), **{"length": 0} | settings)
    return dlm_jax.generate(model, [prompt], sampler, template=template)[0]


def test_unsure_spans_grow_at_every_allowed_call_up_to_their_caps_within_the_steps():
    model, options = stubs.sure(0.5), {"growth": 2, "growth_size": 3, "growth_cap": 4}
    result = fill(model, "{9}b{9,grow=1}c{9,grow=0}", FixedSteps(12), **options)
    assert (result.span_sizes, result.nfe) == ([21, 12, 9], 12)
    assert result.added_step[1:22] == [-1] * 9 + [0] * 3 + [1] * 3 + [2] * 3 + [3] * 3
    late = fill(
        model,
        "{9}b{9,grow=1}c{9,grow=0}",
        FixedSteps(3),
        growth_until=50,
        growth_scope="all",
        **options,
    )
    assert (late.span_sizes, late.nfe) == ([15, 12, 9], 3)


def test_growth_to_the_end_goes_on_in_late_calls_and_when_no_mask_is_left():
    model, options = stubs.sure(0.5), {"growth": 0.6, "growth_size": 1, "growth_scope": "all"}

    def final_size(until):
        return fill(model, "a{1}", FixedSteps(8), growth_until=until, **options).span_sizes

    # The one mask is filled at once, and is still unsure. Seven calls are not the last.
    assert (final_size("end"), final_size(50), final_size(None)) == ([8], [1], [1])


def test_growth_stops_at_the_longest_text_that_the_model_reads():
    result = fill(stubs.sure(0.5), "{490}b{4}", FixedSteps(6), growth=2)
    assert result.span_sizes == [498, 12]


def test_an_anchor_after_a_span_gives_it_the_true_conditional():
    joint = np.full((7, 7), 1e-20)
    joint[stubs.A, stubs.SEVEN], joint[stubs.B, stubs.SEVEN], joint[stubs.A, stubs.NINE] = (
        0.1,
        0.3,
        0.6,
    )

    def exact(table, tokens, slots):
        following = jnp.roll(tokens, -1, axis=1)[..., None]
        return jnp.log(
            jnp.where(following == stubs.MASK, joint.sum(1), jnp.array(joint.T)[following[..., 0]])
        )

    model, sampler = (
        stubs.stub({"a": 1}, logits_of=exact),
        Sampler(FixedCount(1), length=0, temperature=1),
    )
    for template, expected in (("{1}7", 0.75), ("{1}9", 0.0), ("{1}", 0.3)):
        results = dlm_jax.generate(model, ["c"], sampler, template=template, num_samples=600)
        assert np.mean([r.spans["1"] == "b" for r in results]) == pytest.approx(expected, abs=0.06)


def test_spans_come_back_by_name_and_only_the_very_last_may_end_the_text():
    model = stubs.stub({"$": 0.6, "b": 0.4})
    result = fill(model, "a{first:2}c{2}7{last:2}")
    assert (result.text, result.spans) == ("abbcbb7", {"first": "bb", "2": "bb", "last": ""})
    assert fill(model, "a{2}9").text == "abb9"


def test_unsized_spans_share_what_the_length_leaves():
    assert fill(stubs.sure(0.9), "b{}bb{2}{}", length=12).span_sizes == [4, 2, 3]


def test_a_prompt_is_never_read_as_a_template(model):
    prompt = "{3} {oops {{"
    result = decode(model("llada"), "top_probability", GROWTH | {"steps": 9}, [prompt] * 4)[0]
    assert model("llada").tokenizer.decode(result.tokens[: result.prompt_length]) == prompt


@pytest.mark.parametrize(
    ("template", "settings", "message"),
    [
        ("bbb{}{}", {"length": 4}, "length of at least 5"),
        ("a_{2}", {}, "holds a mask token"),
        ("{999999999}", {}, "reads at most 512"),
        (["{1}", "{2}"], {}, "1 prompts and 2 templates"),
        (None, {"growth": 0.1}, "Give a template"),
        ("{2}", {"growth": 0.1, "flow": dlm_jax.Flow()}, "cannot grow under a flow"),
    ],
)
def test_refusals(template, settings, message):
    with pytest.raises(UserError, match=message):
        fill(stubs.sure(0.9), template, **settings)
