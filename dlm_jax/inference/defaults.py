"""The method and the settings that a model is decoded with, where the user names none."""

from dlm_jax.checkpoints.model import Description
from dlm_jax.policies import store
from dlm_jax.storage import Json

_IMPLIED_METHODS = {"threshold": "threshold", "factor": "factor", "bound": "entropy_bound"}
_OF_AN_ORDERING = {"steps", "noise", "tokens_per_step", "schedule", "remask", "score_scale"}
_OFFICIAL_RULES: dict[str, tuple[str, Json]] = {
    "llada2": ("quota_threshold", {"threshold": 0.95}),
    "llada21": ("token_editing", {}),
    "sdar": ("quota_threshold", {"threshold": 0.85}),
    "fastdllm_v2": ("sub_block_threshold", {}),
}


def with_defaults(model: Description, method: str | None, given: Json) -> tuple[str, Json]:
    """Choose the method, unless it is named, and add the settings that the model implies.

    A setting may imply its method, as `threshold` does. A policy implies its own, and the lengths
    that it was trained at. Otherwise the method is the model's own.
    """
    usage, defaults = model.usage, Json()
    usual, usual_settings = _OFFICIAL_RULES.get(usage.sampler, ("confidence", {}))
    if model.config.causal:
        usual, usual_settings = "left_to_right", {}
    elif _OF_AN_ORDERING & given.keys():
        usual, usual_settings = "confidence", {}
    elif usage.flow is not None:
        usual, usual_settings = "flow", usage.flow

    implied = [name for key, name in _IMPLIED_METHODS.items() if key in given]
    if usual == "sub_block_threshold":  # This is the model's own threshold.
        implied = [usual if name == "threshold" else name for name in implied]
        usual_settings = {"greedy_first": True} if given.get("temperature") else {}
    if "policy" in given:
        implied = [store.load_policy(given["policy"]).method]
        trained = store.trained_with(given["policy"])
        lengths = ("length", "block_length", "budget")
        defaults = {key: of for key, of in trained["settings"].items() if key in lengths and of}
        defaults |= trained.get("flow", {})
    method = method or next(iter(implied), usual)
    if usage.block_length:
        defaults["block_length"] = usage.block_length
    if given.get("temperature") and usage.sampler in _OFFICIAL_RULES:
        defaults["tempered_scores"] = "unfiltered" if usage.sampler == "sdar" else True
    return method, (usual_settings if method == usual else {}) | defaults | given
