"""Real widths under XLA's GPU compiler, with no GPU. See docs/performance.md."""
