"""Training a Sudoku denoiser from scratch, from a config to a model that `load` opens."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh

from dlm_jax import hosts
from dlm_jax.checkpoints.convert import write_network
from dlm_jax.checkpoints.tokenizer import write_character_tokenizer
from dlm_jax.errors import UserError, require_choice, require_flag, require_integer, require_number
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.fused_attention import choose_kernel
from dlm_jax.models.network import Network
from dlm_jax.storage import Json
from dlm_jax.tasks.sudoku import layouts
from dlm_jax.tasks.sudoku.generator import generate_puzzle
from dlm_jax.training import denoising, sudoku_data, trainer
from dlm_jax.training.optimizer import OptimizerConfig, make_optimizer
from dlm_jax.training.update import Plan

Progress = Callable[[str, int, int, str], None]
"""Called with a stage's name, how much of it is done, its total, and a remark."""

T = TypeVar("T")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Shape:
    width: int
    layers: int
    heads: int
    mlp_width: int
    rope_theta: float | None = None
    learned_positions: bool = False
    position_groups: tuple[tuple[int, ...], ...] = ()


class Recipe:
    def __init__(self, config: Json) -> None:
        """Checks the whole config, before any work is done."""
        plan_keys = [field.name for field in dataclasses.fields(Plan)]
        own_keys = ["train", "seed", "mesh", "reveal_skew", "model", "optimizer", "sudoku"]
        require_choice("thing to train", config.get("train"), ["sudoku_denoiser"])
        for key in config:
            require_choice(
                "training config key", key, [*own_keys, *plan_keys, *denoising.Compute._fields]
            )
        self.plan = _build(Plan, "", {key: config[key] for key in plan_keys if key in config})
        self.optimizer = _build(OptimizerConfig, "optimizer.", config.get("optimizer", {}))
        self.data = _build(sudoku_data.SudokuData, "sudoku.", config.get("sudoku", {}))
        self.layout = layouts.LAYOUTS[self.data.layout]
        self.model = _model_config(_build(_Shape, "model.", config.get("model", {})), self.layout)
        self.seed = require_integer("seed", config.get("seed", 0), least=0)
        self.reveal_skew = require_number("reveal_skew", config.get("reveal_skew", 1), least=0.01)
        self.compute = denoising.Compute(
            **{key: config[key] for key in denoising.Compute._fields if key in config}
        )
        require_choice("dtype", self.compute.dtype, ("float32", "bfloat16"))
        require_flag("rematerialize", self.compute.rematerialize)

    def train(self, mesh: Mesh, folder: Path, progress: Progress) -> Path:
        """Train or resume in `folder`. Returns the folder of the finished model."""
        destination = folder / "model"
        if hosts.from_leader((destination / "config.json").exists):
            return destination
        kernel = choose_kernel(self.model, mesh, self.compute.dtype)
        network = Network.random(self.model, mesh, jax.random.key(self.seed))
        network = dataclasses.replace(network, kernel=kernel)

        def on_step(step: int, metrics: Json) -> None:
            remark = "loss {loss:.4f}, validation {validation_loss:.4f}" if metrics else ""
            progress("training", step, self.plan.steps, remark.format(**metrics))

        weights = trainer.fit(
            self._objective(network, folder, progress),
            network.weights,
            make_optimizer(self.optimizer, self.plan.steps),
            self.plan,
            mesh,
            folder,
            on_step,
        )
        alphabet, end = self.layout.alphabet, self.layout.end
        write_network(
            destination,
            dataclasses.replace(network, weights=weights),
            lambda draft: write_character_tokenizer(draft, alphabet, layouts.MASK, end),
        )
        return destination

    def _objective(self, network: Network, folder: Path, progress: Progress) -> trainer.Objective:
        data = self.data
        puzzles = sudoku_data.training_puzzles(
            data.puzzles,
            folder / "puzzles.csv",
            lambda done: progress("generating puzzles", done, data.puzzles, ""),
        )
        grids = sudoku_data.as_grids(puzzles)
        held_out = [
            generate_puzzle("validation", index) for index in range(data.validation_puzzles)
        ]
        validation = data.sequences(sudoku_data.as_grids(held_out), np.random.default_rng(0))

        def draw(rng: np.random.Generator) -> denoising.Sequences:
            return data.sequences(grids[rng.integers(len(grids), size=self.plan.batch_size)], rng)

        return denoising.objective(
            network, self.compute, draw, validation, self.seed, self.reveal_skew
        )


def _model_config(shape: _Shape, layout: layouts.Layout) -> ModelConfig:
    width = require_integer("model.width", shape.width, least=1)
    if width % require_integer("model.heads", shape.heads, least=1):
        raise UserError(f"model.width {width} must be a multiple of model.heads {shape.heads}.")
    if shape.rope_theta is not None:
        require_number("model.rope_theta", shape.rope_theta, least=1)
    config = ModelConfig(
        **dataclasses.asdict(shape),
        kv_heads=shape.heads,
        head_size=width // shape.heads,
        vocab_size=len(layout.alphabet),
        max_length=layout.length,
        mask_id=layout.alphabet.index(layouts.MASK),
        end_ids=(layout.alphabet.index(layout.end),) if layout.end else (),
    )
    config.check()
    return config


def _build(kind: Callable[..., T], prefix: str, values: dict[str, Any]) -> T:
    fields = dataclasses.fields(kind)  # type: ignore[arg-type]
    for key in values:
        require_choice("training config key", prefix + key, [prefix + f.name for f in fields])
    for field in fields:
        if field.default is dataclasses.MISSING and field.name not in values:
            raise UserError(f"The training config lacks {prefix}{field.name}. Add it.")
    return kind(**values)
