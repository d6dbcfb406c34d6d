import math

import jax.numpy as jnp
import pytest

import dlm_jax
from dlm_jax import FixedCount, Sampler, Threshold
from tests.support.stubs import A, sure

MODEL = sure(0.5, 0.6, 0.9, 0.7)  # The first position is the prompt's.
ONE_A_CALL = Sampler(FixedCount(1), length=3)


def test_a_stream_shows_the_text_after_each_call():
    partials = list(dlm_jax.stream(MODEL, ["b"], ONE_A_CALL))

    assert [(of.text, of.nfe, of.masked, of.done) for of in partials] == [
        ("░a░", 1, [1, 3], False),
        ("░aa", 2, [1], False),
        ("aaa", 3, [], True),
    ]


def test_a_stream_holds_back_a_character_until_all_its_bytes_are_written(model):
    own = model("llada")
    tokens = jnp.array(own.tokenizer.encode("你好😀", add_special_tokens=False))

    def dictate(seen):
        first = seen.best(-seen.position, 1)
        return dlm_jax.Decision(first, token=tokens[seen.response_position % len(tokens)])

    partials = dlm_jax.stream(own, ["b"], Sampler(dictate, length=len(tokens)))

    shown = [partial.text.rstrip("░") for partial in partials]
    assert len(shown) == 10 and list(dict.fromkeys(shown)) == ["", "你", "你好", "你好😀"]


def test_a_trace_holds_every_calls_confidences_and_choices():
    trace = dlm_jax.generate(MODEL, ["b"], ONE_A_CALL, trace=True)[0].trace

    assert [(of.call, of.position, round(of.confidence, 3), of.committed) for of in trace] == [
        *((0, 1, 0.6, False), (0, 2, 0.9, True), (0, 3, 0.7, False)),
        *((1, 1, 0.6, False), (1, 3, 0.7, True)),
        (2, 1, 0.6, True),
    ]
    assert {of.token for of in trace} == {A}
    assert trace[0].entropy == pytest.approx(-0.6 * math.log(0.6) - 0.4 * math.log(0.1), abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "settings"), [("llada", {"cache": "dual"}), ("llada", {"drafts": 2}), ("llama", {})]
)
def test_rows_that_take_turns_in_a_batch_end_as_generate_ends_them(model, family, settings):
    prompts = ["one", "a longer one", "three", "4", "and a fifth"]
    given = model(family), prompts, Sampler(Threshold(0.5), length=8, block_length=4, **settings)
    expected = dlm_jax.generate(*given, batch_size=2)
    partials = list(dlm_jax.stream(*given, batch_size=2, trace=True))

    for result in expected:
        own = [of for of in partials if of.id == result.id]
        assert [of.nfe for of in own] == list(range(1, result.nfe + 1))
        assert own[-1] == result and not any(of.done for of in own[:-1])
        commits = {of.position: (of.call, of.token) for of in own[-1].trace if of.committed}
        written = enumerate(zip(result.commit_step, result.tokens, strict=True))
        assert commits == {at: pair for at, pair in written if pair[0] >= 0}


def test_a_stream_refuses_bad_input_before_it_is_read():
    with pytest.raises(dlm_jax.UserError, match="A prompt is text"):
        dlm_jax.stream(MODEL, [3.5], ONE_A_CALL)
