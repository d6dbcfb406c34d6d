"""LLaDA2.0 and 2.1, which share one network: block-causal, with a mixture of experts."""

from dlm_jax.checkpoints.families.family import Family, mlp_names, prefixed
from dlm_jax.checkpoints.families.llama import llama
from dlm_jax.checkpoints.families.settings import Settings
from dlm_jax.errors import UserError


def llada2(settings: Settings) -> Family:
    family = llama(settings, causal=False, rotated=settings.number("partial_rotary_factor", 0.5))
    if "use_bias" not in settings.values:
        raise UserError("config.json lacks use_bias, which then means true. Set it to false.")
    settings.require(
        use_bias=False,
        use_qkv_bias=False,
        use_rmsnorm=True,
        score_function="sigmoid",
        norm_topk_prob=True,
        moe_router_enable_expert_bias=True,
        router_dtype="fp32",
        rotary_dim=family.config.head_size - family.config.unrotated,
        norm_head=False,
        norm_softmax=False,
    )
    settings.ignore("output_router_logits", "router_aux_loss_coef")
    width, chosen = settings.size("moe_intermediate_size"), settings.size("num_experts_per_tok")
    family = family.but(
        qk_norm=bool(settings.get("use_qk_norm", True)),
        joined_projections=True,
        block_length=settings.size("block_size", 32),
        dense_layers=settings.size("first_k_dense_replace", 0, least=0),
        experts=settings.size("num_experts"),
        experts_per_token=chosen,
        expert_width=width,
        shared_expert_width=width * settings.size("num_shared_experts", 0, least=0),
        router="sigmoid",
        expert_groups=settings.size("n_group"),
        groups_per_token=settings.size("topk_group"),
        routed_scale=settings.number("routed_scaling_factor"),
    )
    layer = "model.layers.{}."
    names = family.names | prefixed(
        layer,
        joined_projections="attention.query_key_value",
        query_norm="attention.query_layernorm",
        key_norm="attention.key_layernorm",
        output="attention.dense",
        router="mlp.gate",
    )
    names |= {"embedding": "model.word_embeddings.weight"}
    names |= {"router_bias": layer + "mlp.gate.expert_bias"}
    names |= mlp_names(layer + "mlp.experts.{}.", "expert_")
    return Family(
        family.config, names | mlp_names(layer + "mlp.shared_experts.", "shared_"), "llada2"
    )
