"""`dlm verify` on real weights, against a file that PyTorch itself wrote."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from dlm_jax.checkpoints.locate import locate

pytestmark = pytest.mark.oracle
MODERNBERT = "answerdotai/ModernBERT-base"


def dump(*words):
    script = Path(__file__).parents[2] / "tools" / "dump_reference.py"
    return subprocess.run([sys.executable, script, *words], capture_output=True, text=True)


def test_modernbert_passes_and_a_wrong_conversion_of_it_does_not(dlm, tmp_path):
    assert dump(MODERNBERT, tmp_path / "reference").returncode == 0
    status, out, _ = dlm("verify", MODERNBERT, "--reference=reference", "--mesh=1,2")
    assert (status, out.count(": ok")) == (0, 5), out

    wrong = shutil.copytree(locate(MODERNBERT), tmp_path / "wrong")
    weights = load_file(wrong / "model.safetensors")
    name = "model.layers.13.mlp.Wi.weight"
    weights[name] = np.concatenate(np.split(weights[name], 2)[::-1])  # Gate and up change places.
    save_file(weights, wrong / "model.safetensors")
    status, out, _ = dlm("verify", wrong, "--reference=reference", "--mesh=1,2")
    assert (status, "layers against PyTorch: FAILED, first at layer 13 (" in out) == (1, True), out


def test_a_checkpoints_own_code_runs_only_when_asked_for(checkpoint, tmp_path):
    refused = dump(checkpoint("llada"), tmp_path / "reference")
    assert "add --trust-remote-code" in refused.stderr
    assert "code from the checkpoint was run" not in refused.stderr
