"""Scripts for people who run or develop dlm-jax. The package does not need them."""
