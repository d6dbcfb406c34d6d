from pathlib import Path

import pytest

import dlm_jax
from dlm_jax.runs.config import RunConfig
from dlm_jax.runs.policies_and_adapters import PoliciesAndAdapters
from tests.support.runs import decoded

SOURCE = """
import functools, math, re
from ml_collections import ConfigDict

SHARE, WORDS = 0.25, {"one", "two", "three"}
DIGIT = re.compile("[0-9]")

@functools.cache
def scaled(number):
    return SHARE * number

class Rubric:
    weight = 1
    def __init__(self, bonus):
        self.bonus = bonus
    @staticmethod
    def least():
        return 0
    def __call__(self, example):
        return self.weight * scaled(example["number"]) + self.bonus + self.least()

def make(rubric):
    def grader(example, text):
        return math.fabs(rubric(example)) * bool(DIGIT.search(text) and text not in WORDS)
    return grader

def examples(split):
    return [{"question": f"{len(split) % 10}+{n}+1=", "number": n} for n in range(5)]

def get_config():
    config = ConfigDict({"model": "arithmetic_llada", "mesh": (1, 1), "examples": examples})
    config.grader = make(Rubric(0.0))
    config.settings = {"length": 48}
    config.rows = ({"method": "threshold", "threshold": 0.9},)
    return config
"""


def config_in(source):
    exec(source, scope := {"__name__": "<run_path>"})
    return scope["get_config"]()


def test_own_examples_are_scored_by_an_own_grader(dlm):
    Path("mine.py").write_text(SOURCE)
    run = dlm_jax.run("mine.py", "out")

    assert [record["score"] for record in run.records] == [0, 0.25, 0.5, 0.75, 1]
    assert [record["correct"] for record in run.records] == [False] * 4 + [True]
    assert run.rows[0]["accuracy"] == 0.5 and "own function grader()" in run.table
    assert "0 are new" in dlm("run", "mine.py", "--out", "out")[2]
    assert "holds no code" in dlm("run", "out")[2]
    assert "holds no code" in dlm("grade", "out", "--out", "again")[2]
    Path("mine.py").write_text(SOURCE.replace("0.25", "0.125"))
    with decoded() as samplers:
        assert dlm_jax.run("mine.py", "out").rows[0]["accuracy"] == 0.25
    assert not samplers


def test_a_grader_gets_a_copy_of_the_whole_row(dlm):
    def grader(example, text):
        return example.pop("source") == "mine" and example["id"] == 0

    Path("test.jsonl").write_text('{"question": "1+1=", "answer": "#### 2", "source": "mine"}')
    keys = {"task": "gsm8k", "data": "test.jsonl", "examples": None, "grader": grader}
    keys |= {"protocol_changes": {"prompt": "{question}"}}
    (record,) = dlm_jax.run(config_in(SOURCE), **keys).records
    assert record["correct"] and record["example"]["source"] == "mine"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"grader": "exact"}, r"grader must be a function of \(example, text\)"),
        ({"grader": lambda text: True}, r"grader must be a function of \(example, text\)"),
        ({"grader": lambda example, text: 2}, "from 0 to 1.*not 2"),
        ({"grader": lambda example, text: None}, "from 0 to 1.*not None"),
        ({"grader": lambda example, text: {"size": 1}}, "a dict with one of those as correct"),
        ({"grader": lambda example, text: {"correct": 1, "why": "a"}}, "finite numbers, and why"),
        ({"grader": lambda example, text: {"correct": 1, "seconds": 2}}, "cannot be named seconds"),
        ({"grader": lambda example, text: example["gold"]}, r"functions.py, line \d+: KeyError"),
        ({"grader": None}, "Example 0 .* no field 'answer'"),
        ({"examples": lambda split: ["1+1="]}, "must be a dict"),
        ({"examples": lambda split: None}, "must return dicts"),
        ({"examples": lambda split: []}, "gave no examples"),
        ({"examples": lambda split: [{"question": "1+1=", "when": Path()}]}, "when is a"),
        ({"task": "gsm8k"}, "replaces task and data"),
    ],
)
def test_a_bad_function_is_named(dlm, keys, message):
    with pytest.raises(dlm_jax.UserError, match=message):
        dlm_jax.run(config_in(SOURCE), **keys)


POLICY = {"train": "rl_policy", "steps": 1, "batch_size": 2, "policy": {"width": 16}}
POLICY |= {"optimizer": {"learning_rate": 1e-3}}


def test_a_policy_inherits_the_runs_functions_unless_it_has_its_own():
    def reward(example, text):
        return 0.125

    policies = {"shared": POLICY, "own": POLICY | {"grader": reward}}
    config = RunConfig.of(config_in(SOURCE).to_dict() | {"policies": policies})
    learned = PoliciesAndAdapters(config)
    learned.policy("shared"), learned.policy("own")

    assert [of.config.grader for of in learned.recipes.values()] == [config.grader, reward]
    assert all(of.config.examples is config.examples for of in learned.recipes.values())
    assert config.as_stored()["policies"]["own"]["grader"] == "reward()"


@pytest.mark.slow
def test_a_grader_is_a_policys_reward_and_identifies_its_training(dlm):
    config = POLICY | {key: config_in(SOURCE)[key] for key in ("model", "mesh", "examples")}
    config |= {"settings": {"length": 16}}
    (entry,) = dlm_jax.train(config, "out", grader=lambda example, text: 0.5).metrics

    assert entry["validation_accuracy"] == 0.5 and 0 < entry["accuracy"] <= 0.5
    with pytest.raises(dlm_jax.UserError, match="different rewards"):
        dlm_jax.train(config, "out", grader=lambda example, text: 0.25)
    assert dlm_jax.train(config, "out", grader=lambda *_: 1 / 2).metrics == [entry]


def test_a_grader_that_crashed_can_be_corrected_in_the_same_folder(dlm):
    rows = [{"method": "threshold", "threshold": 0.9}]
    config = {"task": "arithmetic", "model": "arithmetic_llada", "rows": rows, "limit": 2}
    with pytest.raises(dlm_jax.UserError, match="anser"):
        dlm_jax.run(config, out="out", grader=lambda example, text: example["anser"] == text)

    def corrected(example, text):
        return dlm_jax.grade("arithmetic", example, text)

    assert dlm_jax.run(config, out="out", grader=corrected).rows[0]["accuracy"] == 1
