"""Diffusion against causal models of the same size, on Sudokus that are easy enough for both.

All three have attention biases for rows, columns and boxes.

dlm run sudoku_6x6
"""

from _against_causal import NOTE, rows_against_causal
from _denoiser_recipes import small_denoiser_recipe
from ml_collections import ConfigDict

from dlm_jax.tasks.sudoku.board import SIX


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.title = "Sudoku of 6 by 6: diffusion against causal models"
    config.note = NOTE
    config.model = "mdm"
    config.task = "sudoku"
    config.protocol = "small"
    config.limit = 500
    config.batch_size = 64

    config.models = {"mdm": _recipe(data={}, model={}, steps=2000)}
    config.models.mdm.reveal_skew = 4.0
    for name, order in (("arm_ordered", "solver"), ("arm_unordered", "reading")):
        config.models[name] = _recipe(
            data={"layout": "moves", "order": order},
            model={"causal": True, "rope_theta": 200.0, "qkv_bias": True},
            steps=8000,  # They learn far more slowly than the diffusion model.
        )

    published = {"vanilla": 6.88, "top_probability": 18.51, "top_margin": 89.49}
    published |= {"arm_ordered": 87.18, "arm_unordered": 9.73}
    config.rows = rows_against_causal(steps=20, table="Table 2", published=published)
    return config


def _recipe(*, data: dict[str, object], model: dict[str, object], steps: int) -> ConfigDict:
    shape = {"width": 64, "layers": 4, "heads": 4, "mlp_width": 128}
    config = small_denoiser_recipe(
        task="sudoku",
        data={"size": "6x6", "puzzles": 8000, **data},
        model={**shape, "position_groups": SIX.groups, **model},
        steps=steps,
    )
    config.batch_size = 16
    config.log_every = 500
    config.save_every = 2000
    config.optimizer.learning_rate = 1e-2
    config.optimizer.muon_learning_rate = 5e-3
    return config
