"""What each reading of the ordering paper's noise does to its Sudoku table.

dlm run sudoku_noise
"""

from ml_collections import ConfigDict

READINGS = (
    {"score_scale": "probability", "temperature": 1.0},  # The paper's formulas, to the letter.
    {"score_scale": "log", "temperature": 1.0},
    {"score_scale": "log", "anneal": True},  # The code that it built on, but for remasking.
)


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.title = "Sudoku: where the ordering noise is added"
    config.task = "sudoku"
    config.model = "sudoku_small"
    config.data = ""
    config.limit = 0
    config.seed = 0
    config.batch_size = 40
    config.mesh = (-1, 1)
    config.dtype = "float32"
    config.methods = ()
    config.settings = {"steps": 50, "noise": 0.5}
    config.rows = tuple(
        {"method": method, **reading}
        for reading in READINGS
        for method in ("top_probability", "top_margin")
    )
    return config
