"""The pages of the manual, and the programs and commands on them."""

import re
import shlex

from dlm_jax.cli.arguments import parse
from dlm_jax.runs import config_files
from dlm_jax.runs.config import RunConfig
from dlm_jax.runs.sweep import points_of

STAND_INS = {
    "GSAI-ML/LLaDA-8B-Instruct": "llada",
    "ckpt/llada": "llada",
    "answerdotai/ModernBERT-base": "modernbert",
}
"""The tiny family that takes the place of each model which would need a download."""


def pages(root):
    found = sorted([*root.glob("docs/*.md"), *root.glob("experiments/**/README.md")])
    return [root / "README.md", root / "experiments/configs.md", *found]


def blocks(page, language):
    return re.findall(rf"```(?:{language})\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh|console")).replace("\\\n", "").splitlines()
    lines += re.findall(r"`(dlm (?:run|train) [a-z]\w+[^`]*)`", page.read_text())
    found = (re.match(r"(?:\$ |tools/run )?dlm (.*?)(?: > .*)?$", line) for line in lines)
    return [shlex.split(line[1], comments=True) for line in found if line]


def run_program(program, checkpoint):
    """`checkpoint` gives the folder of a family's tiny model."""
    program = program.replace('"limit": 100', '"limit": 8')
    for name, family in STAND_INS.items():
        program = program.replace(name, str(checkpoint(family)))
    exec(f"import dlm_jax\n{program}", {})


def check_command(words):
    """Parse a command and, if it names a shipped config, apply its overrides to that."""
    arguments = parse(words)
    if getattr(arguments, "config", "CONFIG") in ("CONFIG", "near_best_config.py"):
        return
    keys = {key: of for key, of in arguments.overrides.items() if ".py:" not in of}  # Users' files.
    config = config_files.load(config_files.find(arguments.config), keys)
    if words[0] == "run":
        assert points_of(RunConfig.of(config)), words
    elif words[0] == "train":
        assert "train" in config, words
