"""How RL policies are trained: the paper's recipe, and ours for the small models."""

from ml_collections import ConfigDict


def paper_rl_recipe(
    *,
    alpha: float,
    block_length: int | None,
    task: str | tuple[str, ...] = ("gsm8k", "math500"),
    protocol: str = "rl_training",
) -> ConfigDict:
    """One epoch of the training split, as in the authors' code. A larger alpha favours speed."""
    config = ConfigDict()
    config.train = "rl_policy"
    config.task = task
    config.protocol = protocol
    config.data = ""
    config.settings = {"block_length": block_length}
    config.prompts = 0
    config.longest_prompt = 0
    config.validation = 256
    config.features = "confidence"
    config.policy = {"width": 128, "heads": 2, "top": 1, "use_time": True, "use_mask": True}
    config.rl = {
        "action": "bernoulli",
        "reward": "multiplicative",
        "alpha": alpha,
        "group": 8,
        "clip": 0.5,
        "updates": 2,
        "experts": 0,
        "expert_threshold": 0.9,
        "expert_block_length": 32,
        "traced_calls": 0,
        "validate_every": 100,
        "validation_temperature": 0.5 if block_length else 1.0,
    }
    config.steps = 0
    config.epochs = 1
    config.batch_size = 16
    config.microbatch_size = 256
    config.log_every = 10
    config.save_every = 50
    config.optimizer = {
        "learning_rate": 3e-5,
        "weight_decay": 0.1,
        "clip_norm": 0.2,
        "warmup_steps": 100,
        "decay": "cosine",
    }
    return config


def small_rl_recipe(
    *, task: str, alpha: float, prior: float, steps: int, block_length: int | None = None
) -> ConfigDict:
    """For a small model: a narrower policy that starts as a soft threshold at `prior`."""
    config = paper_rl_recipe(alpha=alpha, block_length=block_length, task=task, protocol="")
    config.prompts = 4000
    config.validation = 128
    config.policy.width = 32
    config.policy.log_odds = True
    config.policy.prior = prior
    config.policy.prior_slope = 2.0
    config.rl.traced_calls = 8
    config.rl.validation_temperature = 0.3
    config.steps = steps
    config.microbatch_size = 64
    config.log_every = 25
    config.optimizer.learning_rate = 3e-3
    config.optimizer.warmup_steps = 10
    return config


def word_problem_rl_recipe(*, alpha: float, steps: int = 60, surer: bool = False) -> ConfigDict:
    """From random weights, in blocks of 32, with 32 rollouts a step."""
    config = small_rl_recipe(
        task="word_problems", alpha=alpha, prior=0.0, steps=steps, block_length=32
    )
    config.validation = 32
    config.policy.scope = "block"
    config.policy.surer = surer
    # This training is too short for a policy to learn that an empty draw wastes a call.
    config.rl.fallback = True
    config.rl.traced_calls = 0
    config.rl.validation_temperature = 1.0
    config.batch_size = 4
    config.log_every = 5
    config.optimizer.warmup_steps = 4
    config.optimizer.weight_decay = 0.0
    config.optimizer.decay = "linear"
    config.optimizer.decay_share = 0.4
    return config
