import re
from pathlib import Path

import pytest

from dlm_jax.runs import config_files
from tests.support import manual
from tests.support.manual import STAND_INS, blocks
from tools import api_reference

ROOT = Path(__file__).parents[1]
PAGES = manual.pages(ROOT)
COMMANDS = [words for page in PAGES for words in manual.commands(page)]
PROGRAMS = {
    page.stem: "".join(blocks(page, "python"))
    for page in PAGES
    if blocks(page, "python") and page.stem != "extending"  # That one is run as files.
}


@pytest.mark.slow
@pytest.mark.parametrize("page", PROGRAMS)
def test_a_pages_python_runs_and_its_assertions_hold(checkpoint, page, dlm):
    manual.run_program(PROGRAMS[page], checkpoint)


def test_every_command_parses_and_its_config_takes_its_keys():
    assert len(COMMANDS) > 60
    for words in COMMANDS:
        manual.check_command(words)


# The command that needs a training's result is run after it, in test_post_training.py.
GENERATES = {tuple(of) for of in COMMANDS if of[0] == "generate" and "runs/distilled" not in of}


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        pytest.param(of, marks=[pytest.mark.exhaustive] * ("--growth" in of))
        for of in sorted(GENERATES)
    ],
)
def test_every_generate_command_runs(dlm, checkpoint, words):
    Path("chat.json").write_text('[{"role": "user", "content": "Hello"}]')
    Path("prompts.txt").write_text("one\nanother\n")
    given = [checkpoint(STAND_INS[word]) if word in STAND_INS else word for word in words]
    status, out, error = dlm(*given)
    assert status == 0 and out, error


def test_the_list_of_experiments_names_every_papers_config():
    listed = set(re.findall(r"\w+", (ROOT / "experiments/configs.md").read_text()))
    for path in config_files.SHIPPED.rglob("[!_]*.py"):
        if path.parent.name != "baselines" and "train" not in config_files.load(path, {}):
            assert path.stem in listed


def test_every_link_leads_to_a_file_and_a_heading():
    def headings(path):
        titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
        return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]

    for page in PAGES:
        for name, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            is_there = target.exists() and (not heading or heading in headings(target))
            assert is_there, (page, name, heading)


def test_the_api_reference_is_current():
    assert api_reference.PAGE.read_text() == api_reference.page(), "python -m tools.api_reference"
