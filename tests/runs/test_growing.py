"""Running again decodes only what the folder lacks, and gives a fresh run's result."""

import dataclasses
import functools
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pytest

import dlm_jax
from dlm_jax.api import experiments
from dlm_jax.reports import files
from tests.support.runs import decoded, records, rows, stored_count

BASE = {"task": "arithmetic", "model": "arithmetic_llada", "mesh": (1, 1), "batch_size": 2}
BASE |= {"limit": 2, "rows": [{"method": "threshold", "threshold": 0.5}]}
LEVEL = 0.9


@pytest.fixture(autouse=True)
def no_plots(dlm, monkeypatch):
    monkeypatch.setattr(files, "write", lambda *_: [])
    monkeypatch.setattr(experiments.learning_curves, "plot", lambda *_: None)


def run(out="one", **keys):
    """The run, and how many examples it decoded."""
    with decoded() as samplers:
        return dlm_jax.run(BASE | keys, out), len(samplers)


def reads_a_global(seen):
    return seen.confidence > LEVEL


def test_a_weeks_loop_in_one_folder(capsys, monkeypatch):
    first, count = run()
    assert count == 2 and "0 are reused and 2 are new" in capsys.readouterr().err

    keys = {"rows": [{"method": "threshold", "threshold": (0.5, 0.99)}]}
    wider, count = run(**keys)
    assert count == 2 and "2 are reused and 2 are new" in capsys.readouterr().err
    assert wider.rows[0] == first.rows[0]  # It keeps its speed too.

    keys["grader"] = lambda example, text: False
    regraded, count = run(**keys)
    assert count == 0 and [row["accuracy"] for row in regraded.rows] == [0, 0]
    del keys["grader"]

    keys["rows"] = [*keys["rows"], {"method": "mine", "rule": reads_a_global}]
    before, count = run(**keys)
    assert count == 2
    monkeypatch.setitem(globals(), "LEVEL", 0.0)
    after, count = run(**keys)
    assert count == 2 and before.rows[2]["nfe"] > after.rows[2]["nfe"] == 1

    keys |= {"seeds": (0, 1), "limit": 3}
    grown, count = run(**keys)
    assert count == 3 * 6 - 3 * 2
    assert "the same samples" in grown.table
    fresh, count = run("fresh", **keys)
    assert count == 18 and records("fresh") == records("one")
    assert [row["accuracy"] for row in fresh.rows] == [row["accuracy"] for row in grown.rows]

    monkeypatch.setitem(globals(), "LEVEL", 0.9)  # Nothing was deleted, so going back is free.
    again, count = run(rows=keys["rows"])
    assert count == 0 and again.records == before.records
    assert stored_count("one") == 18 + 2


def test_another_setting_prompt_or_model_is_decoded_and_another_extractor_is_not():
    def examples(first):
        return lambda split: [{"question": f"{n}+1+1=", "answer": "3"} for n in (first, 2)]

    keys = {"task": "", "settings": {"length": 48}, "examples": examples(1)}
    assert run(**keys)[1] == 2
    assert run(**keys | {"examples": examples(5)})[1] == 1
    assert run(**keys | {"protocol": "number"})[1] == 0
    assert run(**keys | {"protocol_changes": {"stop": ["="]}})[1] == 0
    assert run(**keys | {"settings": {"length": 48, "temperature": 0.5}})[1] == 2
    assert run(**keys | {"model": "arithmetic_dream"})[1] == 2


def test_without_out_a_folder_is_taken_only_if_its_table_grows():
    first, _ = run(None)
    wider, count = run(None, rows=[{"method": "threshold", "threshold": (0.5, 0.9)}])
    assert (wider.folder, count) == (first.folder, 2)

    narrower, count = run(None, limit=1)
    assert (narrower.folder.name, count) == ("experiment-2", 0)
    assert len(rows(first.folder)) == 2 and len(first.records) == 2


