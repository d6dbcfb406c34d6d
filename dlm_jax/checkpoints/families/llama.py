"""Llama and the Qwen models, which are causal, and the diffusion models made from them."""

from dlm_jax.checkpoints.families.family import Family, mlp_names, prefixed
from dlm_jax.checkpoints.families.settings import Settings
from dlm_jax.models.config import ModelConfig


def llama(
    settings: Settings, causal: bool = True, qkv_bias: bool = False, rotated: float = 1.0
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
    head_size = settings.size("head_dim", width // heads)
    config = ModelConfig(
        width=width,
        layers=settings.size("num_hidden_layers"),
        heads=heads,
        kv_heads=settings.size("num_key_value_heads", heads),
        head_size=head_size,
        mlp_width=settings.size("intermediate_size"),
        vocab_size=settings.size("vocab_size"),
        max_length=settings.size("max_position_embeddings", 2048),
        norm_epsilon=settings.number("rms_norm_eps", 1e-6),
        tied_head=bool(settings.get("tie_word_embeddings", False)),
        qkv_bias=qkv_bias,
        causal=causal,
        shifted=causal,
        rope_theta=settings.rope_theta("rope_theta", 1e4, rotated=rotated),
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
    return Family(config, names)


def qwen2(settings: Settings, causal: bool = True) -> Family:
    max_length = settings.size("max_position_embeddings", 32_768)
    return llama(settings, causal, qkv_bias=True).but(max_length=max_length)


def qwen3(settings: Settings, causal: bool = True) -> Family:
    max_length, size = (
        settings.size("max_position_embeddings", 32_768),
        settings.size("head_dim", 128),
    )
    return llama(settings, causal).but(qk_norm=True, max_length=max_length, head_size=size)


def dream(settings: Settings) -> Family:
    """Dream (Ye et al. 2025, arXiv 2508.15487) keeps Qwen2's shift: an output predicts the next."""
    family = llama(settings, causal=False, qkv_bias=True)
    return family.but(shifted=True, mask_id=settings.token("mask_token_id"))


def sdar(settings: Settings) -> Family:
    """SDAR and TraDo are block-causal. Only a fine-tuned checkpoint stores its block length."""
    family = qwen3(settings, causal=False).but(block_length=settings.size("block_size", 4))
    return family._replace(sampler="sdar")


def dllm_qwen2(settings: Settings) -> Family:
    """No key says whether one of dllm's models is block-causal, so `Usage` decides that."""
    return qwen2(settings, causal=False)._replace(sampler="dllm_mdlm")


def dllm_qwen3(settings: Settings) -> Family:
    return qwen3(settings, causal=False)._replace(sampler="dllm_mdlm", thinking=False)
