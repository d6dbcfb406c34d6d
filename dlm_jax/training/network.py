"""A network as training runs it: weights rest split over the mesh, and are gathered when used."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dlm_jax import sharding
from dlm_jax.models import adaptation
from dlm_jax.models.arrangement import arrange_layer
from dlm_jax.models.cache import Cache
from dlm_jax.models.layers import Columns, Hidden, Layer, Slots, take
from dlm_jax.models.network import Index, LayerStep, Network, weight_specs
from dlm_jax.models.weights import Weights, dtype_of, placement, trainable_shapes

_MOST_UNROLLED = 12  # On a CPU, a few small layers train faster unrolled than scanned.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TrainingNetwork(Network):
    rematerialize: bool = dataclasses.field(default=False, metadata={"static": True})
    """Whether to keep only each layer's input, and run the layer again for its gradient."""

    @classmethod
    def of(cls, like: Network, weights: Weights, dtype: str, rematerialize: bool) -> "Network":
        """Use this inside `jit`. The config, mesh and kernel are those of `like`."""
        specs = weight_specs(like.config)["shared"]
        shared = {}
        for name, weight in weights["shared"].items():
            gathered = placement(like.mesh, specs[name], stacked=False)
            shared[name] = jax.lax.with_sharding_constraint(weight.astype(dtype), gathered)
        return cls(weights | {"shared": shared}, like.config, like.mesh, like.kernel, rematerialize)

    def forward(
        self, embeddings: Hidden, slots: Slots, wanted: Columns | None = None, *_: Any, **__: Any
    ) -> tuple[Hidden, Cache]:
        config, mesh, dtype = self.config, self.mesh, self.weights["shared"]["embedding"].dtype

        def by_rows(hidden: Hidden) -> Hidden:
            return sharding.constrained(mesh, ("batch",), hidden)

        def around_layer(step: LayerStep) -> LayerStep:
            def gathering(hidden: Hidden, own: Layer, index: Index, wanted: Columns | None) -> Any:
                joined = adaptation.merged(own, ["whole"]).items()
                cast = {name: of.astype(dtype_of(name, dtype)) for name, of in joined}
                layer = arrange_layer(config, mesh, False, cast)
                return step(by_rows(hidden), layer, index, wanted)

            return jax.checkpoint(gathering) if self.rematerialize else gathering

        unroll = self.on_cpu and config.layers <= _MOST_UNROLLED
        hidden, cache = super().forward(embeddings, slots, None, None, around_layer, unroll)
        return by_rows(hidden if wanted is None else take(hidden, wanted)), cache


def stacked(network: Network) -> Network:
    """Stack the layers of a loaded network, which is emptied so that no second copy is held."""
    config, mesh = network.config, network.mesh
    shapes = trainable_shapes(config, weight_specs(config), mesh)
    weights: Weights = {group: {} for group in shapes}
    for group, members in shapes.items():
        for name, like in members.items():
            join = jnp.stack if group == "layers" else jnp.asarray
            stored = network.weights[group].pop(name)
            weights[group][name] = jax.jit(join, out_shardings=like.sharding)(stored)
    # What is left are the low-rank factors of an adapter that came with the model.
    weights["layers"] |= {name: jnp.stack(of) for name, of in network.weights["layers"].items()}
    return dataclasses.replace(network, weights=weights)


def cross_entropy(logits: Float[Array, "*n vocab"], tokens: Int[Array, "*n"]) -> Float[Array, "*n"]:
    # This is a masked sum because a gather would need the whole of a split vocabulary.
    right = jnp.where(jnp.arange(logits.shape[-1]) == tokens[..., None], logits, 0).sum(-1)
    return jax.nn.logsumexp(logits, axis=-1) - right
