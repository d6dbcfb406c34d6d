"""LLaDA-MoE: bidirectional, with a mixture of experts in every layer."""

from dlm_jax.checkpoints.families.family import Family
from dlm_jax.checkpoints.families.llama import EXPERT_NAMES, llama
from dlm_jax.checkpoints.families.settings import Settings


def llada_moe(settings: Settings) -> Family:
    width = settings.size("expert_intermediate_size")
    settings.values = settings.values | {"intermediate_size": width}  # It has no plain MLP.
    family = llama(settings, causal=False)
    settings.require(
        moe_layer_freq=[1] * family.config.layers,
        moe_router_score_function="softmax",
        moe_router_enable_expert_bias=False,
        shared_expert_intermediate_size=None,
        clip_qkv=None,
        norm_topk_prob=None,
        routed_scaling_factor=1,
        router_num_group=None,
        router_topk_group=None,
    )
    settings.ignore("output_router_logits", "router_aux_loss_coef")
    family = family.but(
        qk_norm=bool(settings.get("qk_layernorm")),
        experts=settings.size("num_experts"),
        experts_per_token=settings.size("num_experts_per_tok"),
        expert_width=width,
    )
    return family._replace(names=family.names | EXPERT_NAMES)
