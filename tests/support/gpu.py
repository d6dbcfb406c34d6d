"""A pytest plugin that lets the tests run on one GPU. It is loaded before JAX starts."""

import os
import shutil

import pytest


def pytest_load_initial_conftests(early_config):
    if early_config.known_args_namespace.markexpr == "gpu" and shutil.which("nvidia-smi"):
        os.environ.setdefault("JAX_PLATFORMS", "cuda,cpu")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The workers share the card.


def pytest_runtest_setup(item):
    import jax

    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("JAX has no GPU here; install the cuda extra and run pytest -m gpu")
    if item.get_closest_marker("eight_devices") and jax.device_count() < 8:
        pytest.skip("needs eight devices")


@pytest.fixture(scope="session", autouse=True)
def skip_meshes_beyond_the_devices():
    """The tests are written for eight devices. A mesh of more is still an error."""
    from dlm_jax import sharding

    real = sharding.make_mesh

    def make_mesh(shape=None, devices=None):
        import jax

        if isinstance(shape, tuple | list) and all(isinstance(size, int) for size in shape):
            needed = abs(shape[0] * shape[-1]) if len(shape) == 2 else 0
            if devices is None and jax.device_count() < needed <= 8:
                pytest.skip(f"needs {needed} devices")
        return real(shape, devices)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sharding, "make_mesh", make_mesh)
        yield
