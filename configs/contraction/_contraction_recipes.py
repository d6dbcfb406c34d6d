"""How our supervised policies are trained. The paper's own settings are not known to us."""

from ml_collections import ConfigDict

# More labels are positive under `stable` than under `contraction`, so its useful thetas are higher.
STABLE_THETAS = (0.3, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.999)


def contraction_recipe(
    *, task: str | tuple[str, ...] = ("gsm8k", "math500"), protocol: str = "d1"
) -> ConfigDict:
    """For a 7-8B model that decodes in blocks of 32."""
    config = ConfigDict()
    config.train = "contraction"
    config.task = task
    config.protocol = protocol
    config.data = ""
    config.settings = {"block_length": 32}
    config.prompts = 2000
    config.validation = 128
    config.features = "both"
    config.policy = {"width": 128, "heads": 2, "scope": "block"}
    config.teacher = {
        "labels": "contraction",
        "states": "contracted",
        "states_per_prompt": 96,
        "student_theta": 0.8,
        "padding_share": 0.1,
        "hidden_dropout": 0.2,
        "shard_prompts": 32,
    }
    config.steps = 0
    config.epochs = 10
    config.batch_size = 256
    config.microbatch_size = 0
    config.log_every = 100
    config.save_every = 500
    config.optimizer = {
        "learning_rate": 3e-4,
        "weight_decay": 0.01,
        "warmup_steps": 100,
        "decay": "cosine",
    }
    return config


def small_contraction_recipe(
    *, task: str, prompts: int, steps: int, block_length: int | None = None
) -> ConfigDict:
    """For a small model: a narrower policy, fewer states of each prompt, and a higher rate."""
    config = contraction_recipe(task=task, protocol="")
    config.settings.block_length = block_length
    config.prompts = prompts
    config.policy.width = 32
    config.teacher.states_per_prompt = 12
    config.teacher.shard_prompts = 128
    config.steps = steps
    config.batch_size = 32
    config.log_every = 500
    config.save_every = 2000
    config.optimizer.learning_rate = 3e-3
    config.optimizer.warmup_steps = 20
    return config


def word_problem_contraction_recipe(
    *, prompts: int = 4096, steps: int = 10_000, block_length: int | None = 32
) -> ConfigDict:
    """For word problems, where one wrong commit spoils a solution. Tuned on validation data."""
    config = small_contraction_recipe(
        task="word_problems", prompts=prompts, steps=steps, block_length=block_length
    )
    config.policy.width = 64
    config.policy.heads = 4
    config.policy.surer = True
    config.teacher.labels = "stable"
    config.teacher.states = "reference"
    config.teacher.states_per_prompt = 32
    config.teacher.negative_weight = 10.0
    config.batch_size = 64
    config.optimizer.muon_learning_rate = 0.01
    return config
