"""What each reading of the ordering paper's noise does to its Sudoku table.

dlm run sudoku_noise
"""

import sudoku_ordering
from ml_collections import ConfigDict

READINGS = (
    {"score_scale": "probability", "temperature": 1.0},  # The paper's formulas, to the letter.
    {"score_scale": "log", "temperature": 1.0},
    {"score_scale": "log", "anneal": True},  # The code that it built on, but for remasking.
)


def get_config() -> ConfigDict:
    config = sudoku_ordering.get_config()  # The same model, puzzles and steps.
    config.title = "Sudoku: where the ordering noise is added"
    config.note = ""
    config.thresholds = ()
    config.settings.noise = 0.5
    config.rows = tuple(
        {"method": method, **reading}
        for reading in READINGS
        for method in ("top_probability", "top_margin")
    )
    return config
