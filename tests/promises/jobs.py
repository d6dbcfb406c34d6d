"""The commands that made the stored folders, and that must resume them."""

import json
import shutil
from pathlib import Path

HERE = Path(__file__).parent


def _command(verb, config, **keys):
    keys = {"mesh": "(1,1)"} | {key.replace("__", "."): value for key, value in keys.items()}
    return (verb, config, *(f"--config.{key}={value}" for key, value in keys.items()))


_SHORT = {"steps": 4, "save_every": 2, "log_every": 2}
_POLICY = _SHORT | {"prompts": 12, "validation": 1, "seats": 4, "policy__width": 4}
_LORA = _SHORT | {"batch_size": 2, "validation": 1, "lora__rank": 2, "dtype": "float32"}
_LORA |= {"optimizer__warmup_steps": 1, "optimizer__learning_rate": 0.01}

# A job's name is that of its folder, under the commit that wrote it.
RUNS = {
    "f482af1/run": _command(
        "run",
        "sudoku_ordering",
        limit=4,
        batch_size=2,
        methods="vanilla,threshold",
        thresholds="0.5,0.99",
        settings__steps=3,
    ),
    "f482af1/run_of_a_rule": _command("run", "own_rule.py"),
    "83a3fbe/run_of_a_grader": _command("run", "own_grader.py"),
    "83a3fbe/run_of_a_policy": _command("run", "own_policy.py"),
}
TRAININGS = {
    "f482af1/denoiser": _command(
        "train",
        "sudoku_small",
        **_SHORT,
        batch_size=4,
        sudoku__puzzles=4,
        sudoku__validation_puzzles=2,
        model__width=8,
        model__heads=2,
        model__layers=1,
        model__mlp_width=8,
        optimizer__warmup_steps=1,
    ),
    "f482af1/rl": _command(
        "train", "arithmetic_llada_rl", **_POLICY, batch_size=2, rl__group=4, policy__prior=0.5
    ),
    "f482af1/contraction": _command(
        "train",
        "arithmetic_llada_contraction",
        **_POLICY,
        batch_size=4,
        features="confidence",
        teacher__states_per_prompt=2,
    ),
    "f482af1/alignment": _command(
        "train",
        "arithmetic_dream_aligned",
        **_SHORT,
        batch_size=2,
        alignment__rank=1,
        arithmetic__validation_problems=2,
        optimizer__muon_learning_rate=0,
        optimizer__warmup_steps=1,
        optimizer__learning_rate=0.01,
    ),
    "83a3fbe/lora": _command("train", "fine_tune", **_LORA, model="checkpoint", data="talks.jsonl"),
    "83a3fbe/lora_of_a_shipped_model": _command(
        "train", "fine_tune", **_LORA, model="arithmetic_llada", data="sums.jsonl"
    ),
    "83a3fbe/no_label": _command("train", "no_label.py"),
    "83a3fbe/own_reward": _command("train", "own_reward.py"),
}
RESULTS = ("model", "policy", "adapter")
CHAT = ("chat", "--model", "checkpoint", "--length", "4", "--dtype", "float32", "--mesh", "1,1")


def write_inputs():
    """Put the files that the jobs read into the current folder."""
    shutil.copytree(HERE / "f482af1/checkpoint", "checkpoint")
    for config in (HERE / "configs").glob("*.py"):
        shutil.copy(config, config.name)
    sums = [{"prompt": f"{n}+1=", "response": f"Answer:{n + 1}"} for n in range(9)]
    talks = [
        {"messages": [{"role": "user", "content": asked}, {"role": "assistant", "content": told}]}
        for asked, told in map(dict.values, sums)
    ]
    for name, rows in (("sums.jsonl", sums), ("talks.jsonl", talks)):
        Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
