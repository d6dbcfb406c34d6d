"""LoPA, DAEDAL and AdaBlock against plain loops over one row, in float64."""

import dataclasses

import numpy as np
import pytest

import dlm_jax
from dlm_jax import DAEDAL, AdaBlock, LoPA, Sampler
from tests.support import plain, stubs, tiny
from tests.support.tiny import EOS, MASK

PROMPTS = [np.random.RandomState(size).randint(256, size=size).tolist() for size in (3, 9, 17, 30)]
slow = pytest.mark.slow


class Plain:
    """One row's network, with Fast-dLLM's caches."""

    def __init__(self, family, cache):
        self.weights = {name: w.astype(float) for name, w in tiny.llama_weights(family).items()}
        self.shift, self.cache, self.store = int(family == "dream"), cache, {}

    def predict(self, tokens, block=None):
        """Each column's (token, confidence). With a block, this is one of its later calls."""
        columns = range(len(tokens))
        if block and self.cache != "none":
            end = min(block.stop, len(tokens)) if self.cache == "dual" else len(tokens)
            columns = range(block.start - self.shift, end)
        else:
            self.store = {}
        logits = plain.forward(self.weights, tokens, list(columns), self.store)
        seen = (plain.observe(at + self.shift, logits[at], {}) for at in columns)
        return {of["column"]: (of["token"], of["confidence"]) for of in seen}


def masks_by_confidence(tokens, block, seen):
    masks = [at for at in block if at < len(tokens) and tokens[at] == MASK]
    return sorted(masks, key=lambda at: -seen[at][1])


def sure(masks, seen, level):
    return [at for at in masks if seen[at][1] >= level] or masks[:1]


def filled(tokens, columns, seen):
    return [seen[at][0] if at in columns else token for at, token in enumerate(tokens)]


def plain_lopa(network, prompt, rule, length, size):
    tokens, calls = prompt + [MASK] * length, 0
    for block in (range(at, at + size) for at in range(len(prompt), len(tokens), size)):
        texts, is_first = [tokens], True
        while MASK in tokens[block.start : block.stop]:
            each = [network.predict(text, None if is_first else block) for text in texts]
            left = [
                masks_by_confidence(*of, seen=seen)
                for *of, seen in zip(texts, [block] * len(texts), each, strict=True)
            ]
            scores = [
                np.mean([seen[at][1] for at in own] or [1])
                for own, seen in zip(left, each, strict=True)
            ]
            best = int(np.argmax(scores))
            seen, base = each[best], sure(left[best], each[best], rule.threshold)
            tokens = filled(texts[best], base, seen)
            others = left[best][len(base) :][: rule.branches]
            texts = [tokens, *(filled(tokens, [at], seen) for at in others)]
            calls, is_first = calls + 1, False
    return tokens, calls


def plain_adablock(network, prompt, rule, length, size):
    tokens, calls, start = prompt + [MASK] * length, 0, len(prompt)
    while start < len(tokens):
        seen, ahead = network.predict(tokens), range(start, min(start + rule.window, len(tokens)))
        ends = [at for at in ahead if seen[at][0] in rule.delimiters]
        end = max(ends, key=lambda at: seen[at][1], default=None)
        is_found = end is not None and seen[end][1] >= rule.delimiter_threshold
        block = range(start, end + 1 if is_found else start + size)
        while masks := masks_by_confidence(tokens, block, seen):
            tokens, calls = filled(tokens, sure(masks, seen, rule.threshold), seen), calls + 1
            seen = network.predict(tokens, block)
        start = block.stop
    return tokens, calls


