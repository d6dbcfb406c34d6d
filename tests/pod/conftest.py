import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

LAUNCH = Path(__file__).parents[2] / "tools" / "launch.py"


@pytest.fixture(scope="session")
def offline():
    """For libraries that could look for a cloud on their own."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("the network is not isolated; run under tools/offline")


@pytest.fixture
def launch(tmp_path):
    """Start a dlm command in real processes on loopback. Nothing outlives the test."""
    started = []

    def start(*words, processes=2, devices=2, environment=None):
        place = ["local", f"--processes={processes}", f"--devices={devices}", "--"]
        started.append(
            subprocess.Popen(
                [sys.executable, LAUNCH, *place, *map(str, words)],
                cwd=tmp_path,
                env=os.environ | (environment or {}),
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
        )
        return started[-1]

    yield start
    for launcher in started:
        if launcher.poll() is None:
            for host in psutil.Process(launcher.pid).children():
                host.kill()
        launcher.communicate()
