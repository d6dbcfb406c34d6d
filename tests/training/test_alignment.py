import functools

import chex
import jax
import numpy as np
import pytest

import dlm_jax
from dlm_jax import UserError
from dlm_jax.checkpoints.adapters import Adapter
from dlm_jax.checkpoints.families import identify
from dlm_jax.checkpoints.identity import Denoiser
from dlm_jax.models import adaptation
from dlm_jax.training.denoiser import objective as denoising
from dlm_jax.training.denoiser.objective import Sequences
from dlm_jax.training.flow_alignment import objective
from dlm_jax.training.flow_alignment.config import AlignmentConfig
from tests.support import tiny
from tests.support.trainings import config_of

TOKENS = np.random.RandomState(0).randint(256, size=(2, 14))
CLEAN = Sequences(TOKENS, np.tile(np.arange(14) >= 2, (2, 1)))
LIKE = identify(tiny.config("llada")).config


def aligning(rematerialize=False, **alignment):
    alignment |= {"rank": 2, "reveal_skew": 99, "block_steps": (6,)}
    keys = {"flow": {"strength": 1.0, "commit_at": 2}, "rematerialize": rematerialize}
    config = config_of(AlignmentConfig, model="tiny", alignment=alignment, **keys)
    return config, objective.batch_of(CLEAN, config, LIKE, np.random.default_rng(0))


def drawn_changes(model, rank):
    shapes = jax.eval_shape(lambda: adaptation.no_change(model.config, rank, jax.random.key(0)))
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda like: rng.normal(0, 0.1, like.shape).astype("float32"), shapes)


def test_one_call_without_the_squared_error_is_plain_masked_cross_entropy(model):
    network = model("dream").network
    config, batch = aligning(rematerialize=True, calls=1, squared_error=0)
    plain = functools.partial(denoising.losses, network, config_of())
    expected = jax.jit(plain)(network.weights, Sequences(batch.tokens, batch.masked))
    np.testing.assert_allclose(
        jax.jit(functools.partial(objective.losses, network, config))(network.weights, {}, batch),
        expected,
        rtol=1e-5,
    )


@pytest.mark.parametrize(("states", "leaks"), [("guesses", False), ("true_path", True)])
def test_a_true_token_that_is_never_revealed_does_not_reach_the_model(model, states, leaks):
    (config, batch), network = aligning(calls=3, states=states), model("llada").network
    figures = jax.jit(functools.partial(objective.figures, network, config, network.weights, {}))

    def changes_the_input(column):
        other = batch._replace(tokens=batch.tokens + (np.arange(14) == column))
        return bool((figures(other).confidence != figures(batch).confidence)[:, 0].any())

    # The first two calls reveal two tokens each.
    assert sum(map(changes_the_input, range(2, 14))) == (12 if leaks else 4)


def test_a_row_has_clean_blocks_before_its_own_masks_after_it_and_never_only_padding():
    tokens = np.tile(np.where(np.arange(14) < 7, 5, tiny.EOS), (200, 1))
    clean = Sequences(tokens, np.tile(CLEAN.masked[0], (200, 1)))
    config = config_of(AlignmentConfig, model="tiny", settings={"block_length": 4})
    batch = objective.batch_of(clean, config, LIKE, np.random.default_rng(0))
    assert set(batch.block[:, 0]) == {2, 6}
    for masked, (start, *_) in zip(batch.masked, batch.block, strict=True):
        assert (
            not masked[:start].any()
            and masked[start : start + 4].any()
            and masked[start + 4 :].all()
        )


@pytest.mark.parametrize(("family", "rank"), [("dream", 2), ("modernbert", 2), ("llada", 0)])
def test_an_adapter_merges_to_what_training_computed(model, checkpoint, tmp_path, family, rank):
    base, changes = model(family), drawn_changes(model(family), rank)
    Adapter(changes, rank, Denoiser.of("tiny", base.network), {}).save(tmp_path / "adapter")
    layers = base.network.weights["layers"]
    joined = jax.jit(jax.vmap(adaptation.merged))(adaptation.beside(layers, changes))

    merged = dlm_jax.load(checkpoint(family), "float32", (1, 1), adapter=tmp_path)
    jax.tree.map(
        functools.partial(np.testing.assert_allclose, atol=1e-6),
        merged.network.weights["layers"],
        joined,
    )
    assert not np.allclose(joined["down"], layers["down"])

    exported = dlm_jax.export(checkpoint(family), tmp_path / "merged", adapter=tmp_path)
    rounded = dlm_jax.load(exported, "float32", (1, 1)).network.weights
    np.testing.assert_allclose(rounded["layers"]["down"], joined["down"], rtol=2**-7, atol=1e-6)
    chex.assert_trees_all_equal(rounded["shared"], base.network.weights["shared"])


def test_an_adapter_is_refused_on_another_model_and_nothing_is_written(model, checkpoint, tmp_path):
    own = Denoiser.of("tiny", model("llada").network)._replace(checksum="another")
    Adapter(drawn_changes(model("llada"), 2), 2, own, {}).save(tmp_path / "adapter")
    for family in ("llada", "dream"):
        with pytest.raises(UserError, match="trained on tiny"):
            dlm_jax.load(checkpoint(family), adapter=tmp_path)
    with pytest.raises(UserError, match="trained on tiny"):
        dlm_jax.convert(checkpoint("llada"), tmp_path / "merged", adapter=tmp_path)
    assert not (tmp_path / "merged").exists()
