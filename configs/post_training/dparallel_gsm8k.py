"""dParallel on LLaDA-8B-Instruct and GSM8K: the same accuracy in fewer calls.

dlm run dparallel_gsm8k
"""

from _post_training_recipes import distill_recipe
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.title = "Distillation of LLaDA-8B-Instruct on GSM8K"
    config.note = (
        "Published: Chen et al. 2025 (arXiv 2509.26488), in 256, 72 and 30 calls. Their training "
        "prompts come from several maths data sets, and ours from GSM8K alone."
    )
    config.model = "GSAI-ML/LLaDA-8B-Instruct"
    config.dtype = "bfloat16"
    config.task = "gsm8k"
    config.settings = {"length": 256, "block_length": 32}
    config.adapters = {"distilled": distill_recipe(), "control": distill_recipe()}
    config.adapters.control.distill.entropy_weight = 0.0

    # The paper commits every token whose entropy is at most 0.5 nats.
    by_entropy = {"method": "threshold", "score": "entropy", "threshold": -0.5}
    config.reference = "confidence"
    config.rows = (
        {"method": "confidence", "published": {"dParallel": 75.7}},
        {"method": "threshold", "threshold": 0.9, "published": {"dParallel": 75.5}},
        {**by_entropy, "adapter": "distilled", "published": {"dParallel": 76.1}},
        {**by_entropy, "adapter": "control"},
    )
    return config
