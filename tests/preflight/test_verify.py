import json
import shutil

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

from dlm_jax.checkpoints.model import describe, load_as_stored
from dlm_jax.models import arrangement, devices
from dlm_jax.preflight import verify as verifying
from tests.support import passes, tiny
from tests.support.devices import GpuOnCpu


def failures(*arguments):
    checks = verifying.verify(*arguments)
    return {check.name: check.first_failure for check in checks if check.first_failure}


@pytest.fixture
def faulty():
    """Faults are planted in traced code, so no compiled program may be reused around them."""
    for program in (verifying._run, arrangement.arrange_layer):
        program.clear_cache()
    yield
    for program in (verifying._run, arrangement.arrange_layer):
        program.clear_cache()


@pytest.mark.parametrize("family", ["dream", "modernbert", "llada2"])
@pytest.mark.eight_devices
def test_a_sound_model_passes_and_what_was_not_run_is_said(dlm, checkpoint, family):
    status, out, _ = dlm("verify", checkpoint(family))

    assert status == 0
    assert "sharded against unsharded: ok (error" in out
    assert "bfloat16 against float32: ok (error" in out
    assert out.count("not run, because") == 3


class Leaking(GpuOnCpu):
    def cudnn(self, queries, keys, values, counts):
        return super().cudnn(queries, keys, values, 0 * counts + keys.shape[2])


class Forgetting(GpuOnCpu):
    def cudnn(self, queries, keys, values, counts):
        return super().cudnn(queries, keys, values, counts // 8)


@pytest.mark.parametrize(("family", "broken"), [("llada", Leaking), ("sdar", Forgetting)])
def test_a_kernel_that_sees_the_wrong_keys_is_caught(
    checkpoint, monkeypatch, faulty, family, broken
):
    def with_kernel(kind):
        monkeypatch.setattr(devices.Cpu, "with_kernels", lambda of, *_, **__: kind(of.mesh, True))
        return failures(checkpoint(family), None, (1, 2))

    assert with_kernel(GpuOnCpu) == {}
    assert with_kernel(broken) == {"fused against plain attention": "layer 0"}


def test_heads_dealt_out_wrongly_are_caught(checkpoint, monkeypatch, faulty):
    regroup = arrangement._regroup

    def reversing_keys(config, copies, axes, weight):
        return regroup(config, copies, axes, weight)[:: -1 if "kv_heads" in axes else 1]

    monkeypatch.setattr(arrangement, "_regroup", reversing_keys)
    assert failures(checkpoint("dream"), None, (1, 4)) == {
        "sharded against unsharded": "layer 0",
        "the whole model in bfloat16 against float32": "logits",
    }


@pytest.fixture(scope="module")
def reference(checkpoint, tmp_path_factory):
    """As tools/dump_reference.py writes it. The oracle tests make one with PyTorch itself."""
    network = load_as_stored(checkpoint("llada"), "float32", (1, 1)).network
    tokenizer, chat = describe(checkpoint("llada")).tokenizer, [{"role": "user", "content": "a"}]
    tokens = np.arange(40, 60)[None]
    metadata = passes.unmasked(np.ones(tokens.shape, bool))
    hidden = [network.embed(tokens)]
    step = jax.jit(lambda x, *given: network.layer_step(metadata)((x, None), *given, None)[0])
    for index in range(tiny.LAYERS):
        hidden += [
            step(hidden[-1], {k: of[index] for k, of in network.weights["layers"].items()}, index)
        ]
    encodings = [{"text": "ab", "ids": tokenizer.encode("ab")}]
    encodings += [{"chat": chat, "ids": tokenizer.encode_chat(chat)}]
    about = json.dumps({"format_version": 1, "dtype": "float32", "encodings": encodings})
    arrays = {
        "about": np.frombuffer(about.encode(), np.uint8),
        "tokens": tokens[0],
        "hidden": np.concatenate(hidden),
        "logits": np.asarray(network.head(network.leave(hidden[-1]))[0]),
    }
    path = tmp_path_factory.mktemp("reference") / "reference.safetensors"
    save_file(arrays, path)
    return path


def test_a_wrong_conversion_is_named_by_its_first_wrong_layer(dlm, checkpoint, reference, tmp_path):
    assert dlm("verify", checkpoint("llada"), "--reference", reference, "--mesh=1,1")[0] == 0
    wrong, weights = shutil.copytree(checkpoint("llada"), tmp_path / "wrong"), tiny.weights("llada")
    for layer in (1, 2):
        name = f"model.transformer.blocks.{layer}.attn_out.weight"
        weights[name] = np.ascontiguousarray(weights[name].T)
    tiny.write_shards(wrong, weights)
    settings = (wrong / "tokenizer_config.json").read_text()
    (wrong / "tokenizer_config.json").write_text(settings.replace("assistant", "model"))

    status, out, _ = dlm("verify", wrong, "--reference", reference, "--mesh=1,1")
    assert status == 1
    assert "layers against PyTorch: FAILED, first at layer 1 (" in out
    assert "token ids against PyTorch: FAILED, first at the chat template" in out
    assert "bfloat16 against float32: ok" in out


def test_a_file_of_another_kind_or_model_gets_one_line(dlm, checkpoint, reference):
    for model, file, named in (
        ("sudoku_small", reference, "other sizes"),
        (checkpoint("llada"), checkpoint("llada") / "config.json", "dump_reference.py"),
        (checkpoint("llada"), next(checkpoint("llada").glob("*.safetensors")), "dump_reference.py"),
        (checkpoint("llada"), "absent", "absent"),
    ):
        status, _, err = dlm("verify", model, "--reference", file)
        assert (status > 0, named in err, err.count("\n")) == (True, True, 1)


def test_a_nan_fails():
    assert verifying.Check("", 1.0, {"a": 0.5, "b": float("nan")}).first_failure == "b"
