"""How a model is post-trained: the authors' recipes, and ours for the small model."""

from ml_collections import ConfigDict


def distill_recipe(*, task: str = "", protocol: str = "") -> ConfigDict:
    """dParallel's settings for LLaDA. Its six epochs depend on the data, so set `steps` to suit."""
    config = _common("distill", task, protocol)
    config.settings = {"block_length": 32}
    config.sampler = {"method": "confidence"}
    config.distill = {"entropy_weight": 2.0, "entropy_temperature": 0.5, "only_right": True}
    config.lora = {"rank": 128, "alpha": 0.0}
    config.steps = 600
    config.batch_size = 64
    config.log_every = 20
    config.save_every = 100
    config.validate_every = 200
    config.optimizer = {"learning_rate": 2e-5, "clip_norm": 1.0, "decay_share": 0.0}
    return config


def grpo_recipe(*, estimator: str, task: str = "", protocol: str = "") -> ConfigDict:
    """The settings of d1 or of ESPO for GSM8K. A step is a round of 16 prompts."""
    config, is_d1 = _common("grpo", task, protocol), estimator == "diffu_grpo"
    config.settings = {"block_length": 32, "temperature": 0.9 if is_d1 else 1.0}
    config.sampler = {"method": "confidence"} | ({"tokens_per_step": 2} if is_d1 else {})
    config.grpo = {"estimator": estimator, "group": 6, "leave_one_out": not is_d1}
    config.grpo.updates = 12 if is_d1 else 8
    config.grpo.clip = 0.5 if is_d1 else 0.2
    config.grpo.kl_weight = 0.04 if is_d1 else 0.001
    config.lora = {"rank": 128, "alpha": 64.0}
    config.steps = 500
    config.batch_size = 16
    config.log_every = 1
    config.save_every = 10
    config.validate_every = 50
    config.optimizer = {"learning_rate": 3e-6, "clip_norm": 0.2, "decay_share": 0.0}
    config.optimizer.weight_decay = 0.1 if is_d1 else 0.01
    return config


def small_distill_recipe(*, entropy_weight: float) -> ConfigDict:
    """For word problems. A threshold in blocks writes the responses, in fewer calls."""
    config = _small(distill_recipe(task="word_problems"))
    config.sampler = {"method": "threshold", "threshold": 0.9}
    config.distill.entropy_weight = entropy_weight
    config.distill.masked_share = "uniform"
    config.prompts = 2560
    config.steps = 2000
    config.batch_size = 8
    config.log_every = 250
    config.save_every = 500
    config.optimizer = {"learning_rate": 2e-3, "warmup_steps": 20}
    return config


def small_grpo_recipe(*, estimator: str) -> ConfigDict:
    """For word problems without blocks, under the threshold that they will be decoded with."""
    config = _small(grpo_recipe(estimator=estimator, task="word_problems"))
    config.settings = {"temperature": 1.0}
    config.sampler = {"method": "threshold", "threshold": 0.9}
    config.grpo.updates = 2
    config.grpo.kl_weight = 0.03  # Without this penalty, ESPO's reward collapsed.
    config.prompts = 1024
    config.steps = 80
    config.batch_size = 8
    config.log_every = 10
    config.optimizer = {"learning_rate": 2e-4, "warmup_steps": 4, "decay_share": 0.5}
    return config


def _small(config: ConfigDict) -> ConfigDict:
    config.lora = {"rank": 16}
    config.validation = 48
    config.validate_every = 10_000
    config.microbatch_size = 2  # Stays in a CPU's cache. On an accelerator, use 0.
    config.rematerialize = False
    return config


def _common(train: str, task: str, protocol: str) -> ConfigDict:
    config = ConfigDict()
    config.train = train
    config.task = task
    config.protocol = protocol
    config.data = ""
    config.fields = {}
    config.prompts = 0
    config.longest_prompt = 0
    config.validation = 128
    config.validation_sampler = {"method": "threshold", "threshold": 0.9}
    config.microbatch_size = 4
    config.rematerialize = True
    return config


def on_its_own(config: ConfigDict) -> ConfigDict:
    """Add the keys that a training within a run would inherit from the run."""
    config.model = ""
    config.dtype = "bfloat16"
    config.seed = 0
    config.mesh = (-1, 1)
    config.seats = 0
    config.allow_code = False
    return config
