"""Stock `transformers` on the tiny checkpoints. Run as a module to rewrite the golden logits."""

import tempfile
from pathlib import Path

import numpy as np

from tests.support import tiny

GOLDEN = Path(__file__).parents[1] / "models" / "golden_logits.npz"
TOKENS = np.random.RandomState(0).randint(260, size=(1, 24))


def logits(family):
    import torch
    import transformers

    settings = tiny.config(family)
    if family == "llada":
        settings = tiny.config("llama") | {"num_key_value_heads": 4, "tie_word_embeddings": False}
    if family == "dream":
        settings = tiny.config("qwen2")
    is_encoder = family == "modernbert"
    kind = transformers.AutoModelForMaskedLM if is_encoder else transformers.AutoModelForCausalLM
    with tempfile.TemporaryDirectory() as folder:
        transformers.AutoConfig.for_model(**settings).save_pretrained(folder)
        tiny.write_shards(
            Path(folder), (tiny.weights if is_encoder else tiny.llama_weights)(family)
        )
        model, report = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    length = TOKENS.shape[1]
    # A four-axis mask replaces the causal one.
    mask = torch.zeros(1, 1, length, length) if family in ("llada", "dream") else None
    with torch.no_grad():
        return model(torch.tensor(TOKENS), attention_mask=mask).logits.numpy()


if __name__ == "__main__":
    np.savez_compressed(GOLDEN, **{family: logits(family)[0, ::3] for family in tiny.FAMILIES})
