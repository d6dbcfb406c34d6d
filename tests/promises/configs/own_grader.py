from ml_collections import ConfigDict


def sums(split):
    first = {"test": 1, "validation": 2}[split]
    return [{"question": f"{first}+{n}+3=", "last": (first + n + 3) % 10} for n in range(9)]


def half_marks(example, text):
    return 1.0 if text.endswith(f"Answer:{example['last']}") and example["last"] % 2 else 0.5


def get_config():
    rows = ({"method": "threshold", "threshold": (0.5, 0.99)}, {"method": "top_margin", "steps": 4})
    keys = {"model": "arithmetic_llada", "limit": 4, "validation": 2, "batch_size": 2}
    keys |= {"settings": {"length": 48}, "examples": sums, "grader": half_marks}
    return ConfigDict(keys | {"rows": rows})
