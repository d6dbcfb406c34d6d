"""The block-causal samplers against plain loops that use no cache and no batch."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dlm_jax
from dlm_jax import PlannedCounts, Sampler, Threshold
from tests.support import passes, plain, stubs
from tests.support.tiny import EOS, MASK

RNG = np.random.RandomState(5)
PROMPTS = [RNG.randint(256, size=length).tolist() for length in (3, 8, 13, 22, 41)]
BLOCK, LENGTH, WIDTH = 4, 14, 64


@jax.jit
def _logits(network, tokens, live, blocks):
    metadata = passes.unmasked(live[None])._replace(blocks=blocks[None])
    return network.head(network.forward(network.embed(tokens[None]), metadata)[0])[0]


def predict(network, tokens, block, origin):
    columns = np.arange(WIDTH)
    padded = np.pad(tokens, (0, WIDTH - len(tokens)))
    logits = _logits(network, padded, columns < len(tokens), (columns - origin) // BLOCK)
    return {at: plain.observe(at, np.asarray(logits[at], float), {}) for at in block}


def sure_or_best(seen, masks, level, quota):
    sure = [at for at in masks if seen[at]["confidence"] > level]
    return (
        sure
        if len(sure) >= quota
        else sorted(masks, key=lambda at: -seen[at]["confidence"])[:quota]
    )


def decode(network, prompt, name, settings):
    origin = len(prompt) if name == "dllm_bd3lm" else 0
    end = len(prompt) + LENGTH
    tokens = prompt + [MASK] * (LENGTH + (0 if origin else -end % BLOCK))
    calls = 0
    for start in range(origin or len(prompt) // BLOCK * BLOCK, len(tokens), BLOCK):
        block, step, post = range(start, min(start + BLOCK, len(tokens))), 0, 0
        while True:
            masks = [at for at in block if tokens[at] == MASK]
            post += not masks
            if post > settings.get("max_post_steps", 0):
                break
            seen, calls = predict(network, tokens, block, origin), calls + 1
            if name == "llada21":
                chosen = sure_or_best(seen, masks, settings["threshold"], 1) + [
                    at
                    for at in block
                    if at >= len(prompt) and tokens[at] not in (MASK, seen[at]["token"])
                    if seen[at]["confidence"] > settings["editing_threshold"]
                ]
            elif name == "dllm_bd3lm":
                chosen = sure_or_best(seen, masks, 1, max(1, len(block) // 2))
            else:
                chosen = sure_or_best(seen, masks, settings["threshold"], 1 + (step == 0))
            if not chosen:
                break
            for at in chosen:
                tokens[at] = seen[at]["token"]
            step += 1
            settled = [*tokens, MASK][len(prompt) : [*tokens, MASK].index(MASK)]
            is_new = EOS in [tokens[at] for at in chosen]
            if settings.get("eos_early_stop") and is_new and EOS in settled:
                break
        if EOS in tokens[len(prompt) :] and name != "llada21":
            break
    return [EOS if token == MASK else token for token in tokens[:end]], calls


@pytest.mark.parametrize(
    ("family", "name", "settings"),
    [
        ("llada2", "llada2", {"steps": 3, "threshold": 0.5}),
        ("sdar", "llada2", {"steps": 3, "threshold": 0.9, "eos_early_stop": True}),
        ("sdar", "llada21", {"threshold": 0.6, "editing_threshold": 0.4, "max_post_steps": 2}),
        ("a2d-qwen2", "dllm_bd3lm", {"steps": 8}),
    ],
)
def test_a_refilled_batch_equals_each_row_in_the_plain_loop(model, family, name, settings):
    loaded = model(family)
    sampler = dlm_jax.official(name, gen_length=LENGTH, block_length=BLOCK, **settings)
    results = dlm_jax.generate(loaded, PROMPTS, sampler, batch_size=2)

    expected = [decode(loaded.network, prompt, name, settings) for prompt in PROMPTS]
    assert [(result.tokens, result.nfe) for result in results] == expected
    assert len({result.nfe for result in results}) > 1


@pytest.mark.parametrize(
    ("masks", "calls", "counts"),
    [(4, 3, [1, 1, 2]), (23, 5, [5, 4, 5, 4, 5]), (2, 4, [1, 1, 0, 0])],
)
def test_dllms_counts_round_as_its_float32_does(masks, calls, counts):
    assert PlannedCounts.rounded(32, calls).counts[masks].tolist() == counts


SHARED = RNG.randint(256, size=148).tolist()
LONG = [SHARED + prompt for prompt in PROMPTS] + [SHARED[:70], [*PROMPTS[3], MASK, *SHARED[:30]]]


@pytest.mark.parametrize(
    ("family", "mesh", "settings"),
    [
        ("sdar", (2, 2), {}),
        (
            "a2d-qwen2",
            (1, 1),
            {"block_causal": "from_response", "block_length": 4, "guidance": 1.0},
        ),
        ("qwen3", (1, 1), {}),
    ],
)
def test_the_exact_cache_changes_no_token_and_runs_a_shared_prefix_once(
    model, family, mesh, settings
):
    sampler = Sampler(Threshold(0.5), length=10, **settings)
    cached = dlm_jax.generate(model(family, mesh), LONG * 2, sampler, batch_size=4)
    uncached = dlm_jax.generate(
        model(family), LONG * 2, dataclasses.replace(sampler, exact_cache=False)
    )

    assert cached == uncached
    views = 2 if sampler.guidance else 1
    prefills = sum(result.tokens_processed > views * len(SHARED) for result in cached)
    # Counted from the response, blocks fall at different places in prompts of different lengths.
    assert 0 < prefills <= (8 if sampler.block_causal else 2 * mesh[0])


def test_a_block_is_stored_by_the_next_blocks_first_call(model):
    sampler = dlm_jax.official("sdar", gen_length=11, remasking_strategy="low_confidence_static")
    (result,) = dlm_jax.generate(model("sdar"), [PROMPTS[2]], sampler)
    assert (result.nfe, result.tokens_processed) == (11, 12 + 11 * 4 + 2 * 4)


def test_a_causal_model_runs_each_token_once_also_across_anchors(model):
    generate = functools.partial(dlm_jax.generate, model("llama"), ["Hi"], template="{3} and so{2}")
    sampler = Sampler(Threshold(), length=0)
    (result,) = generate(sampler)
    assert [result] == generate(dataclasses.replace(sampler, exact_cache=False))
    assert result.tokens_processed == len(result.tokens) - 1


def test_anchors_after_a_span_are_refused_on_a_block_causal_model(model):
    with pytest.raises(dlm_jax.UserError, match="cannot see the anchors"):
        dlm_jax.generate(model("sdar"), ["Hi"], Sampler(Threshold(), length=0), template="{2}:{2}")


def test_an_end_token_that_may_still_be_edited_stops_nothing():
    def changes_its_mind(table, tokens, metadata):
        """It ends at once, until it sees that end token. From then on it predicts "b"."""
        has_begun = ((tokens == stubs.EOS) | (tokens == stubs.B)).any(-1)[:, None, None]
        return jnp.where(has_begun, table[-1], table[jnp.minimum(metadata.positions, 2)])

    unsure = {"a": 0.4, "b": 0.3, "c": 0.3}
    model = stubs.stub(unsure, {"$": 1.0}, unsure, {"b": 1.0}, logits_of=changes_its_mind)
    sampler = dlm_jax.Sampler(dlm_jax.TokenEditing(0.9, 0.9), length=3, stop_at_end=True)

    assert dlm_jax.generate(model, ["c"], sampler)[0].text == "bbb"


@pytest.mark.parametrize("rule", [dlm_jax.SubBlockThreshold(0.5, 4), dlm_jax.Threshold(0.5)])
def test_the_exact_cache_is_exact_under_the_shift_too(model, rule):
    prompts = [list(range(5, 5 + length)) for length in (3, 8, 16, 21)]
    cached, plain = (
        dlm_jax.generate(
            model("fast-dllm-v2"), prompts, dlm_jax.Sampler(rule, length=16, exact_cache=of)
        )
        for of in (True, False)
    )
    assert cached == plain


def test_training_predicts_a_blocks_first_token_from_the_clean_block_before_it(model):
    from dlm_jax.training.denoiser.objective import Sequences, logits_of

    loaded, tokens = model("fast-dllm-v2"), np.arange(5, 29)[None]
    masked = np.arange(24)[None] % 3 != 0
    found = logits_of(loaded.network, Sequences(tokens, masked))

    shown = np.where(masked & (np.arange(24) >= 16), loaded.config.mask_id, tokens)
    np.testing.assert_allclose(found[:, 16:], loaded.logits(shown)[:, 15:-1], atol=1e-4)
