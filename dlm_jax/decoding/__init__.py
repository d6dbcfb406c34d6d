"""The decoding loop and the parts that plug into it."""
