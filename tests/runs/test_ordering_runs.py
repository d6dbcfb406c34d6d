"""Runs that train their own models, measure likelihoods, or have a judge."""

import json
import math
from pathlib import Path

import jax
import numpy as np
import pytest

import dlm_jax
from dlm_jax.runs import config_files
from dlm_jax.runs.config import RunConfig
from dlm_jax.runs.denoisers import Denoisers
from dlm_jax.runs.evaluate import evaluate
from dlm_jax.runs.sweep import points_of
from dlm_jax.tasks import text
from tests.support import tiny

PROSE = "The quick brown fox jumps over the lazy dog. " * 500


def shrunk(name, **keys):
    """A shipped config, with models that train in a moment."""
    config = config_files.load(config_files.find(name), {}) | {"mesh": (1, 1)} | keys
    for spec in config["models"].values():
        spec |= {"steps": 2, "batch_size": 4, "optimizer": {"learning_rate": 1e-3}}
        spec["model"] |= {"width": 8, "layers": 1, "heads": 2, "mlp_width": 8}
        data = spec[config["task"]]
        data |= {"puzzles": 4, "validation_puzzles": 2} if "puzzles" in data else {}
    return config


def run(config, out, progress=lambda *_: None):
    folder = evaluate(config, "run", Path(out), progress)
    records = list(map(json.loads, (folder / "records.jsonl").read_text().splitlines()))
    return json.loads((folder / "summary.json").read_text())["rows"], records


def log_probabilities(model, tokens):
    return np.asarray(jax.nn.log_softmax(model.logits([tokens])[0]))


@pytest.mark.parametrize(
    ("name", "millions"),
    [("sudoku_paper", [42, 42, 5]), ("zebra_paper", [42, 42, 19]), ("nae_sat_paper", [19] * 6)],
)
def test_the_papers_models_have_its_sizes(name, millions):
    config = RunConfig.of(config_files.load(config_files.find(name), {}))
    points_of(config, (models := Denoisers(config)).config_of)
    assert [round(models.training_cost(of)["weights"] / 1e6) for of in models.recipes] == millions


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sudoku_baselines", "zebra_ordering"])
def test_a_run_trains_the_models_that_its_rows_name_and_resumes(name, tmp_path, dlm):
    config = shrunk(name, limit=2)
    config["rows"] = config["rows"][1:3]

    def stop(stage, *_):
        if stage == "mdm: training":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(config, "out", stop)
    stages = set()
    rows, records = run(config, "out", lambda stage, *_: stages.add(stage.partition(":")[0]))

    assert stages == {"mdm", "decoding"} and not Path("out/models/arm_unordered").exists()
    assert [row["model"] for row in rows] == ["arm_ordered", "mdm"]
    assert all(of["nfe"] == of["answer_tokens"] for of in records[:2])
    assert dlm_jax.load("out/models/arm_ordered", mesh=(1, 1)).config.causal
    assert "Training FLOPs" in dlm("report", "out")[1]


@pytest.mark.parametrize("name", ["sudoku_6x6", "zebra_3x3"])
def test_the_causal_rivals_are_as_large_and_train_at_least_as_long(name):
    config = RunConfig.of(config_files.load(config_files.find(name), {}))
    models = Denoisers(config)
    for point in points_of(config):
        models.config_of(point.model)
    names = "mdm", "arm_ordered", "arm_unordered"
    own, *rivals = (models.training_cost(f"{of}_seed2") for of in names)
    assert len(models.recipes) == 9
    for rival in rivals:
        assert rival["weights"] == pytest.approx(own["weights"], rel=0.01)
        assert rival["training_flops"] >= own["training_flops"]


@pytest.mark.slow
def test_a_run_trains_and_grades_both_kinds_of_model_on_small_sudokus(tmp_path, dlm):
    config = shrunk("sudoku_6x6", limit=2)
    config["rows"] = tuple(config["rows"][at] | {"training_seeds": (0,)} for at in (2, 6))
    rows, records = run(config, "out")

    assert [row["model"] for row in rows] == ["mdm", "arm_ordered"]
    assert [len(record["answer"]) for record in records] == [36] * 4


@pytest.mark.slow
def test_a_row_pools_the_models_of_its_training_seeds(tmp_path, dlm):
    config = shrunk("zebra_ordering", limit=2)
    config["rows"] = ({"method": "top_margin", "steps": 2, "training_seeds": (0, 5)},)
    (row,), records = run(config, "out")

    assert (row["n"], row["model"], row["training_seeds"]) == (2, "mdm", [0, 5])
    assert [record["training_seed"] for record in records] == [0, 0, 5, 5]
    models = (dlm_jax.load(f"out/models/mdm_seed{seed}", mesh=(1, 1)) for seed in (0, 5))
    assert not np.allclose(*(model.network.weights["shared"]["embedding"] for model in models))
    assert "2 seeds" in dlm("report", "out", "--against", "top_margin")[1]


@pytest.mark.parametrize(
    ("seeds", "cause"), [((0, 1), "no policy, no adapter"), (3, "is a tuple"), ((-1,), "at least")]
)
def test_bad_training_seeds_are_refused(seeds, cause):
    rows = ({"method": "top_margin", "training_seeds": seeds},)
    with pytest.raises(dlm_jax.UserError, match=cause):
        points_of(RunConfig.of({"model": "sudoku_small", "task": "sudoku", "rows": rows}))


