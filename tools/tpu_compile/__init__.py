"""The real 7-8B programs under the real TPU compiler, with no TPU. See docs/pods.md."""
