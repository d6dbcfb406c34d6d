"""Llama and the Qwen models, which are causal, and the diffusion models made from them."""

from dlm_jax.checkpoints.families import rope_scaling
from dlm_jax.checkpoints.families.family import Family, mlp_names, prefixed
from dlm_jax.checkpoints.families.settings import Settings
from dlm_jax.models.config import ModelConfig

EXPERT_NAMES = {"router": "model.layers.{}.mlp.gate.weight"}
EXPERT_NAMES |= mlp_names("model.layers.{}.mlp.experts.{}.", "expert_")


def llama(
    settings: Settings,
    causal: bool = True,
    qkv_bias: bool = False,
    rotated: float = 1.0,
    usual_length: int = 2048,
    usual_head_size: int = 0,
) -> Family:
    """`rotated` is the share of a head's features that RoPE turns."""
    settings.require(
        hidden_act="silu",
        mlp_bias=False,
        use_sliding_window=False,
        use_mrope=False,
        rope_interleaved=False,
        is_causal=causal,
    )
    if not qkv_bias:
        settings.require(attention_bias=False)
    for layer_type in settings.get("layer_types") or []:
        Settings({"layer_types": layer_type}).require(layer_types="full_attention")
    width, heads = settings.size("hidden_size"), settings.size("num_attention_heads")
    head_size = settings.size("head_dim", usual_head_size or width // heads)
    config = ModelConfig(
        width=width,
        layers=settings.size("num_hidden_layers"),
        heads=heads,
        kv_heads=settings.size("num_key_value_heads", heads),
        head_size=head_size,
        mlp_width=settings.size("intermediate_size"),
        vocab_size=settings.size("vocab_size"),
        max_length=settings.size("max_position_embeddings", usual_length),
        norm_epsilon=settings.number("rms_norm_eps", 1e-6),
        tied_head=bool(settings.get("tie_word_embeddings", False)),
        qkv_bias=qkv_bias,
        causal=causal,
        shifted=causal,
        rope_theta=settings.rope_theta(
            "rope_theta", 1e4, rotated=rotated, kinds=rope_scaling.KINDS
        ),
        unrotated=head_size - int(head_size * rotated),
        end_ids=settings.end_ids,
    )
    names = prefixed("", embedding="model.embed_tokens", final_norm="model.norm", head="lm_head")
    names |= mlp_names("model.layers.{}.mlp.") | prefixed(
        "model.layers.{}.",
        attention_norm="input_layernorm",
        query="self_attn.q_proj",
        key="self_attn.k_proj",
        value="self_attn.v_proj",
        query_norm="self_attn.q_norm",
        key_norm="self_attn.k_norm",
        output="self_attn.o_proj",
        mlp_norm="post_attention_layernorm",
    )
    for name in ("query", "key", "value"):
        names[f"{name}_bias"] = names[name].replace(".weight", ".bias")
    return Family(rope_scaling.with_rope_scaling(config, settings), names)


def qwen2(settings: Settings, causal: bool = True) -> Family:
    return llama(settings, causal, qkv_bias=True, usual_length=32_768)


def qwen3(settings: Settings, causal: bool = True) -> Family:
    return llama(settings, causal, usual_length=32_768, usual_head_size=128).but(qk_norm=True)


def dream(settings: Settings) -> Family:
    """Dream (Ye et al. 2025, arXiv 2508.15487) keeps Qwen2's shift: an output predicts the next."""
    family = llama(settings, causal=False, qkv_bias=True)
    return family.but(shifted=True, mask_id=settings.token("mask_token_id"))


def sdar(settings: Settings) -> Family:
    """SDAR and TraDo are block-causal. Only a fine-tuned checkpoint stores its block length."""
    family = qwen3(settings, causal=False).but(block_length=settings.size("block_size", 4))
    return family._replace(sampler="sdar")


def sdar_moe(settings: Settings) -> Family:
    """SDAR with experts has the layout of Qwen3-MoE."""
    settings.require(decoder_sparse_step=1, mlp_only_layers=[])
    settings.ignore("output_router_logits", "router_aux_loss_coef")
    family = llama(settings, causal=False, usual_length=32_768).but(
        qk_norm=True,
        block_length=settings.size("block_size", 4),
        experts=settings.size("num_experts", settings.get("num_local_experts")),
        experts_per_token=settings.size("num_experts_per_tok"),
        expert_width=settings.size("moe_intermediate_size"),
        normalizes_router=bool(settings.get("norm_topk_prob")),
    )
    return family._replace(names=family.names | EXPERT_NAMES, sampler="sdar")


def fast_dllm_v2(settings: Settings) -> Family:
    """Fast-dLLM v2 (Wu et al. 2025, arXiv 2509.26328) is block-causal, and keeps Qwen2's shift."""
    family = qwen2(settings, causal=False).but(
        shifted=True, block_length=settings.size("bd_size", 32)
    )
    return family._replace(sampler="fastdllm_v2")


def dllm_qwen2(settings: Settings) -> Family:
    """No key says whether one of dllm's models is block-causal, so `Usage` decides that."""
    return qwen2(settings, causal=False)._replace(sampler="dllm_mdlm")


def dllm_qwen3(settings: Settings) -> Family:
    return qwen3(settings, causal=False)._replace(sampler="dllm_mdlm", thinking=False)
