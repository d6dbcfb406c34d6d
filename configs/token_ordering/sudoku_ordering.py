"""The Sudoku table of Kim et al. 2025 (arXiv 2502.06768), on the shipped model.

dlm run sudoku_ordering
"""

from ml_collections import ConfigDict

# As the paper writes it: tokens are drawn from the model, and the order gets Gumbel noise.
AS_WRITTEN = {"noise": 0.5, "temperature": 1.0}


def published(no_search: float, hard: float) -> dict[str, float]:
    return {"Table 2": no_search, "Table 5 (hard)": hard}


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.title = "Sudoku: the order of unmasking decides the result"
    config.note = (
        "Published: Kim et al. 2025 (arXiv 2502.06768), with their own 6M model and puzzles. "
        "Compare the ranking, not the level."
    )
    config.task = "sudoku"
    config.model = "sudoku_small"
    config.data = ""
    config.limit = 0
    config.seed = 0
    config.batch_size = 0
    config.mesh = (-1, 1)
    config.dtype = "float32"
    config.methods = ()
    config.thresholds = (0.8, 0.9, 0.95, 0.99)
    config.settings = {"steps": 50}
    config.rows = (
        {"method": "vanilla", "temperature": 1.0, "published": published(6.88, 3.62)},
        {"method": "top_probability", **AS_WRITTEN, "published": published(18.51, 9.44)},
        {"method": "top_margin", **AS_WRITTEN, "published": published(89.49, 49.88)},
        {"method": "vanilla"},
        {"method": "top_probability", "noise": 0.0},
        {"method": "top_margin", "noise": 0.0},
        {"method": "threshold"},
    )
    return config
