"""The shipped model for word problems leaves room for decoding methods to differ."""

import itertools

import numpy as np
import pytest

import dlm_jax
from dlm_jax import FixedCount, Sampler, Threshold
from dlm_jax.methods.templates.syntax import parse
from dlm_jax.reports.targets import mixture
from dlm_jax.runs import config_files
from dlm_jax.tasks.word_problems import problems
from dlm_jax.tasks.word_problems.solutions import RESPONSE_LENGTH
from dlm_jax.training.contraction.labels import Reference

LEVELS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


def decode(rule, count, **options):
    model = dlm_jax.load("word_problems_small", mesh=(1, 1))
    questions = [of.question for of in itertools.islice(problems.listed("validation"), count)]
    results = dlm_jax.generate(model, questions, Sampler(rule, length=RESPONSE_LENGTH), **options)
    pairs = zip(questions, results, strict=True)
    right = [
        dlm_jax.grade("word_problems", question, of.text, protocol="answer").correct
        for question, of in pairs
    ]
    return np.mean(right), np.mean([of.nfe for of in results]), results


def teachers_calls(result):
    start, guesses = result.prompt_length, np.full((result.nfe, RESPONSE_LENGTH), -1)
    for choice in result.trace:
        guesses[choice.call, choice.position - start] = choice.token
    tokens, turns = np.array(result.tokens[start:]), np.array(result.commit_step[start:])
    return len(Reference(guesses, tokens, turns).contracted())


@pytest.mark.slow
def test_it_solves_most_problems():
    assert decode(Threshold(0.7), 8)[0] >= 0.6


@pytest.mark.parametrize("name", ["days", "worded"])
def test_a_template_gives_away_no_number_and_has_a_line_for_each_step(name):
    config = config_files.load(config_files.find("word_problems_templates"), {})
    for problem in itertools.islice(problems.listed("validation"), 10):
        given = "".join(parse(config["templates"][name]({"question": problem.question})).anchors)
        assert given.count("\nOn ") == len(problem.events) and not any(map(str.isdigit, given))


@pytest.mark.exhaustive
def test_it_meets_the_conditions_under_which_it_was_frozen():
    """With `-n0 -s` this prints the figures of docs/test-beds.md."""
    full, _, references = decode(FixedCount(1), 300, trace=True)
    teacher = np.mean(list(map(teachers_calls, references)))
    accuracy, calls = np.array([decode(Threshold(level), 300)[:2] for level in LEVELS]).T
    threshold = mixture(accuracy, 0.98 * full) @ calls
    print(f"{full=:.3f} {threshold=:.1f} {teacher=:.1f} {accuracy=} {calls=}")

    assert 0.7 <= full <= 0.97
    assert threshold >= 20
    assert teacher <= 0.6 * threshold


@pytest.mark.exhaustive
def test_the_shipped_adapters_beat_the_base_model(tmp_path):
    in_blocks = {"method": "threshold", "threshold": 0.98, "block_length": 32}
    rows = [in_blocks | {"adapter": (None, "word_problems_distilled")}]
    rows += [{"method": "threshold", "threshold": 0.9, "adapter": (None, "word_problems_grpo")}]
    config = {"model": "word_problems_small", "task": "word_problems", "split": "validation"}
    run = dlm_jax.run(config | {"rows": rows, "limit": 200, "mesh": (1, 1)}, tmp_path)

    base, distilled, without_blocks, reinforced = run.rows
    assert distilled["nfe"] < 0.75 * base["nfe"] and distilled["accuracy"] > 0.85
    assert reinforced["accuracy"] > without_blocks["accuracy"]


@pytest.mark.slow
def test_the_shipped_policies_need_fewer_calls_than_the_threshold(tmp_path):
    rows = [
        {"method": "threshold", "threshold": 0.9},
        {"method": "contraction", "policy": "word_problems_contraction"},
        {"method": "rl_policy", "policy": "word_problems_rl"},
    ]
    config = {"model": "word_problems_small", "task": "word_problems", "split": "validation"}
    config |= {"rows": rows, "settings": {"block_length": 32}, "limit": 96, "mesh": (1, 1)}
    threshold, *learned = dlm_jax.run(config, tmp_path).rows

    for row in learned:
        assert row["nfe"] < 0.9 * threshold["nfe"] and row["accuracy"] > 0.8
