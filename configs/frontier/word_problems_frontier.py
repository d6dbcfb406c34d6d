"""Every method on word problems, with its controls, and with three seeds for what is trained.

dlm run word_problems_frontier
"""

from _contraction_recipes import WORD_PROBLEM_THETAS, word_problem_contraction_recipe
from _flow_recipes import small_alignment_recipe
from _rl_recipes import small_rl_recipe
from ml_collections import ConfigDict

from dlm_jax.tasks.word_problems.problems import DAYS

SEEDS = {"training_seeds": (0, 1, 2)}
BUDGETS = (4, 8, 16)
STRENGTH = 0.6  # On validation data this did better than 0.2 and than 1.


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.title = "Word problems: every method"
    config.model = "word_problems_small"
    config.task = "word_problems"
    config.protocol = "answer"
    config.limit = 256
    config.validation = 256
    config.batch_size = 16
    config.templates = {"days": _a_line_for_each_day}

    config.policies = {"rl": small_rl_recipe(task="word_problems", alpha=3.0, prior=0.6, steps=150)}
    config.policies.rl.batch_size = 8
    config.policies.rl.rl.validate_every = 150
    for label in WORD_PROBLEM_THETAS:
        config.policies[label] = word_problem_contraction_recipe(labels=label)

    config.adapters = {}
    for name, strength in (("aligned", STRENGTH), ("control", 0.0)):
        adapter = small_alignment_recipe(strength=strength, steps=400, block_steps=BUDGETS)
        adapter.prompts = 768  # It learns from the model's own responses to these.
        adapter.validation = 64
        config.adapters[name] = adapter

    config.reference = "top_probability"
    config.thresholds = (0.5, 0.6, 0.7, 0.8, 0.9, 0.99)
    config.rows = (
        *_without_training(blocks=1, steps=(8, 16, 32)),
        *_without_training(blocks=4, steps=(16, 32, 64)),
        *_policies(),
        *_flow(),
        *_templates(),
    )
    return config


def _without_training(*, blocks: int, steps: tuple[int, ...]) -> list[dict[str, object]]:
    """A row's steps count for each block, so they are divided among the blocks."""
    steps = tuple(total // blocks for total in steps)
    rows: list[dict[str, object]] = [
        {"method": "top_probability"},
        {"method": "top_probability", "steps": steps},
        {"method": "vanilla", "steps": steps},
        {"method": "top_margin", "steps": steps},
        {"method": "entropy", "steps": steps},
        {"method": "threshold"},
        {"method": "threshold", "threshold": 0.9, "drafts": 2},
        {"method": "factor", "factor": (1.0, 3.0, 10.0)},
        {"method": "entropy_bound", "bound": (0.3, 1.0, 3.0, 10.0)},
        {"method": "klass", "confidence": (0.6, 0.8), "divergence": 0.1, "history": 1},
        {"method": "prophet", "steps": 64 // blocks, "gap": (7.5, 14.0)},
    ]
    return [row | {"block_length": 128 // blocks} for row in rows] if blocks > 1 else rows


def _policies() -> list[dict[str, object]]:
    rl = {"method": "rl_policy", "policy": "rl", "speed": (0.15, 0.3, 0.5, 1.0)}
    contraction = {
        label: {"method": "contraction", "policy": label, "theta": thetas}
        for label, thetas in WORD_PROBLEM_THETAS.items()
    }
    return [
        {**rl, **SEEDS},
        {**rl, "policy": "rl_seed0", "untrained": True},  # The seeds all start from one function.
        {**contraction["stable"], **SEEDS},
        {**contraction["final"]},
        {**contraction["contraction"]},
    ]


def _flow() -> list[dict[str, object]]:
    """The controls are thresholds under the flow's budgets, with its extra training and without."""
    levels, budgets = (0.6, 0.99), {"budget": BUDGETS}
    flow = {"method": "flow", "adapter": "aligned", "strength": STRENGTH}
    return [
        {**flow, "commit_at": levels, **budgets, **SEEDS},
        {"method": "threshold", "adapter": "control", "threshold": levels, **budgets, **SEEDS},
        {"method": "threshold", "threshold": levels, **budgets},
    ]


def _templates() -> list[dict[str, object]]:
    """The control with no template is top_probability, in as many steps."""
    static = {"method": "template", "template": "days", "steps": (8, 16), "growth": 0.0}
    growing = {**static, "growth": 0.3, "growth_size": 1, "growth_cap": 4}
    return [static, growing, {**growing, "arrangement": "as_grown"}]


def _a_line_for_each_day(fields: dict[str, str]) -> str:
    """Each span has room only for the shortest wording of its line."""
    lines = [f"On {day}{{15}}" for day in DAYS if day in fields["question"]]
    return "\n".join(["{12}", *lines, "{6}", "Answer:{1,grow=0}"])
