"""Stock `transformers` on the tiny checkpoints. Run as a module to rewrite the golden logits."""

import tempfile
from pathlib import Path

import numpy as np

from tests.support import tiny, tiny_qwen3

GOLDEN = Path(__file__).parents[1] / "models" / "golden_logits.npz"
TOKENS = np.random.RandomState(0).randint(260, size=(1, 24))
FAMILIES = (*tiny.FAMILIES, *tiny_qwen3.FAMILIES, *tiny_qwen3.VARIANTS)


def logits(family):
    import torch
    import transformers

    settings = tiny.config(family)
    if family == "llada":
        settings = tiny.config("llama") | {"num_key_value_heads": 4, "tie_word_embeddings": False}
    if family == "dream":
        settings = tiny.config("qwen2")
    is_encoder = family == "modernbert"
    weights = tiny.weights if is_encoder else tiny.llama_weights
    if family not in tiny.FAMILIES:
        settings, weights = tiny_qwen3.stock_config(family), tiny_qwen3.stock_weights
    kind = transformers.AutoModelForMaskedLM if is_encoder else transformers.AutoModelForCausalLM
    with tempfile.TemporaryDirectory() as folder:
        transformers.AutoConfig.for_model(**settings).save_pretrained(folder)
        tiny.write_shards(Path(folder), weights(family))
        model, report = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    length = TOKENS.shape[1]
    # A four-axis mask replaces the causal one.
    blocks = torch.arange(length) // tiny_qwen3.BLOCK_LENGTHS.get(family, length)
    mask = torch.where(blocks[:, None] >= blocks, 0, -torch.inf)[None, None]
    own_masks = ("llama", "qwen2", "qwen3", "modernbert", *tiny_qwen3.ROPE_SCALINGS)
    mask = None if family in own_masks else mask
    with torch.no_grad():
        return model(torch.tensor(TOKENS), attention_mask=mask).logits.numpy()


if __name__ == "__main__":
    np.savez_compressed(GOLDEN, **{family: logits(family)[0, ::3] for family in FAMILIES})
