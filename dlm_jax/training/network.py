"""A network as training runs it: weights rest split over the mesh, and are gathered when used."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dlm_jax import sharding
from dlm_jax.models import adaptation
from dlm_jax.models.arrangement import arrange_layer
from dlm_jax.models.cache import Index, Window
from dlm_jax.models.layers import Hidden, Layer
from dlm_jax.models.metadata import Columns, Metadata, take
from dlm_jax.models.network import LayerStep, Network, State, weight_specs
from dlm_jax.models.weights import Weights, dtype_of, placement, trainable_shapes


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TrainingNetwork(Network):
    rematerialize: bool = dataclasses.field(default=False, metadata={"static": True})
    """Whether to keep only each layer's input, and run the layer again for its gradient."""

    @classmethod
    def of(cls, like: Network, weights: Weights, dtype: str, rematerialize: bool) -> "Network":
        """Use this inside `jit`. The config and the device are those of `like`."""
        specs = weight_specs(like.config)["shared"]
        shared = {}
        for name, weight in weights["shared"].items():
            gathered = placement(like.mesh, specs[name], stacked=False)
            shared[name] = jax.lax.with_sharding_constraint(weight.astype(dtype), gathered)
        return cls(weights | {"shared": shared}, like.config, like.device, rematerialize)

    def forward(
        self,
        embeddings: Hidden,
        metadata: Metadata,
        wanted: Columns | None = None,
        *_: Any,
        **__: Any,
    ) -> State:
        hidden = super().forward(embeddings, metadata)[0]
        return self._by_rows(hidden if wanted is None else take(hidden, wanted)), None

    def layer_step(self, metadata: Metadata, window: Window | None = None) -> LayerStep:
        step = super().layer_step(metadata, window)

        def gathering(state: State, own: Layer, index: Index, wanted: Columns | None) -> State:
            # The barrier keeps a loop over several calls from gathering every layer beforehand.
            hidden, own = jax.lax.optimization_barrier((state[0], own))
            joined = adaptation.merged(own, ["whole"]).items()
            cast = {
                name: self._at_rest(name, of.astype(dtype_of(name, self.dtype)))
                for name, of in joined
            }
            layer = arrange_layer(self.config, self.mesh, False, cast)
            return step((self._by_rows(hidden), None), layer, index, wanted)

        return jax.checkpoint(gathering) if self.rematerialize else gathering

    def _scan(
        self, body: Callable[..., State], state: State, each: Any, unroll: bool = False
    ) -> State:
        return super()._scan(
            body, state, each, self.config.layers <= self.device.most_unrolled_layers
        )

    def _at_rest(self, name: str, weight: Array) -> Array:
        """Gathering a layer while it still has the stack's axis would transpose the whole stack."""
        if (spec := weight_specs(self.config)["layers"].get(name)) is None:
            return weight
        resting = sharding.spread(placement(self.mesh, spec, stacked=False), spec.shape)
        return jnp.asarray(jax.lax.with_sharding_constraint(weight, resting))

    def _by_rows(self, hidden: Hidden) -> Hidden:
        return sharding.constrained(self.mesh, ("batch",), hidden)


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
