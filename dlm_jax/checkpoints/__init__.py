"""Models on disk: Hugging Face and Orbax layouts, and tokenizers."""
