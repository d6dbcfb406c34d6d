import no_label
from ml_collections import ConfigDict


def get_config():
    rows = (
        {"method": "threshold", "threshold": 0.9},
        {"method": "contraction", "policy": "own", "theta": (0.3, 0.9)},
    )
    keys = {"task": "arithmetic", "model": "arithmetic_llada", "limit": 4, "batch_size": 2}
    return ConfigDict(keys | {"rows": rows, "policies": {"own": no_label.get_config()}})
