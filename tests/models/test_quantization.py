"""A model in 8 bits computes exactly what its rounded weights would."""

import dataclasses
import weakref

import jax
import numpy as np
import pytest

import dlm_jax
from dlm_jax import sharding
from dlm_jax.checkpoints.identity import TensorSums
from dlm_jax.checkpoints.model import fingerprints, load_as_stored
from dlm_jax.models import arrangement, quantization
from dlm_jax.models.devices import Gpu, Tpu
from dlm_jax.models.network import Network
from tests.oracle.stock import GOLDEN, TOKENS
from tests.support import lora
from tests.support.devices import on
from tests.support.runs import decoded


def rounded(weight):
    """The definition, in NumPy."""
    largest = abs(weight).max(-1, keepdims=True).astype("f8")
    steps = np.sign(weight) * np.floor(127 * abs(weight.astype("f8")) / largest + 0.5)
    return (steps * largest / 127).astype("f4")


def with_rounded_weights(model):
    def changed(name, weight):
        is_exact = name in ("embedding", "router", "head_dense") or weight.ndim < 2
        return weight if is_exact else jax.numpy.asarray(rounded(np.asarray(weight)))

    weights = jax.tree.map_with_path(lambda at, of: changed(at[1].key, of), model.network.weights)
    return dataclasses.replace(model, network=dataclasses.replace(model.network, weights=weights))


@pytest.mark.parametrize(
    ("family", "mesh", "device"),
    [
        ("dream", (1, 8), Gpu),
        ("modernbert", (1, 1), None),
        ("llada2", (1, 1), None),
        ("llada2", (1, 4), Gpu),
        ("llada-moe", (1, 8), Tpu),
    ],
)
def test_the_logits_are_those_of_the_rounded_weights(checkpoint, family, mesh, device):
    stored = load_as_stored(checkpoint(family), "float32", mesh, quantize="int8")
    model = (on(device(sharding.make_mesh(mesh)), stored) if device else stored).arranged()
    expected = with_rounded_weights(load_as_stored(checkpoint(family), "float32", (1, 1)))

    found = np.asarray(model.logits(TOKENS))

    np.testing.assert_allclose(found, expected.arranged().logits(TOKENS), atol=1e-3)
    assert abs(found[0, ::3] - np.load(GOLDEN)[family]).max() > 1e-2
    assert model.network.weights["layers"]["output"].dtype == np.int8
    shapes = Network.abstract(model.config, model.network.device, "float32", "int8")
    described = jax.tree.map(lambda of: (of.shape, of.dtype), arrangement.abstract(shapes).weights)
    assert described == jax.tree.map(lambda of: (of.shape, of.dtype), model.network.weights)


def test_a_row_of_zeros_stays_zero_and_the_largest_weight_exact():
    values, scale = quantization.quantized(np.array([[0, 0], [-2.54, 1.0]], "f4"))
    np.testing.assert_allclose(values * scale, [[0, 0], [-2.54, 1.0]], rtol=1e-6)


def test_the_full_model_is_never_held(checkpoint, monkeypatch):
    real, read, held = TensorSums.of, [], []

    def watched(tensor):
        """Each tensor is summed just after it is read."""
        read.extend([weakref.ref(tensor)] * (tensor.ndim > 1))
        held.append(sum(reference() is not None for reference in read))
        return real(tensor)

    monkeypatch.setattr(TensorSums, "of", watched)
    load_as_stored(checkpoint("llada"), "float32", (1, 1), quantize="int8")
    assert len(read) > 20 and max(held) == 2  # The embedding, and the matrix in hand.


def test_a_lora_keeps_its_effect_and_the_matrices_stay_in_8_bits(checkpoint, tmp_path):
    folder = lora.write(tmp_path / "lora", checkpoint("qwen2"), "qwen2")
    model = dlm_jax.load(folder, "float32", (1, 1), quantize="int8")
    base = with_rounded_weights(load_as_stored(checkpoint("qwen2"), "float32", (1, 1)))
    exact, plain = (load_as_stored(of, "float32", (1, 1)) for of in (folder, checkpoint("qwen2")))
    weights = [of.network.weights for of in (base, exact, plain)]
    summed = jax.tree.map(lambda start, after, before: start + (after - before), *weights)
    expected = dataclasses.replace(base, network=dataclasses.replace(base.network, weights=summed))

    np.testing.assert_allclose(model.logits(TOKENS), expected.logits(TOKENS), atol=1e-3)
    assert model.network.weights["layers"]["query"].dtype == np.int8


def test_a_whole_change_is_not_rounded_away():
    adapters = None, "arithmetic_dream_aligned"
    changes = []
    for quantize in (None, "int8"):
        models = (
            dlm_jax.load("arithmetic_dream", None, (1, 1), adapter=of, quantize=quantize)
            for of in adapters
        )
        layers = [of.network.weights["layers"] for of in models]
        before, after = (
            np.asarray(of["output"]) * np.asarray(of.get("output/scale", 1)) for of in layers
        )
        changes.append(after - before)
    np.testing.assert_allclose(*changes, atol=1e-6)


def test_it_is_part_of_a_runs_identity(tmp_path):
    config = {"task": "arithmetic", "model": "arithmetic_llada", "mesh": (1, 1), "limit": 2}
    config["rows"] = [{"method": "threshold", "threshold": 0.5}]
    counts = []
    for quantize in ("", "int8", ""):
        with decoded() as samplers:
            run = dlm_jax.run(config | {"quantize": quantize}, tmp_path)
        counts.append(len(samplers))
        assert ("int8 weights" in run.table) == bool(quantize)
    assert counts == [2, 2, 0]
    both = (load_as_stored("arithmetic_llada", None, (1, 1), quantize=of) for of in ("", "int8"))
    assert not set.intersection(*(set(fingerprints(of).values()) for of in both))


def test_the_flag_and_an_unknown_kind(dlm):
    status, out, _ = dlm(
        "generate", "--model=arithmetic_llada", "--quantize=int8", "--mesh=1,1", "3+4*2="
    )
    assert status == 0 and "Answer:4" in out
    with pytest.raises(dlm_jax.UserError, match="int8"):
        dlm_jax.load("arithmetic_llada", quantize="int4")
