"""The trainer, and the objectives that it serves."""
