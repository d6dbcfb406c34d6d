import json
from pathlib import Path

import numpy as np
import pytest
from ml_collections import ConfigDict

import dlm_jax

CONFIG = {
    "task": "arithmetic",
    "model": "arithmetic_llada",
    "rows": [{"method": "threshold"}],
    "thresholds": [0.9],
    "mesh": (1, 1),
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return dlm_jax.run(ConfigDict(CONFIG), out, limit=4, thresholds=np.array([0.5, 0.99]))


def test_a_run_returns_what_its_folder_holds(finished):
    lines = (finished.folder / "records.jsonl").read_text().splitlines()

    assert finished.records == list(map(json.loads, lines)) and len(lines) == 8
    assert finished.rows == json.loads((finished.folder / "summary.json").read_text())["rows"]
    assert [row["settings"] for row in finished.rows] == [{"threshold": 0.5}, {"threshold": 0.99}]
    assert finished._repr_markdown_() == (finished.folder / "table.md").read_text()


def test_the_command_and_python_find_each_others_run(finished, dlm):
    status, _, error = dlm("run", finished.folder)

    assert status == 0 and "8 are reused and 0 are new" in error
    assert dlm_jax.report(finished.folder).records == finished.records


def test_a_tasks_examples_decode_and_grade_as_in_a_run(finished):
    model = dlm_jax.load("arithmetic_llada", mesh=(1, 1))
    examples = dlm_jax.examples("arithmetic", model, limit=4)
    sampler = dlm_jax.Sampler(dlm_jax.Threshold(0.5), length=examples[0].length)
    results = dlm_jax.generate(model, [of.tokens for of in examples], sampler)

    for example, result, record in zip(examples, results, finished.records[:4], strict=True):
        assert example.prompt == example.fields["question"] == record["example"]["question"]
        assert (example.id, result.text) == (record["id"], record["text"])
        assert dlm_jax.grade("arithmetic", example.fields, result.text).correct == record["correct"]
    assert dlm_jax.examples("arithmetic", limit=1)[0].fields == examples[0].fields


def test_an_example_can_be_graded_although_its_task_renames_its_fields(dlm):
    row = {"prompt": "def f():\n", "entry_point": "f", "canonical_solution": "    return 1\n"}
    row["test"] = "def check(candidate):\n    assert candidate() == 1\n"
    Path("problems.jsonl").write_text(json.dumps(row))
    (example,) = dlm_jax.examples("humaneval", data="problems.jsonl")

    assert dlm_jax.grade("humaneval", example.fields, "    return 1", allow_code=True).correct


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dlm_jax.run("sudoku_orderin"), "Did you mean 'sudoku_ordering'"),
        (lambda: dlm_jax.run("sudoku_ordering", limt=3), "Did you mean 'limit'"),
        (lambda: dlm_jax.run("sudoku_ordering", limit="3"), "limit must be a whole number"),
        (lambda: dlm_jax.run("sudoku_ordering", methods="treshold"), "Did you mean 'threshold'"),
        (lambda: dlm_jax.run(None), "A config must be a name or a path"),
        (lambda: dlm_jax.run(CONFIG, out=3), "out must be a name or a path"),
        (lambda: dlm_jax.run("fine_tune"), "dlm_jax.train"),
        (lambda: dlm_jax.train(CONFIG), "dlm_jax.run"),
        (lambda: dlm_jax.train("fine_tune", **{"optimizer.rate": 1}), "optimizer.learning_rate"),
        (lambda: dlm_jax.report("absent"), "not a run folder"),
        (lambda: dlm_jax.examples("arithmetic", limt=1), "Did you mean 'limit'"),
        (lambda: dlm_jax.examples("arithmetic", split="dev"), "split must be"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_folder(dlm, call, message):
    with pytest.raises(dlm_jax.UserError, match=message):
        call()
    assert not list(Path().iterdir())


def test_a_method_can_be_renamed_without_making_another_run(finished):
    dlm_jax.run(finished.folder, names={"threshold": "Fast-dLLM"})
    assert "\nFast-dLLM &" in (finished.folder / "table.tex").read_text()
    with pytest.raises(dlm_jax.UserError, match="Did you mean 'threshold'"):
        dlm_jax.run(finished.folder, names={"treshold": "Fast-dLLM"})
