"""Training a LoRA of the model itself on its own responses: distillation, and GRPO."""
