"""Decoding speed, beside PyTorch and beside the hardware's limit. See docs/performance.md."""
