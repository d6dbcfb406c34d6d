"""The Sudoku table of Kim et al. 2025 (arXiv 2502.06768), on the shipped model.

dlm run sudoku_ordering
"""

from ml_collections import ConfigDict

# Gumbel noise of 0.5 on the order, and tokens drawn from the model. The noise goes on
# log-probabilities, as in the code that the paper built on; sudoku_noise tries other readings.
PAPERS_NOISE = {"noise": 0.5, "score_scale": "log", "temperature": 1.0}


def published(no_search: float, hard: float) -> dict[str, float]:
    return {"Table 2": no_search, "Table 5 (hard)": hard}


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.title = "Sudoku: the order of unmasking decides the result"
    config.note = (
        "Published: Kim et al. 2025 (arXiv 2502.06768), with their own 6M model and puzzles. "
        "Compare the ranking, not the level. Vanilla has no score, so its only noise is in the "
        "tokens (temperature)."
    )
    config.task = "sudoku"
    config.model = "sudoku_small"
    config.data = ""
    config.limit = 0
    config.seed = 0
    config.batch_size = 40
    config.mesh = (-1, 1)
    config.dtype = "float32"
    config.methods = ()
    config.thresholds = (0.9, 0.99, 0.999)
    config.settings = {"steps": 50}
    config.rows = (
        {"method": "vanilla", "temperature": 1.0, "published": published(6.88, 3.62)},
        {"method": "top_probability", **PAPERS_NOISE, "published": published(18.51, 9.44)},
        {"method": "top_margin", **PAPERS_NOISE, "published": published(89.49, 49.88)},
        {"method": "vanilla"},
        {"method": "top_probability", "noise": 0.0},
        {"method": "top_margin", "noise": 0.0},
        {"method": "threshold"},
    )
    return config
