import collections
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from dlm_jax import Observation
from dlm_jax.decoding.noise import Noise
from dlm_jax.methods import rl_policy as actions
from dlm_jax.methods.flow.step_size_policy import Beta, StepSizeInputs
from dlm_jax.methods.rl_policy import UNCHOSEN
from dlm_jax.policies import network
from dlm_jax.policies.design import Design
from dlm_jax.training.optimizer import OptimizerConfig, policy_optimizer
from tests.support.policies import inputs, shaken, untrained


@pytest.mark.parametrize(
    ("design", "count"),
    [
        (Design(), 331_265),
        (Design(hidden_width=4096), 855_553),
        (Design(hidden_width=3584), 790_017),
        (Design(network="learn2pd", width=32), 2_112),
    ],
)
def test_the_published_parameter_counts(design, count):
    shapes = jax.eval_shape(lambda: network.initialise(design, 0))
    assert sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(shapes)) == count


@jax.jit
def logits_of(policy, read):
    return policy(read)


def test_a_new_network_ignores_masks_and_time_until_it_has_learned():
    read = inputs()
    for other in (read._replace(open=~read.open), read._replace(time=read.time + 0.5)):
        assert (logits_of(untrained(), read) == logits_of(untrained(), other)).all()
        assert (logits_of(shaken(untrained()), read) != logits_of(shaken(untrained()), other)).any()


def test_a_zero_hidden_branch_leaves_the_confidence_only_policy():
    both, read = shaken(untrained(hidden_width=5)), inputs(width=5)
    alone = logits_of(both.zero_shot(), read._replace(hidden=None))
    assert not np.allclose(logits_of(both, read), alone)
    both.parameters["hidden"]["kernel"] *= 0
    assert np.allclose(logits_of(both, read), alone, atol=1e-6)


def keyed_noise(rows, columns):
    keys = np.random.default_rng(0).integers(2**32, size=(rows, 2), dtype=np.uint32)
    return Noise(jnp.array(keys), jnp.zeros(rows, int), jnp.tile(jnp.arange(columns), (rows, 1)))


LOGITS, CANDIDATES = np.array([0.4, 9.0, -1.0, 0.9, -0.3], np.float32), [0, 2, 3, 4]


@pytest.mark.parametrize(("action", "count"), [("bernoulli", 16), ("plackett_luce", 64)])
def test_the_actions_probabilities_sum_to_one_and_match_what_is_drawn(action, count):
    is_ordered = action == "plackett_luce"
    choose = itertools.permutations if is_ordered else itertools.combinations
    draws = [draw for size in range(is_ordered, 5) for draw in choose(CANDIDATES, size)]
    ranks = np.array(
        [[draw.index(at) if at in draw else UNCHOSEN for at in range(5)] for draw in draws]
    )
    masked, rows = np.isin(range(5), CANDIDATES), 20_000

    @jax.jit
    def probabilities(logits):
        each = jnp.tile(logits, (count, 1)), jnp.tile(masked, (count, 1))
        return jnp.exp(actions.log_probability(action, *each, ranks))

    @jax.jit
    def sampled(logits):
        class Noisy(Observation):
            noise = keyed_noise(rows, 5)

        fields = dict.fromkeys(Observation._fields)
        fields |= {"masked": jnp.tile(masked, (rows, 1)), "deferred": jnp.zeros((rows, 5), bool)}
        return actions.sample(action, jnp.tile(logits, (rows, 1)), Noisy(**fields))

    p, other = np.asarray(probabilities(LOGITS), float), np.where(masked, LOGITS, -7)
    drawn = np.asarray(sampled(LOGITS))
    found = collections.Counter(
        tuple(np.argsort(row, kind="stable")[: (row != UNCHOSEN).sum()]) for row in drawn
    )
    assert len(draws) == count and p.sum() == pytest.approx(1, abs=1e-5)
    assert scipy.stats.chisquare([found[draw] for draw in draws], rows * p / p.sum()).pvalue > 1e-3
    assert (probabilities(other) == probabilities(LOGITS)).all() and (sampled(other) == drawn).all()


def test_step_sizes_are_beta_around_the_rule_until_the_policy_has_learned():
    usual = np.array([[0.0, 0.3, 0.8, 1.0]], np.float32)
    read = StepSizeInputs(np.random.default_rng(0).random((1, 4, 8), np.float32), usual)
    beta = jax.jit(Beta.of)(untrained("flow", "beta", network="pace"), read)
    assert beta.mode[0] == pytest.approx([0.01, 0.3, 0.8, 0.99], abs=1e-6)

    sizes, shapes = np.array([[0.02, 0.35, 0.7, 0.97]]), np.array(beta.shapes)
    expected = scipy.stats.beta.logpdf(sizes, *shapes)
    assert np.asarray(jax.jit(Beta.log_density)(beta, sizes)) == pytest.approx(expected, abs=1e-3)
    many = Beta(*(jnp.tile(part, (2000, 1)) for part in beta))
    drawn = np.asarray(jax.jit(Beta.sample)(many, keyed_noise(2000, 4)))
    for at in range(4):
        assert (
            scipy.stats.kstest(drawn[:, at], scipy.stats.beta(*shapes[:, 0, at]).cdf).pvalue > 1e-3
        )


def test_a_policy_can_read_the_errors_to_expect_at_the_surer_masks():
    confidence = np.array([[0.5, 0.9, 0.8, 0.7, 0.6]], np.float32)[..., None]
    read = inputs(1, 5)._replace(confidence=confidence, open=np.array([[1, 1, 0, 1, 1]], bool))
    np.testing.assert_allclose(network.errors_at_surer(read), [[0.8, 0, 0.1, 0.1, 0.4]], atol=1e-6)

    policy = untrained(surer=True)
    gradient = jax.jit(jax.grad(lambda of: network.apply(policy.design, of, read).sum()))
    assert gradient(policy.parameters)["surer"]["kernel"].any()


def test_the_first_bias_shifts_an_untrained_policy():
    slower, usual = (jax.jit(untrained(bias=bias))(inputs()) for bias in (-5.0, -2.0))
    np.testing.assert_allclose(usual - slower, 3, atol=1e-5)


def test_muon_trains_a_policys_matrices():
    parameters = shaken(untrained()).parameters
    config = OptimizerConfig(learning_rate=0.0, muon_learning_rate=0.1)
    optimizer = policy_optimizer(config, 10)
    change, _ = jax.jit(optimizer.update)(parameters, optimizer.init(parameters), parameters)
    moved = {name for name, of in change.items() if any(map(np.any, of.values()))}
    assert moved == {"query_key_value", "output", "up", "down"}
