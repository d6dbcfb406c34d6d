"""The rows that set a diffusion model beside two causal ones, each trained under three seeds."""

SEEDS = {"training_seeds": (0, 1, 2)}
NOTE = (
    "Published: Kim et al. 2025 (arXiv 2502.06768). "
    "Its models and puzzles are far larger: compare the ranking, not the level."
)


def rows_against_causal(
    *, steps: int, table: str, published: dict[str, float]
) -> tuple[dict[str, object], ...]:
    """`published` gives that table's figure for each order of diffusion, and each causal model."""

    def beside(name: str) -> dict[str, object]:
        return {"published": {table: published[name]}}

    noise = {"noise": 0.5, "score_scale": "log", "temperature": 1.0}  # As in sudoku_ordering.
    rows: list[dict[str, object]] = [
        {"method": "vanilla", "steps": steps},
        {"method": "top_probability", "steps": steps},
        {"method": "top_margin", "steps": steps},
        {"method": "vanilla", "steps": steps, "temperature": 1.0, **beside("vanilla")},
        {"method": "top_probability", "steps": steps, **noise, **beside("top_probability")},
        {"method": "top_margin", "steps": steps, **noise, **beside("top_margin")},
        {"method": "left_to_right", "model": "arm_ordered", **beside("arm_ordered")},
        {"method": "left_to_right", "model": "arm_unordered", **beside("arm_unordered")},
    ]
    return tuple(row | SEEDS for row in rows)
