from typing import NamedTuple

from ml_collections import ConfigDict


class Above(NamedTuple):
    level: float = 0.9

    def __call__(self, seen):
        return seen.confidence > self.level


def get_config():
    rows = (
        {"method": "threshold", "threshold": 0.5},
        {"method": "above", "rule": Above, "level": (0.5, 0.99)},
    )
    keys = {"task": "sudoku", "model": "sudoku_small", "limit": 4, "batch_size": 2}
    return ConfigDict(keys | {"rows": rows})