@pytest.mark.slow
def test_the_posterior_error_of_a_coin_is_known(tmp_path, dlm):
    config = shrunk("nae_sat_ordering", limit=8)
    config["rows"] = (config["rows"][0] | {"steps": 5}, config["rows"][-1] | {"hidden": 6})
    (sampled, probed), records = run(config, "out")

    # With everything hidden, a latent is a fair coin and an observation is 1 three times in four.
    logs = log_probabilities(dlm_jax.load("out/models/mdm_6_26", mesh=(1, 1)), [2] * 32)
    bits = np.array(list(map(int, records[-1]["text"])))
    exact = np.log(np.where(np.arange(32) < 6, 0.5, 0.25 + 0.5 * bits))
    errors = (logs[np.arange(32), bits] - exact) ** 2
    expected = {"latent_error": errors[:6].mean(), "observation_error": errors[6:].mean()}
    assert records[-1]["measures"] == pytest.approx(expected, rel=1e-4)
    assert probed["accuracy"] is None and 0 < sampled["accuracy"] < 1
    assert "graded" not in dlm("report", "out")[1]


@pytest.mark.slow
def test_learners_of_text_with_a_borrowed_tokenizer_train_and_are_scored(tmp_path, checkpoint):
    (tmp_path / "prose.txt").write_text(PROSE)
    config = shrunk("text_orders", limit=2, data=str(tmp_path / "prose.txt"))
    config["rows"] = [of for of in config["rows"] if of["model"] in ("mdm_400", "uniform_400")]
    config["models"]["uniform_400"]["text"]["tokenizer"] = str(checkpoint("llama"))
    rows, _ = run(config, tmp_path / "out")
    losses = [row["metrics"]["loss"] for row in rows]
    assert losses == pytest.approx([math.log(len(text.CHARACTERS)), math.log(261)], abs=1)


@pytest.mark.parametrize("family", ["dream", "llama"])
def test_the_likelihood_along_an_order_is_the_chain_rule(tmp_path, checkpoint, model, family):
    (tmp_path / "prose.txt").write_text(PROSE)
    row = {"method": "likelihood", "order": "uniform", "length": 4}
    keys = {"task": "text", "data": str(tmp_path / "prose.txt"), "limit": 1, "mesh": (1, 1)}
    (found,), _ = run(keys | {"model": str(checkpoint(family)), "rows": (row,)}, tmp_path / "out")

    own, order = model(family), text.permutation("uniform", 0, 4)
    tokens, total = own.tokenizer.encode(PROSE[:4], add_special_tokens=False), 0
    assert order.tolist() != [0, 1, 2, 3]
    for turn, at in enumerate(order):
        shown = [tokens[i] if i in order[:turn] else tiny.MASK for i in range(4)]
        shown, column = ([tokens[i] for i in order], turn) if family == "llama" else (shown, at)
        opening = text.opening_token(own)
        total += log_probabilities(own, [opening, *shown])[column, tokens[at]]
    assert found["metrics"]["loss"] == pytest.approx(-total / 4, rel=1e-4)


def test_a_judge_gives_each_samples_perplexity_with_its_entropy(checkpoint, model, dlm):
    keys = {"model": checkpoint("modernbert"), "judge": checkpoint("llama"), "mesh": "(1,1)"}
    keys |= {"limit": 2, "settings.length": 8, "methods": "vanilla"}
    words = ["run", "text_perplexity", *(f"--config.{key}={of}" for key, of in keys.items())]
    status, out, error = dlm(*words, "--out", "out")
    assert status == 0 and "Generative perplexity |" in out and "graded" not in out, error

    records = list(map(json.loads, Path("out/records.jsonl").read_text().splitlines()))
    logs = [math.log(dlm_jax.perplexity(model("llama"), [of["text"]])) for of in records]
    (row,) = json.loads(Path("out/summary.json").read_text())["rows"]
    assert row["accuracy"] is None and records[0]["text"] != records[1]["text"]
    assert row["metrics"]["perplexity"] == pytest.approx(math.exp(np.mean(logs)), rel=1e-4)
    counts = np.unique(list(records[0]["text"].encode()), return_counts=True)[1]
    shares = counts / counts.sum()
    assert records[0]["measures"]["entropy"] == pytest.approx(-(shares * np.log(shares)).sum())
    assert "must be a causal model" in dlm(*words, f"--config.judge={checkpoint('llada')}")[2]
    assert "nothing that is right or wrong" in dlm("grade", "out", "--extractor", "none")[2]


@pytest.mark.parametrize(
    ("name", "key", "named"),
    [
        ("text_orders", "limit=2", "--config.data"),
        ("zebra_ordering", "models.arm_ordered.model.causal=False", "model.causal=True"),
        ("zebra_ordering", "model=sudoku_small", "trained for them"),
        ("zebra_ordering", "settings.model=other", "config.models"),
        ("sudoku_baselines", "training_data=absent.npy", "absent.npy"),
        ("sudoku_ordering", "max_length=200", "are learned"),
    ],
)
def test_a_mistake_is_named_before_any_training(dlm, name, key, named):
    status, _, error = dlm("run", name, "--config.limit=2", f"--config.{key}")
    assert status and named in error and not Path("runs").exists()


def test_max_length_lets_a_prompt_run_past_the_checkpoints_limit(tmp_path, checkpoint):
    (tmp_path / "long.jsonl").write_text(json.dumps({"question": "x" * 2050, "answer": "1"}))
    config = {
        "task": "custom",
        "model": str(checkpoint("llada")),
        "data": str(tmp_path / "long.jsonl"),
    }
    config |= {"rows": ({"method": "confidence", "length": 1},), "mesh": (1, 1)}
    with pytest.raises(dlm_jax.UserError, match="max_length"):
        run(config, tmp_path / "refused")
    assert run(config | {"max_length": 2100}, tmp_path / "out")[1][0]["tokens_processed"] > 2050
