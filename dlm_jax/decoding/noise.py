"""Noise as a pure function of a row's key, the call, the position in the text and the purpose.

That makes a result independent of its batch. Threefry is counter-based, so these four go straight
in as key and counter, at one hash for each draw.
"""

import hashlib
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.extend.random import threefry2x32_p
from jaxtyping import Array, Float, Int, UInt32

from dlm_jax.decoding.canvas import Canvas
from dlm_jax.models.metadata import Columns, positions_of, take

# These are the built-in streams. They keep clear of the small numbers that users' rules will take.
TOKENS, RANDOM_ORDER, ORDERING, VANILLA, ACTION = range(2**30, 2**30 + 5)


def row_key(seed: int, id_: int | str, sample: int) -> UInt32[np.ndarray, " 2"]:
    digest = hashlib.blake2b(f"{seed}/{sample}/{id_}".encode(), digest_size=8).digest()
    return np.frombuffer(digest, "<u4")


class Noise(NamedTuple):
    key: UInt32[Array, "batch 2"]
    call: Int[Array, " batch"]
    position: Int[Array, "batch block"]

    @classmethod
    def at(cls, canvas: Canvas, columns: Columns) -> "Noise":
        return cls(canvas.key, canvas.steps, take(positions_of(canvas.live), columns))

    def uniform(self, stream: int, count: int) -> Float[Array, "batch block count"]:
        """Draws in (0, 1). Each is made from 64 bits, so values near 0 keep their precision."""
        words = jnp.broadcast_arrays(
            (self.key[:, 0] + self.call.astype(jnp.uint32))[:, None, None],
            (self.key[:, 1] + jnp.uint32(stream))[:, None, None],
            self.position.astype(jnp.uint32)[:, :, None],
            jnp.arange(count, dtype=jnp.uint32),
        )
        shape = words[0].shape
        if count < 128:  # A short last axis gets unrolled, and then takes seconds to compile.
            words = [word.reshape(shape[0], -1) for word in words]
        high, low = (word.reshape(shape).astype("float32") for word in threefry2x32_p.bind(*words))
        return jnp.minimum((high + (low + 0.5) * 2.0**-32) * 2.0**-32, 1 - 2.0**-24)

    def gumbel(self, stream: int, count: int) -> Float[Array, "batch block count"]:
        # Small uniforms make the upper tail, which a large vocabulary needs and float32's usual
        # -log(-log(u)) cuts short.
        return -jnp.log(-jnp.log1p(-self.uniform(stream, count)))
