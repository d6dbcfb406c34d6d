import functools
import gc
import importlib.metadata
import os

import huggingface_hub.constants
import pytest
import requests

# Before JAX starts. Compiling is most of the suite's time, and these models are tiny.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "8")
os.environ.setdefault("JAX_ENABLE_COMPILATION_CACHE", "false")
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
if os.environ["JAX_PLATFORMS"] == "cpu":
    flags = "--xla_backend_optimization_level=0"
    if importlib.metadata.version("jaxlib").startswith("0.10."):  # XLA aborts on an unknown flag.
        flags += " --xla_cpu_use_fusion_emitters=false --xla_llvm_disable_expensive_passes=true"
        flags += " --xla_cpu_parallel_codegen_split_count=1"
    os.environ.setdefault("XLA_FLAGS", flags)

import dlm_jax
from tests.support import tiny, tiny_qwen3

gc.set_threshold(200_000, 20, 100)  # Tracing makes many objects, and JAX's caches keep most.


@pytest.fixture(scope="session", autouse=True)
def private_compilation_cache(tmp_path_factory):
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path_factory.mktemp("xla"))


@pytest.fixture(autouse=True)
def no_data_downloads(monkeypatch, tmp_path_factory, request):
    """Published data come only from what a test sets up, on disk or on loopback."""
    if not request.node.get_closest_marker("oracle"):
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    real = requests.get  # It is what pooch calls.

    def get(url, **options):
        if not url.startswith("http://127.0.0.1:"):
            raise OSError("no network in tests")
        return real(url, **options)

    monkeypatch.setattr(requests, "get", get)
    monkeypatch.setenv("DLM_JAX_DATA", str(tmp_path_factory.getbasetemp() / "no-data"))


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """A family's tiny Hugging Face folder. Do not change it."""

    @functools.cache
    def write(family):
        writer = tiny if family in tiny.FAMILIES else tiny_qwen3
        return writer.write(family, tmp_path_factory.mktemp(family))

    return write


@pytest.fixture(scope="session")
def model(checkpoint):
    @functools.cache
    def load(family, mesh=(1, 1), dtype="float32"):
        return dlm_jax.load(checkpoint(family), dtype, mesh)

    return load


@pytest.fixture
def dlm(capsys, tmp_path, monkeypatch):
    """Run the command in this process, in an empty folder: (status, stdout, stderr)."""
    from dlm_jax.cli.main import main

    monkeypatch.chdir(tmp_path)

    def run(*words):
        capsys.readouterr()
        return main([str(word) for word in words]), *capsys.readouterr()

    return run
