"""An alignment as the trainer's objective, on a mesh: for real weights, or for their shapes."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array

from dlm_jax import sharding
from dlm_jax.models import adaptation, devices
from dlm_jax.models.adaptation import Changes
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.network import Network, weight_specs
from dlm_jax.models.weights import Weights, trainable_shapes
from dlm_jax.training import update
from dlm_jax.training.denoiser.objective import Corpus, Sequences
from dlm_jax.training.flow_alignment.config import AlignmentConfig
from dlm_jax.training.flow_alignment.objective import AlignmentBatch, batch_of, figures, losses
from dlm_jax.training.trainer import Objective
from dlm_jax.training.update import Passes


class Step(NamedTuple):
    config: AlignmentConfig
    model: ModelConfig
    mesh: Mesh

    def objective(self, network: Network, corpus: Corpus) -> Objective:
        config, model = self.config, self.model
        held_out = batch_of(corpus.validation, config, model, np.random.default_rng(0))
        passes = update.into_passes(held_out, config, self.mesh)
        measure = jax.jit(functools.partial(_measure, network, config))

        def batch(step: int, changes: Changes) -> AlignmentBatch:
            rng = np.random.default_rng([self.config.seed, step])
            return batch_of(corpus.draw(step, rng), config, model, rng)

        def measured(changes: Changes, suffix: str = "") -> dict[str, float]:
            found = measure(network.weights, changes, passes)
            return {f"validation_{name}{suffix}": float(value) for name, value in found.items()}

        before = measured(self.no_change(), "_before")

        def report(step: int, changes: Changes) -> dict[str, float]:
            return measured(changes) | before

        own = functools.partial(losses, network, self.config)
        return Objective(own, batch, None, report=report, frozen=(network.weights,))

    def no_change(self) -> Changes:
        placements = update.shardings_of(self._shapes_of_changes())
        changes: Changes = jax.jit(lambda: self._draw_changes(), out_shardings=placements)()
        return changes

    def trace(self, length: int) -> jax.stages.Traced:
        config, model, mesh = self
        shapes = trainable_shapes(model, weight_specs(model), mesh)
        base = jax.tree.map(lambda like: like.update(dtype=config.dtype), shapes)
        network = Network(base, model, devices.choose(mesh, model, config.dtype))
        blank = Sequences(np.zeros((1, length), np.int32), np.ones((1, length), bool))
        row = batch_of(blank, config, model, np.random.default_rng(0))
        own = functools.partial(losses, network, config)
        return update.trace(own, self._shapes_of_changes(), row, config, mesh, base)

    def _draw_changes(self) -> Changes:
        key = jax.random.key(self.config.seed)
        return adaptation.no_change(self.model, self.config.alignment.rank, key)

    def _shapes_of_changes(self) -> Changes:
        """Whole changes are split like the weights. Those of low rank are too small to need it."""
        config, model, mesh = self
        if not config.alignment.rank:
            return {"whole": trainable_shapes(model, weight_specs(model), mesh)["layers"]}
        shapes, everywhere = jax.eval_shape(lambda: self._draw_changes()), sharding.replicated(mesh)
        placed: Changes = jax.tree.map(lambda like: like.update(sharding=everywhere), shapes)
        return placed


def _measure(
    like: Network, config: AlignmentConfig, base: Weights, changes: Changes, held: Passes
) -> dict[str, Array]:
    """A row's first call sees plain masks, and its later calls see soft states."""
    found = jax.lax.map(functools.partial(figures, like, config, base, changes), held.rows)
    counted = found.open_count * held.weights[:, None]

    def mean(values: Array, calls: slice) -> Array:
        return jnp.sum((values * counted)[:, calls]) / (jnp.sum(counted[:, calls]) + 1e-9)

    plain, soft = slice(1), slice(1, None)
    return {
        "plain_loss": mean(found.cross_entropy, plain),
        "soft_loss": mean(found.cross_entropy, soft),
        "soft_accuracy": mean(found.accuracy, soft),
        "soft_confidence": mean(found.confidence, soft),
    }
