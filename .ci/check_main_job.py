"""Check that a run of sudoku_ordering shows what the README says it does."""

import json
import sys
from pathlib import Path

folder = Path(sys.argv[1])
rows = json.loads((folder / "summary.json").read_text())["rows"]


def best(method: str, most_calls: float = float("inf")) -> float:
    own = (row for row in rows if row["method"] == method and row["nfe"] <= most_calls)
    return max(float(row["accuracy"]) for row in own)


calls = max(row["nfe"] for row in rows if row["method"] == "top_margin")
assert all(row["n"] >= 200 for row in rows)
assert best("top_margin") >= best("vanilla") + 0.5
assert best("threshold", calls / 4) >= best("top_margin") - 0.02
assert (folder / "frontier.png").stat().st_size > 0
