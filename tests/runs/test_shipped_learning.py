"""The shipped arithmetic models, policies and adapters: they open, and do what the tables say."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import dlm_jax
from dlm_jax.checkpoints import adapters
from dlm_jax.inference.registry import make_sampler
from dlm_jax.policies import store
from dlm_jax.runs import config_files
from dlm_jax.tasks.arithmetic import problems

PROBLEMS = list(itertools.islice(problems.listed("test"), 64))


def measure(model, method, **settings):
    results = dlm_jax.generate(model, PROBLEMS, make_sampler(method, {"length": 48} | settings))
    pairs = zip(PROBLEMS, results, strict=True)
    right = [dlm_jax.grade("arithmetic", problem, result.text).correct for problem, result in pairs]
    return np.mean(right), np.mean([result.nfe for result in results])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["arithmetic_llada", "arithmetic_dream"])
def test_an_arithmetic_model_has_a_frontier_and_its_policies_come_near_its_end(name):
    model = dlm_jax.load(name, mesh=(1, 1))
    assert measure(model, "top_probability", steps=48)[0] >= 0.9
    assert measure(model, "top_probability", steps=2)[0] < 0.8
    for accuracy, calls in (
        measure(model, "contraction", policy=f"{name}_contraction"),
        measure(model, "rl_policy", policy=f"{name}_rl", policy_temperature=0.3, speed=10),
    ):
        assert accuracy >= 0.95 and calls < 6


FROM_RUNS = {
    "word_problems_distilled": ("word_problems_distill", "distilled"),
    "word_problems_grpo": ("word_problems_reinforce", "espo"),
}


@pytest.mark.parametrize("name", FROM_RUNS)
def test_a_post_trained_adapter_is_the_first_seeds_of_its_stored_table(name):
    run, own = FROM_RUNS[name]
    folder = Path(__file__).parents[2] / "experiments/post_training" / run
    stored = json.loads((folder / "config.json").read_text())
    config = json.loads(json.dumps(config_files.load(config_files.find(run), {})))

    assert (
        stored["fingerprints"][f"adapter {own}_seed0"] == adapters.load_adapter(name).fingerprint()
    )
    assert stored["config"]["adapters"] == config["adapters"]


@pytest.mark.parametrize(
    ("name", "own"),
    [("word_problems_contraction", "contraction"), ("word_problems_rl", "rl_surer")],
)
def test_a_policy_for_word_problems_is_the_first_seeds_of_its_stored_table(name, own):
    folder = Path(__file__).parents[2] / "experiments/word_problems/word_problems_frontier"
    stored = json.loads((folder / "config.json").read_text())
    assert stored["fingerprints"][f"policy {own}_seed0"] == store.load_policy(name).fingerprint()


@pytest.mark.parametrize(
    "folder",
    sorted(
        of
        for of in [*store.SHIPPED.iterdir(), *adapters.SHIPPED.iterdir()]
        if of.name not in FROM_RUNS
    ),
    ids=lambda of: of.name,
)
def test_what_is_shipped_was_made_by_the_config_of_its_name(folder):
    manifest = json.loads(next(folder.glob("*.json")).read_text())
    config = json.loads(json.dumps(config_files.load(config_files.find(folder.name), {})))
    stored = manifest["trained_with"]
    assert manifest["format_version"] == 1 and manifest["denoiser"]["name"] == config["model"]
    assert config.pop("settings", {}).items() <= stored.get("settings", {}).items()
    assert all(
        stored[key] == value for key, value in config.items() if key not in ("mesh", "store")
    )
