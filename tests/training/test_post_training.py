"""Distillation and GRPO: their losses by hand, and whole trainings on a user's own data."""

import itertools
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy
from safetensors.numpy import load_file

import dlm_jax
from dlm_jax.checkpoints.model import load_as_stored
from dlm_jax.decoding.canvas import Layout
from dlm_jax.training import trainer
from dlm_jax.training.denoiser.objective import pack
from dlm_jax.training.network import stacked
from dlm_jax.training.post_training import distill, estimators, grpo
from dlm_jax.training.post_training.config import Distillation, GRPOConfig
from tests.support import manual
from tests.support.tiny import EOS
from tests.support.trainings import config_of

RNG = np.random.default_rng(0)
ROWS = pack([(range(20, 38), [8, 9, EOS, EOS, 10]), (range(9), [12, 13, 14, 15, 16])], 24)


@pytest.mark.parametrize("share", ["half", "uniform"])
def test_the_two_views_partition_one_block_and_both_hide_the_later_ones(share):
    clean = pack([([1] * 3, [2] * 10)] * 200, 16)
    views = distill.views_of(clean, Distillation(masked_share=share), Layout(0, 16, 0, 4, 0), RNG)

    blocks = set()
    for (first, second), later in zip(views.scored, views.rows.masked, strict=True):
        block = np.flatnonzero(first | second)
        assert not (first & second).any()
        assert np.flatnonzero(later).tolist() == list(range(block[-1] + 1, 13))
        blocks.add(tuple(block))
    assert blocks == {(3, 4, 5, 6), (7, 8, 9, 10), (11, 12)}


def test_the_entropy_counts_only_predictions_that_are_right():
    logits = np.array([[[2.0, 1, 0], [0, 3, 1], [1, 0, 0]]] * 2)
    tokens, scored = np.array([[0, 2, 0], [1, 2, 0]]), np.array([[True, True, False]] * 2)

    found = distill.view_losses(Distillation(), logits, tokens, scored)

    errors = -np.take_along_axis(scipy.special.log_softmax(logits, -1), tokens[..., None], -1)
    entropy = scipy.stats.entropy(scipy.special.softmax(logits[0, 0] / 0.5))
    np.testing.assert_allclose(found, errors[:, :2, 0].mean(-1) + np.array([2 * entropy, 0]), 1e-5)


def test_espos_estimate_averages_to_the_exact_elbo():
    table = RNG.normal(size=(8, 3)).astype("f4")  # It has a row for each set of masks.
    orders = np.array(list(itertools.permutations(range(3))))
    lottery, evenly = np.tile(orders, (4, 1)) / 3, (np.arange(4).repeat(6)[:, None] + 0.5) / 4
    response = np.ones((24, 3), bool)

    def log_probabilities(masked):
        return jnp.asarray(table)[masked @ np.array([1, 2, 4])]

    given = log_probabilities, ~response, response, response, lambda _: lottery, lambda _: evenly
    found = estimators.espo(dlm_jax.Responses(*given))

    exact = sum(
        np.mean(
            [
                table[sum(1 << at for at in of), list(of)].sum()
                for of in itertools.combinations(range(3), k)
            ]
        )
        / k
        for k in (1, 2, 3)
    )
    assert 3 * found.log_probability.mean() == pytest.approx(exact, rel=1e-5)
    assert found.divergence(np.float32(0.5 / 3))[0, 0] == pytest.approx(0.5**2 / (2 * 3))


@pytest.fixture(scope="module")
def network(checkpoint):
    return stacked(load_as_stored(checkpoint("dream"), "float32", (1, 1)).network)


def settings(network, **keys):
    config = config_of(
        GRPOConfig, model="m", lora={"rank": 2}, grpo={"group": 2, "updates": 2} | keys
    )
    return config, config.lora.no_change(network.config, 0)


