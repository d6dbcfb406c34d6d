"""What 8-bit weights cost in accuracy: python -m tools.quantization_cost [MODEL ...]

A shipped model solves its task's test problems. Any other model predicts the tokens of a text.
"""

import argparse
import tempfile
from pathlib import Path

import jax
import numpy as np

import dlm_jax
from dlm_jax.runs.intervals import paired_difference
from tools.benchmark.tables import table

_TASKS = {
    "sudoku_small": ("sudoku", {}),
    "arithmetic_llada": ("arithmetic", {}),
    "arithmetic_dream": ("arithmetic", {}),
    "word_problems_small": ("word_problems", {"block_length": 32}),
}
_PRETRAINED = ("answerdotai/ModernBERT-base", "HuggingFaceTB/SmolLM2-135M-Instruct")
_ROW, _MASKED_SHARE = 128, 0.15


def on_task(name: str, limit: int) -> list[str]:
    task, settings = _TASKS[name]
    config = {"model": name, "task": task, "limit": limit}
    row = {"method": "threshold", "threshold": 0.9} | settings
    with tempfile.TemporaryDirectory() as folder:
        runs = [
            dlm_jax.run(config | {"rows": [row], "quantize": of}, folder) for of in ("", "int8")
        ]
    plain, quantized = ([record["correct"] * 1.0 for record in run.records] for run in runs)
    change = [100 * of for of in paired_difference(quantized, plain)]
    figures = [f"{100 * run.rows[0]['accuracy']:.1f}, {run.rows[0]['nfe']:.1f}" for run in runs]
    return [name, *figures, "{:+.1f} ({:+.1f} to {:+.1f})".format(*change)]


def on_text(name: str, text: str, rows: int) -> list[list[str]]:
    """bfloat16 is listed too, as a loss of precision that everyone accepts."""
    lines, exact = [], np.zeros(0)
    for dtype, quantize in (("float32", None), ("bfloat16", None), ("float32", "int8")):
        predicted, truth = _predictions(
            dlm_jax.load(name, dtype, (1, 1), quantize=quantize), text, rows
        )
        exact = exact if exact.size else predicted
        loss = -np.take_along_axis(predicted, truth[:, None], -1).mean()
        divergence = (np.exp(exact) * (exact - predicted)).sum(-1).mean()
        same = 100 * np.mean(predicted.argmax(-1) == exact.argmax(-1))
        figures = [str(len(truth)), f"{loss:.3f}", f"{divergence:.4f}", f"{same:.1f}"]
        lines.append([name, quantize or dtype, *figures])
    return lines


def _predictions(model: dlm_jax.Model, text: str, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The log-probabilities at some positions, and the true tokens there."""
    ids = np.array(model.tokenizer.encode(text, add_special_tokens=False))
    tokens = ids[: min(rows, len(ids) // _ROW) * _ROW].reshape(-1, _ROW)
    is_scored = np.random.default_rng(0).random(tokens.shape) < _MASKED_SHARE
    is_scored[:, 0] = False
    shown = (
        tokens if model.config.causal else np.where(is_scored, model.config.mask_id or 0, tokens)
    )
    found = []
    for row, own in zip(shown, is_scored, strict=True):
        logits = np.asarray(model.logits(row[None]))[0]
        found.append(logits[np.flatnonzero(own) - model.config.shifted])
    return np.asarray(jax.nn.log_softmax(np.concatenate(found))), tokens[is_scored]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.quantization_cost", description=__doc__)
    parser.add_argument("models", nargs="*", default=[*_TASKS, *_PRETRAINED])
    parser.add_argument("--text", type=Path, required=True, help="a file of running text")
    parser.add_argument("--limit", type=int, default=200, help="problems; default: 200")
    parser.add_argument("--rows", type=int, default=32, help=f"of {_ROW} tokens; default: 32")
    arguments = parser.parse_args()
    text = arguments.text.read_text(encoding="utf-8-sig")
    solved = [on_task(name, arguments.limit) for name in arguments.models if name in _TASKS]
    header = ["Model", "float32: % solved, calls", "int8", "Change, points (95% interval)"]
    print(table(header, solved), end="\n\n")
    others = (name for name in arguments.models if name not in _TASKS)
    lines = [line for name in others for line in on_text(name, text, arguments.rows)]
    header = ["Model", "Weights", "Tokens", "Loss, nats", "KL from float32", "% same top token"]
    print(table(header, lines))


if __name__ == "__main__":
    main()
