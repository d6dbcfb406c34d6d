"""Which of a model's tokens are special."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from dlm_jax.models.config import ModelConfig


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """A model's special tokens, as `seen.vocabulary`.

    Attributes:
        end_ids: The tokens that end an answer. The first is the end-of-text token.
        newline_ids: The token for a line break, if there is one.
    """

    size: int
    mask_id: int | None
    end_ids: tuple[int, ...]
    newline_ids: tuple[int, ...] = ()

    @classmethod
    def of(cls, config: ModelConfig, newline_ids: tuple[int, ...] = ()) -> "Vocabulary":
        return cls(config.vocab_size, config.mask_id, config.end_ids, newline_ids)

    def is_end(self, tokens: Int[Array, "*shape"]) -> Bool[Array, "*shape"]:
        """Which of these tokens end an answer."""
        return (tokens[..., None] == jnp.array(self.end_ids, int)).any(-1)

    def is_writable(self, tokens: Int[Array, "*shape"]) -> Bool[Array, "*shape"]:
        return (
            (tokens >= 0)
            & (tokens < self.size)
            & (tokens != (-1 if self.mask_id is None else self.mask_id))
        )
