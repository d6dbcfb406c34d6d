"""A program that follows a released manual keeps working."""

import json
import shutil
from pathlib import Path

import pytest

from tests.promises.jobs import HERE
from tests.support import manual

RELEASED = HERE / "83a3fbe/manual"
COMMANDS = [json.loads(line) for line in (RELEASED / "commands.jsonl").read_text().splitlines()]
PAGES = sorted({path.stem.rpartition("-")[0] for path in RELEASED.glob("*.txt")} - {"extending"})


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_a_released_pages_python_runs_and_its_assertions_hold(checkpoint, page, dlm):
    blocks = (path.read_text() for path in sorted(RELEASED.glob(f"{page}-*.txt")))
    manual.run_program("".join(blocks), checkpoint)


@pytest.mark.slow
def test_the_released_rules_run_from_the_released_config(dlm):
    for number, name in enumerate(["near_best.py", "my_klass.py", "near_best_config.py"]):
        shutil.copy(RELEASED / f"extending-{number}.txt", name)

    assert dlm("run", "near_best_config.py", "--out", "out", "--config.mesh=(1,1)")[0] == 0

    careful, hasty, documented, built_in, _ = json.loads(Path("out/summary.json").read_text())[
        "rows"
    ]
    assert (documented["nfe"], documented["accuracy"]) == (built_in["nfe"], built_in["accuracy"])
    assert careful["nfe"] > hasty["nfe"]


def test_every_released_command_parses_and_its_config_takes_its_keys():
    assert len(COMMANDS) == 76
    for words in COMMANDS:
        manual.check_command(words)