def test_a_stopped_run_leaves_the_last_table_whole(monkeypatch):
    table = run(title="First")[0].table
    with monkeypatch.context() as patched:
        patched.setattr(dlm_jax.Engine, "drain", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run(title="Second", limit=3)

    assert dlm_jax.report("one").table == table
    assert "Second" in dlm_jax.run("one").table and rows("one")[0]["n"] == 3


def test_a_grader_may_give_further_measures(dlm):
    Path("grading.py").write_text(
        "def by_id(example, text):\n"
        "    return {'correct': example['id'] == 0, 'log_size': 10 * example['id'], 'id': True}"
    )
    run()

    status, table, _ = dlm("grade", "one", "--grader", "grading.py:by_id")

    (row,) = rows("one-regraded")
    assert (status, row["accuracy"]) == (0, 0.5) and "log_size" in table
    assert (row["metrics"]["log_size"], row["metrics"]["id"]) == (5, 1)
    assert rows("one")[0]["accuracy"] == 1
    assert "one-regraded-2" in dlm("grade", "one", "--grader", "grading.py:by_id")[2]
    assert "has no function grader" in dlm("grade", "one", "--grader", "grading.py")[2]


class ByFrequency(NamedTuple):
    frequencies: np.ndarray
    shape: object = jnp.sqrt
    level: float = 0.5

    def __call__(self, seen):
        return self.shape(self.frequencies[seen.token]) * seen.confidence >= self.level


ONES = np.ones(64, np.float32)


@pytest.mark.parametrize(
    "row",
    [
        {"rule": ByFrequency(ONES)},
        {"rule": ByFrequency, "frequencies": ONES, "shape": jnp.sqrt},
        {"rule": functools.partial(ByFrequency, jnp.ones(64))},
    ],
    ids=["instance", "class", "partial"],
)
def test_a_rule_that_holds_arrays_is_swept_as_one_curve(row):
    swept = {"method": "mine", "level": np.array([0.0, 0.99])} | row
    found, _ = run(rows=[swept, {"method": "threshold", "threshold": 0.99}])

    assert [of["settings"].get("level") for of in found.rows] == [0.0, 0.99, None]
    assert 1 == found.rows[0]["nfe"] < found.rows[1]["nfe"] == found.rows[2]["nfe"]
    assert len(dlm_jax.reports.comparisons.curves(found.rows)) == 2


def test_other_values_in_a_rules_array_are_decoded_again():
    def count(scale):
        return run(rows=[{"method": "mine", "rule": ByFrequency(scale * ONES)}])[1]

    assert [count(1), count(1), count(4)] == [2, 0, 2]


@dataclasses.dataclass(frozen=True)
class InSteps:
    steps: int

    def __call__(self, seen):
        return seen.best(seen.confidence, 1)


def test_a_dataclass_rules_steps_count():
    calls = [run(rows=[{"method": "mine", "rule": InSteps(of)}])[0].rows[0]["nfe"] for of in (2, 5)]
    assert calls == [2, 5]


def test_a_field_that_is_named_like_a_setting_is_refused():
    class Warm(NamedTuple):
        temperature: float

        def __call__(self, seen):
            return seen.masked

    with pytest.raises(dlm_jax.UserError, match="temperature is a field of Warm"):
        run(rows=[{"method": "mine", "rule": Warm, "temperature": 0.5}])


def test_a_loaded_model_is_known_by_its_weights(dlm):
    loaded = dlm_jax.load("arithmetic_llada", mesh=(1, 1))
    weights = loaded.network.weights
    louder = weights | {
        "shared": weights["shared"] | {"final_norm": 2 * weights["shared"]["final_norm"]}
    }
    changed = dataclasses.replace(
        loaded, network=dataclasses.replace(loaded.network, weights=louder)
    )

    assert run(model=loaded)[0].records == run("named")[0].records
    assert [run(model=of)[1] for of in (loaded, changed)] == [0, 2]
    assert "holds none" in dlm("run", "one")[2]


def test_records_group_in_pandas():
    pandas = pytest.importorskip("pandas")
    found, _ = run(rows=[{"method": "threshold", "threshold": (0.99, 0.5)}])
    calls = sorted(row["nfe"] for row in found.rows)

    assert (
        pandas.DataFrame(found.records).groupby(["method", "settings"]).nfe.mean().tolist() == calls
    )
    saved = pandas.read_json("one/records.jsonl", lines=True)
    assert saved.groupby("label").nfe.mean().tolist() == calls


POLICY = {"train": "contraction", "steps": 2, "batch_size": 2, "policy": {"width": 8}}
POLICY |= {"optimizer": {"learning_rate": 1e-3}, "prompts": 4, "validation": 1}


@pytest.mark.slow
def test_a_changed_training_is_trained_beside_the_old_one():
    keys = {"rows": [{"method": "contraction", "policy": "mine"}]}
    first, _ = run(**keys, policies={"mine": POLICY})
    assert run(**keys, policies={"mine": POLICY}, grader=lambda example, text: True)[1] == 0

    assert run(**keys, policies={"mine": POLICY | {"steps": 3}})[1] == 2  # The states are shared.
    again, count = run(**keys, policies={"mine": POLICY})
    assert (again.records, count) == (first.records, 0)
    assert {of.name for of in Path("one/policies").iterdir()} == {"mine", "mine-2", "shards"}


@pytest.mark.parametrize("keys", [{"validation": 4}, {"policies": {"mine": POLICY}}])
def test_examples_that_ignore_the_split_are_refused(keys):
    def examples(split):
        return [{"question": f"{n}+1+1=", "answer": "3"} for n in range(4)]

    own = [{"method": "contraction", "policy": "mine"}] if "policies" in keys else BASE["rows"]
    with pytest.raises(dlm_jax.UserError, match="are test examples too"):
        run(task="", limit=0, examples=examples, settings={"length": 48}, rows=own, **keys)


def test_a_block_causal_model_is_decoded_in_its_own_blocks(checkpoint, tmp_path):
    (data := tmp_path / "test.jsonl").write_text('{"question": "1+1", "answer": "#### 2"}')
    keys = {"task": "gsm8k", "data": str(data), "model": str(checkpoint("sdar")), "limit": 1}
    with decoded() as samplers:
        dlm_jax.run(BASE | keys, "one", **{"settings.length": 8})
    assert [sampler.block_length for sampler in samplers] == [4]


def test_a_count_is_no_share_even_if_it_is_only_ever_0_or_1():
    def grader(example, text):
        return {"correct": True, "faults": 0, "is_faulty": False}

    metrics = run(grader=grader)[0].rows[0]["metrics"]
    assert metrics["faults_interval"] == [0, 0] and metrics["is_faulty_interval"][1] > 0.5
