"""Tiny checkpoints of the families that came after Qwen3, and their stock `transformers` twins."""

import numpy as np

from tests.support import tiny
from tests.support.tiny import LAYERS, WIDTH

FAMILIES = ("qwen3", "sdar", "a2d-qwen2", "a2d-qwen3", "llada-moe", "llada2")
VARIANTS = ("sdar_moe", "fast-dllm-v2", "linear", "yarn", "yarn-tuned", "llama3")
"""Only their networks are new, so the grids over the families leave them out."""
BLOCK_LENGTHS = {"sdar": 4, "llada2": 32, "sdar_moe": 4, "fast-dllm-v2": 8}
_TRAINED = {"factor": 4.0, "original_max_position_embeddings": 64}
ROPE_SCALINGS = {
    "linear": {"type": "linear", "factor": 3.0},
    "yarn": _TRAINED | {"rope_type": "yarn"},
    "yarn-tuned": _TRAINED
    | {"rope_type": "yarn", "beta_fast": 6, "beta_slow": 0.5, "truncate": False}
    | {"mscale": 2.0, "mscale_all_dim": 0.5},
    "llama3": _TRAINED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 6.0},
}
_OF_QWEN2 = ("a2d-qwen2", "fast-dllm-v2")
HEAD, EXPERT, EXPERTS = 16, 8, 12
_ROUTING = {"num_experts_per_tok": 3, "n_group": 3, "topk_group": 2, "routed_scaling_factor": 2.5}
_GLM = _ROUTING | {"moe_intermediate_size": EXPERT, "first_k_dense_replace": 1}
_GLM |= {"partial_rotary_factor": 0.5, "use_qk_norm": True}
# The sizes of the real LLaDA2.0-mini and -flash.
_REAL = {"num_key_value_heads": 4, "head_dim": 128, "vocab_size": 157_184, "num_experts": 256}
_REAL |= {"num_experts_per_tok": 8, "n_group": 8, "topk_group": 4, "max_position_embeddings": 16384}
MINI = _REAL | {"hidden_size": 2048, "num_hidden_layers": 20, "num_attention_heads": 16}
MINI |= {"intermediate_size": 5120, "moe_intermediate_size": 512}
FLASH = _REAL | {"hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32}
FLASH |= {"intermediate_size": 9216, "moe_intermediate_size": 1024}


def config(family):
    if family in ROPE_SCALINGS:
        return config("qwen3") | {"rope_scaling": dict(ROPE_SCALINGS[family])}
    if family == "fast-dllm-v2":
        return tiny.config("qwen2") | {"model_type": "Fast_dLLM_Qwen", "bd_size": 8}
    if family == "sdar_moe":
        return stock_config(family) | {"model_type": family, "mlp_only_layers": []}
    if family == "a2d-qwen2":
        return tiny.config("qwen2") | {"model_type": family}
    usual = tiny.config("qwen2") | {"model_type": family, "head_dim": HEAD}
    if family == "llada2":
        own = {"num_experts": EXPERTS, "num_shared_experts": 1, "use_bias": False}
        return usual | _GLM | own | {"model_type": "llada2_moe", "eos_token_id": None}
    if family == "llada-moe":
        own = {"num_experts": EXPERTS, "num_experts_per_tok": 3, "qk_layernorm": True}
        return usual | own | {"model_type": "llada", "expert_intermediate_size": EXPERT}
    return usual | {"tie_word_embeddings": family == "a2d-qwen3"}


def stock_config(family):
    usual = tiny.config("qwen2") | {"head_dim": HEAD, "moe_intermediate_size": EXPERT}
    if family == "llada2":
        own = {"n_routed_experts": EXPERTS, "n_shared_experts": 1, "norm_topk_prob": True}
        return usual | _GLM | own | {"model_type": "glm4_moe"}
    if family in ("llada-moe", "sdar_moe"):
        own = {"num_experts": EXPERTS, "num_experts_per_tok": 3}
        own["norm_topk_prob"] = family == "sdar_moe"
        return usual | own | {"model_type": "qwen3_moe"}
    return config(family) | {"model_type": "qwen2" if family in _OF_QWEN2 else "qwen3"}


def stock_weights(family):
    weights, rng = tiny.llama_weights("qwen2"), np.random.RandomState(1)
    if family in _OF_QWEN2:
        return weights
    dropped = ("bias", *["lm_head.weight"] * (family == "a2d-qwen3"))
    weights = {name: of for name, of in weights.items() if not name.endswith(dropped)}

    def mlp(prefix):
        shapes = {"gate": (EXPERT, WIDTH), "up": (EXPERT, WIDTH), "down": (WIDTH, EXPERT)}
        return {f"{prefix}.{name}_proj.weight": shape for name, shape in shapes.items()}

    for layer in range(LAYERS):
        heads = {"q": (4 * HEAD, WIDTH), "k": (2 * HEAD, WIDTH), "v": (2 * HEAD, WIDTH)}
        shapes = {f"self_attn.{name}_proj.weight": shape for name, shape in heads.items()}
        shapes |= {f"self_attn.{name}_norm.weight": (HEAD,) for name in "qk"}
        shapes["self_attn.o_proj.weight"] = WIDTH, 4 * HEAD
        if family in ("llada-moe", "sdar_moe") or (family == "llada2" and layer):
            for name in mlp(f"model.layers.{layer}.mlp"):
                del weights[name]
            shapes["mlp.gate.weight"] = EXPERTS, WIDTH
            for expert in range(EXPERTS):
                shapes |= mlp(f"mlp.experts.{expert}")
            if family == "llada2":
                shapes |= mlp("mlp.shared_experts") | {
                    "mlp.gate.e_score_correction_bias": (EXPERTS,)
                }
        for name, shape in shapes.items():
            noise = rng.standard_normal(shape)
            values = noise / shape[1] ** 0.5 if shape[1:] else 0.2 * noise + ("norm" in name)
            weights[f"model.layers.{layer}.{name}"] = values.astype(
                "float32" if "bias" in name else "bfloat16"
            )
    return weights


def weights(family):
    stock = stock_weights(family)
    if family != "llada2":
        return stock
    for layer in (f"model.layers.{number}." for number in range(LAYERS)):
        parts = [stock.pop(f"{layer}self_attn.{name}_proj.weight") for name in "qkv"]
        stock[layer + "attention.query_key_value.weight"] = np.concatenate(parts)
    for theirs, own in {
        "embed_tokens": "word_embeddings",
        "self_attn.q_norm": "attention.query_layernorm",
        "self_attn.k_norm": "attention.key_layernorm",
        "self_attn.o_proj": "attention.dense",
        "e_score_correction_bias": "expert_bias",
    }.items():
        stock = {name.replace(theirs, own): tensor for name, tensor in stock.items()}
    return stock


def write(family, folder):
    return tiny.write(family, folder, config(family), weights(family))
