"""Benchmarks: examples, prompts and graders."""
