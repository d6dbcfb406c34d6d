"""Diffusion against causal models of the same size and training, on the smallest Zebra puzzles.

dlm run zebra_3x3
"""

from _against_causal import NOTE, rows_against_causal
from _denoiser_recipes import small_denoiser_recipe
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.title = "Zebra puzzles of 3 houses and 3 attributes: diffusion against causal models"
    config.note = NOTE
    config.model = "mdm"
    config.task = "zebra"
    config.protocol = "small"
    config.protocol_changes = {"variant": "3-3"}
    config.limit = 1000
    config.batch_size = 64

    config.models = {
        # With a shift, the position that names a value predicts its house, as in a causal model.
        "mdm": _recipe(order="given", model={"shifted": True}),
        "arm_ordered": _recipe(order="solver", model={"causal": True}),
        "arm_unordered": _recipe(order="reading", model={"causal": True}),
    }
    config.models.mdm.reveal_skew = 4.0

    published = {"vanilla": 76.9, "top_probability": 98.5, "top_margin": 98.3}
    published |= {"arm_ordered": 91.17, "arm_unordered": 80.31}
    config.rows = rows_against_causal(steps=9, table="Table 3", published=published)
    return config


def _recipe(*, order: str, model: dict[str, object]) -> ConfigDict:
    shape = {"width": 64, "layers": 4, "heads": 4, "mlp_width": 128}
    config = small_denoiser_recipe(
        task="zebra",
        data={"puzzles": 8000, "least": 3, "most": 3, "length": 64, "order": order},
        model={**shape, "rope_theta": 100.0, "qkv_bias": True, **model},
        steps=10_000,
    )
    config.microbatch_size = 16
    config.log_every = 500
    config.save_every = 2000
    config.optimizer.learning_rate = 1e-2
    config.optimizer.muon_learning_rate = 5e-3
    return config
