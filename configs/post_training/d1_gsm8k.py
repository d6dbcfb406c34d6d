"""RL of LLaDA-8B-Instruct on GSM8K, with d1's diffu-GRPO and with ESPO.

dlm run d1_gsm8k
"""

from _post_training_recipes import grpo_recipe
from ml_collections import ConfigDict

# The published accuracies of the base model, and after training under each estimator.
PUBLISHED = {
    None: {"d1": 78.2, "SPG": 77.2},
    "diffu_grpo": {"d1": 82.1, "SPG": 80.6},
    "espo": {"JustGRPO": 82.3},
}


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.title = "RL of LLaDA-8B-Instruct on GSM8K"
    config.note = (
        "Published: the figures in the repositories of d1 (arXiv 2504.12216), SPG and JustGRPO. "
        "d1's own result comes after supervised fine-tuning, which is left out here. Our reward is "
        "the right answer alone, where d1 also rewards the layout, and our base is not quantised."
    )
    config.model = "GSAI-ML/LLaDA-8B-Instruct"
    config.dtype = "bfloat16"
    config.task = "gsm8k"
    config.protocol = "d1"
    config.adapters = {name: grpo_recipe(estimator=name) for name in PUBLISHED if name}
    config.rows = tuple(
        {"method": "confidence", "tokens_per_step": 2, "adapter": name, "published": published}
        for name, published in PUBLISHED.items()
    )
    return config