@pytest.mark.parametrize("estimator", ["diffu_grpo", pytest.param("espo", marks=pytest.mark.slow)])
def test_the_first_update_is_the_plain_policy_gradient(network, estimator):
    config, fresh = settings(network, estimator=estimator, kl_weight=5.0, leave_one_out=False)
    first, second = grpo.batch_maker(network, config)(fresh, ROWS, np.array([1.0, 0.0]), 1)

    def ours(changes):
        return grpo.losses(network, config, network.weights, changes, first).mean()

    def plain(changes):
        weights = config.lora.beside(network.weights, changes)
        values, counted, _ = grpo.likelihood(network, config, weights, first.draw)
        return -(values * counted * np.array([[0.5], [-0.5]])).sum() / counted.sum()

    found, expected = (jax.jit(jax.grad(of))(fresh)["up"]["down"] for of in (ours, plain))
    np.testing.assert_allclose(found, expected, atol=1e-3 * abs(expected).max())
    assert abs(first.when_sampled - second.when_sampled).max() > 1e-3  # Each has its own masks.


def test_tokens_after_the_end_do_not_count_and_the_ratio_is_clipped(network):
    def constant(given):
        return dlm_jax.Likelihood(jnp.zeros(given.response.shape), given.until_end)

    config, fresh = settings(network, estimator=constant, kl_weight=0.1, clip=0.5)
    batch, _ = grpo.batch_maker(network, config)(fresh, ROWS, np.array([1.0, 0.0]), 1)
    batch = batch._replace(when_sampled=batch.when_sampled - 1, of_base=batch.of_base + 2)

    found = grpo.losses(network, config, network.weights, fresh, batch)

    penalty = 0.1 * (np.exp(2) - 2 - 1)
    np.testing.assert_allclose(found, [3 / 4 * (penalty - 1.5), 5 / 4 * (penalty + np.e)], 1e-5)


def test_equal_rewards_teach_nothing(network):
    config, fresh = settings(network, kl_weight=0.0)
    assert grpo.batch_maker(network, config)(fresh, ROWS, np.array([0.3, 0.3]), 1) == []


def examples(split):
    return [{"question": f"{split} {number}"} for number in range(20)]


def letters(example, text):
    return sum(map(str.isalpha, text.encode("ascii", "ignore").decode())) / 8


def trained(kind, model, out="out", **keys):
    usual = {"examples": examples, "grader": letters, "dtype": "float32", "mesh": (1, 1)}
    usual |= {
        "settings.length": 4,
        "settings.block_length": 4,
        "lora": {"rank": 4},
        "validation": 2,
    }
    usual |= {"batch_size": 4, "log_every": 1, "rematerialize": False, "microbatch_size": 0}
    usual |= {"optimizer.learning_rate": 0.01}
    if kind == "grpo":
        usual |= {"grpo.estimator": "diffu_grpo", "grpo.updates": 2}
    return dlm_jax.train(kind, out, model=model, **usual | keys)


def factors(training):
    return load_file(training.folder / "model" / "adapter_model.safetensors")


@pytest.mark.slow
def test_grpo_raises_the_reward_compiles_once_and_resumes_exactly(checkpoint, dlm, monkeypatch):
    compiled, steps, real = [], [], trainer._remark
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, _, **__: compiled.extend(
            [len(steps)] * event.endswith("backend_compile_duration")
        )
    )
    monkeypatch.setattr(trainer, "_remark", lambda latest: steps.append(0) or real(latest))
    whole = trained("grpo", checkpoint("llada"), steps=16, save_every=5)
    rewards = [entry["reward"] for entry in whole.metrics]
    assert np.mean(rewards[-4:]) > np.mean(rewards[:4]) + 0.1
    assert 0 in compiled and not set(compiled) & set(range(1, 15))

    def crash(latest):
        if latest["step"] == 7:
            raise KeyboardInterrupt
        return ""

    monkeypatch.setattr(trainer, "_remark", crash)
    with pytest.raises(KeyboardInterrupt):
        trained("grpo", checkpoint("llada"), "stopped", steps=16, save_every=5)
    monkeypatch.setattr(trainer, "_remark", real)
    resumed = trained("grpo", checkpoint("llada"), "stopped", steps=16, save_every=5)
    jax.tree.map(np.testing.assert_array_equal, factors(resumed), factors(whole))


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("kind", "family"),
    [("distill", "sdar"), ("grpo", "dream")],
)
def test_the_mesh_and_the_passes_do_not_change_the_result(checkpoint, dlm, kind, family):
    keys = {"steps": 2} | ({"distill.only_right": False} if kind == "distill" else {})
    alone = trained(kind, checkpoint(family), **keys)
    split = trained(kind, checkpoint(family), "split", **keys, mesh=(2, 2), microbatch_size=1)

    losses = [[entry["loss"] for entry in of.metrics] for of in (alone, split)]
    np.testing.assert_allclose(*losses, atol=1e-3)