def plain_daedal(network, prompt, rule, length, size):
    tokens, calls, most = prompt + [MASK] * length, 0, len(prompt) + length + rule.room

    def end_confidence(seen):
        ends = [seen[at][1] for at in range(len(prompt), len(tokens)) if seen[at][0] == EOS]
        return sum(ends[-rule.end_tokens :]) / rule.end_tokens

    while True:
        seen, calls = network.predict(tokens), calls + 1
        more = min(rule.expansion, most - len(tokens) - rule.end_tokens // 2)
        if end_confidence(seen) >= rule.start_confidence or more <= 0:
            break
        tokens += [MASK] * more
    tokens += [EOS] * (rule.end_tokens // 2)
    while MASK in tokens:
        start = tokens.index(MASK) - (tokens.index(MASK) - len(prompt)) % size
        seen, calls = network.predict(tokens), calls + 1
        masks, end = (
            masks_by_confidence(tokens, range(start, start + size), seen),
            end_confidence(seen),
        )
        commits = sure(masks, seen, rule.threshold)
        tokens, last = filled(tokens, commits, seen), masks[-1]
        if last not in commits and seen[last][1] < rule.low_threshold and end < rule.end_confidence:
            tokens[last:last] = [MASK] * min(rule.expansion - 1, most - len(tokens))
    return tokens, calls


def compare(model, family, cache, rule, plain_loop):
    sampler = Sampler(rule, length=16, block_length=8, cache=cache)
    results = dlm_jax.generate(model(family), PROMPTS, sampler, batch_size=2)
    expected = [plain_loop(Plain(family, cache), prompt, rule, 16, 8) for prompt in PROMPTS]
    assert [(result.tokens, result.nfe) for result in results] == expected
    return results


CACHES = [
    ("dream", "dual"),
    pytest.param("llada", "none", marks=slow),
    pytest.param("llada", "prefix", marks=slow),
]


@pytest.mark.parametrize(("family", "cache"), CACHES)
def test_lopa_is_the_plain_loops_and_saves_calls(model, family, cache):
    results = compare(model, family, cache, LoPA(0.9, 2), plain_lopa)
    alone = [plain_lopa(Plain(family, cache), of, LoPA(0.9, 0), 16, 8)[1] for of in PROMPTS]
    assert sum(result.nfe for result in results) < sum(alone)


@pytest.mark.parametrize(("family", "cache"), CACHES)
def test_adablock_is_the_plain_loops_and_chooses_other_blocks(model, family, cache):
    rule = AdaBlock(0.6, 0.3, window=12, delimiters=tuple(range(0, 256, 3)))
    results = compare(model, family, cache, rule, plain_adablock)
    fixed = rule._replace(delimiters=())
    assert [of.tokens for of in results] != [
        plain_adablock(Plain(family, cache), of, fixed, 16, 8)[0] for of in PROMPTS
    ]


def test_adablock_looks_for_the_tokenizers_line_break(model):
    assert model("llada").tokenizer.newline_ids == tuple(
        model("llada").tokenizer.encode("\n", add_special_tokens=False)
    )
    assert stubs.sure(0.9).tokenizer.newline_ids == ()


@pytest.mark.parametrize("family", ["llada", pytest.param("dream", marks=slow)])
@pytest.mark.parametrize("start_confidence", [0.0, 0.5])
def test_daedal_is_the_plain_loops_and_grows_in_both_stages(model, family, start_confidence):
    rule = DAEDAL(0.6, 16, 3, start_confidence, low_threshold=0.25, end_tokens=4)
    results = compare(model, family, "none", rule, plain_daedal)
    assert max(len(of.tokens) - of.prompt_length for of in results) > 16 + 2
    assert all(of.added_step.count(-1) == of.prompt_length + 16 for of in results)


@pytest.mark.parametrize("cache", ["none", "dual"])
def test_daedal_lengthens_the_response_until_it_can_end(cache):
    model = stubs.stub(*[{"a": 0.95, "b": 0.05}] * 9, {"$": 1.0})  # The answer has 8 tokens.
    rule = DAEDAL(room=40, expansion=2, end_tokens=4, start_confidence=0.9)
    (result,) = dlm_jax.generate(model, [[stubs.B]], Sampler(rule, length=4, cache=cache))
    assert (result.text, len(result.tokens), result.nfe) == ("a" * 8, 1 + 12 + 2, 5 + 1)


@slow
@pytest.mark.parametrize(
    "rule", [LoPA(0.6), AdaBlock(0.6, 0.1, 12, (3, 60, 99)), DAEDAL(0.6, 16, 3, end_tokens=4)]
)
def test_a_result_does_not_depend_on_its_batch_or_the_mesh(model, rule):
    sampler = Sampler(rule, length=16, block_length=8, cache="dual", guidance=0.5, temperature=0.5)
    alone = dlm_jax.generate(model("dream"), PROMPTS, sampler, batch_size=1)
    assert dlm_jax.generate(model("dream", (2, 2)), PROMPTS, sampler, batch_size=2) == alone


@slow
@pytest.mark.exhaustive
def test_lopa_gives_the_same_with_and_without_the_exact_cache(model):
    sampler = Sampler(LoPA(0.9), length=14)
    uncached = dlm_jax.generate(
        model("sdar"), PROMPTS, dataclasses.replace(sampler, exact_cache=False)
    )
    assert dlm_jax.generate(model("sdar"), PROMPTS, sampler, batch_size=2) == uncached


@slow
def test_all_three_are_swept_in_a_run(dlm):
    rows = [
        {"method": name, "threshold": (0.5, 0.99)} for name in ("threshold", "lopa", "adablock")
    ]
    rows += [
        {"method": "daedal", "room": 16, "length": 32, "end_tokens": 8, "threshold": (0.5, 0.99)}
    ]
    config = {"task": "arithmetic", "model": "arithmetic_llada", "limit": 4, "mesh": (1, 1)}
    found = dlm_jax.run(
        config | {"rows": rows, "settings": {"block_length": 16, "cache": "dual"}}
    ).rows

    assert all(
        hasty["nfe"] < careful["nfe"]
        for hasty, careful in zip(found[::2], found[1::2], strict=True)
    )
    # This model has only ever seen one length, which DAEDAL does not keep to.
    assert min(row["accuracy"] for row in found[1:6:2]) >= 0.75
