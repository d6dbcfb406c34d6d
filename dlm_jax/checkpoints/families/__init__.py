"""Model families: how each one's config.json and tensor names map onto our networks."""

import re
from collections.abc import Callable

from dlm_jax.checkpoints.families import llama
from dlm_jax.checkpoints.families.family import Family as Family
from dlm_jax.checkpoints.families.family import Place as Place
from dlm_jax.checkpoints.families.llada import llada
from dlm_jax.checkpoints.families.llada2 import llada2
from dlm_jax.checkpoints.families.llada_moe import llada_moe
from dlm_jax.checkpoints.families.modernbert import modernbert
from dlm_jax.checkpoints.families.native import NATIVE_TYPE, native
from dlm_jax.checkpoints.families.native import native_settings as native_settings
from dlm_jax.checkpoints.families.own import own_family
from dlm_jax.checkpoints.families.settings import Settings as Settings
from dlm_jax.errors import UserError
from dlm_jax.storage import Json

BUILT_IN: dict[str, Callable[[Settings], Family]] = {
    "llada": llada,
    "lladamoe": llada_moe,
    "llada2_moe": llada2,
    "llada21_moe": lambda settings: llada2(settings)._replace(sampler="llada21"),
    "dream": llama.dream,
    "sdar": llama.sdar,
    "sdar_moe": llama.sdar_moe,
    "fast_dllm_qwen": llama.fast_dllm_v2,
    "a2d-qwen2": llama.dllm_qwen2,
    "a2d-qwen3": llama.dllm_qwen3,
    "llama": llama.llama,
    "qwen2": llama.qwen2,
    "qwen3": llama.qwen3,
    "modernbert": modernbert,
    NATIVE_TYPE: native,
}
_REFUSED_MODELS = {
    r"llada.?2\.2|llada2_?2_?moe": "LLaDA2.2, which routes whole blocks and deletes tokens,",
}
# A key like these that its family has not read would change the network without our knowing.
_FEATURES = {
    "moe|expert|router|routing": "a kind of mixture of experts (MoE)",
    "block_causal|block_diffusion|bd_size": "a kind of block-causal attention",
    "quantization_config": "quantised weights",
}


def identify(values: Json) -> Family:
    """Read a config.json. Anything that we would compute wrongly is refused by name."""
    kind, settings = str(values.get("model_type")).lower(), Settings(values)
    if kind not in BUILT_IN and (own := own_family(kind, values)):
        return own
    for pattern, model in _REFUSED_MODELS.items():
        if re.search(pattern, f"{kind} {values.get('architectures')}", re.IGNORECASE):
            raise UserError(f"{model} is not implemented. Supported: {', '.join(BUILT_IN)}.")
    if kind not in BUILT_IN:
        raise UserError(
            f"model_type {values.get('model_type')!r} is not implemented. "
            f"Supported: {', '.join(BUILT_IN)}. docs/models.md says how to add a family."
        )
    settings.require(transformers_weights=None)  # This names another file of weights.
    is_llada_moe = kind == "llada" and "num_experts" in values and "d_model" not in values
    family = BUILT_IN["lladamoe" if is_llada_moe else kind](settings)
    if not family.config.causal and settings.get("mask_token_id") is not None:
        family = family.but(mask_id=settings.token("mask_token_id"))
    # These choose among the kernels of `transformers`, which all compute the same.
    settings.ignore(*(key for key in values if key.endswith("_implementation")))
    for key in sorted(values.keys() - settings.keys_read):
        for pattern, feature in _FEATURES.items():
            if values[key] and re.search(pattern, key.lower()):
                raise UserError(
                    f"config.json sets {key}={values[key]!r:.60}, which means {feature} that "
                    f"dlm-jax does not implement for {kind}. Use a checkpoint without it."
                )
    family.config.check()
    return family
