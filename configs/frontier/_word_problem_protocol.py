"""What the word-problem comparisons share. experiments/word_problems/protocol.md fixes it."""

from ml_collections import ConfigDict

Row = dict[str, object]
SEEDS = {"training_seeds": (0, 1, 2)}
THETAS = (0.65, 0.8, 0.9, 0.96)

CONTROL = {"method": "template", "template": "worded", "steps": 4, "block_length": None}
"""The best trick that we found for getting the grade in at most four calls."""


def comparison(title: str, *, block_length: int | None) -> ConfigDict:
    config = ConfigDict()
    config.title = f"Word problems: {title}"
    config.model = "word_problems_small"
    config.task = "word_problems"
    config.protocol = "fresh"
    config.limit = 300
    config.validation = 200
    config.batch_size = 4  # This suits one CPU core. On an accelerator, raise it.
    config.settings = {"block_length": block_length}
    config.templates = {"worded": _with_every_wording_given}
    config.reference = "top_probability"
    return config


def without_training(*, blocks: int) -> list[Row]:
    """A row's steps count for each block, so top margin's 64 calls are divided among them."""
    return [
        {"method": "top_probability"},
        {"method": "top_margin", "steps": 64 // blocks},
        {"method": "threshold", "threshold": (0.7, 0.8, 0.85, 0.9, 0.99)},
        {"method": "entropy_bound", "bound": (0.1, 0.3, 0.45, 0.6)},
        {"method": "factor", "factor": (0.3, 0.6)},
        {"method": "klass", "confidence": 0.9, "divergence": 0.1, "history": 1},
        {"method": "adablock", "threshold": (0.85, 0.9)},
        {"method": "lopa", "branches": 2, "threshold": (0.85, 0.9, 0.99)},
        CONTROL,
    ]


def _with_every_wording_given(fields: dict[str, str]) -> str:
    """Fix the letter, the notation and the order of the clauses, but give away no number."""
    days = [word for word in fields["question"].split() if word.endswith("day")]
    lines = [f"On {day} n is now{{3}} ={{1}}, as{{7}}" for day in days]
    opening = "Call n the number of{1}.{1} starts with{1}."
    return "\n".join([opening, *lines, "So{1} has{2}.", "Answer:{1}"])