@pytest.mark.slow
def test_a_users_file_is_distilled_and_compared_with_the_base(dlm):
    def rows(split):
        found = dlm_jax.examples("arithmetic", "arithmetic_llada", split=split, limit=20)
        return "\n".join(json.dumps(dict(of.fields)) for of in found)

    Path("sums.jsonl").write_text(rows("train"))
    Path("tests.jsonl").write_text(rows("test"))
    Path("mine.py").write_text(
        "def grader(example, text):\n  return text.endswith(example['answer'])"
    )
    page = Path(dlm_jax.__file__).parents[1] / "docs/post-training.md"
    commands = [of for of in manual.commands(page) if "arithmetic_llada" in " ".join(of)]
    assert [of[0] for of in commands] == ["train", "generate", "run", "export"]
    for words in commands:
        mesh = ["--config.mesh=1,1"] * (words[0] in ("train", "run"))
        status, _, error = dlm(*words, *mesh)
        assert status == 0, error

    base, distilled = json.loads(Path("runs/benchmark/summary.json").read_text())["rows"]
    assert distilled["nfe"] < base["nfe"] and distilled["accuracy"] > 0.5


@pytest.mark.parametrize(
    ("kind", "keys", "error"),
    [
        ("grpo", {"settings.temperature": 0.0}, "settings.temperature"),
        ("grpo", {"grpo.estimator": "expo"}, "espo"),
        ("grpo", {"grpo.estimator": lambda given: given.response}, "returns a Likelihood"),
        ("distill", {"lora": {"rank": 0}}, "lora.rank"),
        ("distill", {"sampler": {"method": "threshold", "cache": "dual"}}, "Move cache"),
        ("distill", {"grader": lambda example, text: False}, "None of the model's 18"),
    ],
)
def test_a_mistake_is_named(checkpoint, dlm, kind, keys, error):
    with pytest.raises(dlm_jax.UserError, match=error):
        trained(kind, checkpoint("llada"), **keys)


@pytest.mark.parametrize("kind", ["distill", "grpo"])
def test_it_is_planned(dlm, kind):
    keys = (
        "--config.model=word_problems_small",
        "--config.task=word_problems",
        "--config.prompts=30",
    )
    status, out, error = dlm("plan", kind, "--topology=h100:1", "--estimate", *keys)
    assert status == 0 and "fits" in out, error


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["distill", pytest.param("grpo", marks=pytest.mark.exhaustive)])
def test_it_is_rehearsed(dlm, kind):
    keys = ("--config.model=arithmetic_llada", "--config.task=arithmetic", "--config.prompts=30")
    status, out, error = dlm("train", kind, "--rehearse", *keys)
    assert status == 0 and "Every stage ran" in out, error


@pytest.mark.slow
def test_a_training_that_learned_nothing_says_so(checkpoint, dlm, capsys):
    keys = {"steps": 1, "grpo.kl_weight": 0.0, "grader": lambda example, text: True}
    trained("grpo", checkpoint("llada"), **keys)
    assert "This adapter changes nothing" in capsys.readouterr().err
