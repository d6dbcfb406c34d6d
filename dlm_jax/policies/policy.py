"""A policy: a network's parameters, its design, and the denoiser that it belongs to."""

import dataclasses
import json
from typing import Any

import jax
import numpy as np
import pydantic
from jaxtyping import Array, PyTree

from dlm_jax.checkpoints.identity import Denoiser
from dlm_jax.decoding.needs import Needs
from dlm_jax.errors import UserError
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.network import Network
from dlm_jax.policies.design import Design
from dlm_jax.storage import digest

UNMASKING = ("rl_policy", "contraction", "learn2pd")
METHODS = (*UNMASKING, "flow")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Policy:
    """A small trained network that guides decoding. `load_policy` makes one."""

    parameters: PyTree = dataclasses.field(repr=False)
    design: Design = dataclasses.field(metadata={"static": True})
    method: str = dataclasses.field(metadata={"static": True})
    action: str = dataclasses.field(default="bernoulli", metadata={"static": True})
    denoiser: Denoiser | None = dataclasses.field(default=None, metadata={"static": True})
    """It is None once the policy has been transferred, and then any model fits."""

    @property
    def needs(self) -> Needs:
        return self.design.needs

    def __call__(self, inputs: Any) -> Array:
        from dlm_jax.policies import network  # Flax is slow to import.

        if self.design.network == "learn2pd" and inputs.own.shape[-1] != self.design.width:
            raise UserError(
                f"This Learn2PD policy reads blocks of {self.design.width}, not "
                f"{inputs.own.shape[-1]}. Set block_length to that, or train another."
            )
        return network.apply(self.design, self.parameters, inputs)

    def zero_shot(self) -> "Policy":
        """A copy for any model. It reads no hidden states, whose basis is one model's own."""
        if not self.design.top:
            raise UserError("This policy reads only hidden states, so it cannot be transferred.")
        parameters = {name: of for name, of in self.parameters.items() if name != "hidden"}
        design = self.design.model_copy(update={"hidden_width": 0})
        return dataclasses.replace(self, parameters=parameters, design=design, denoiser=None)

    def untrained(self) -> "Policy":
        """A copy with fresh parameters, which shows what the design does without its training."""
        from dlm_jax.policies import network

        parameters = jax.device_get(network.initialise(self.design, 0))
        return dataclasses.replace(self, parameters=parameters)

    def check_fits(self, config: ModelConfig, network: Network | None = None) -> None:
        """Refuse another model: by its shape alone, or with `network` by its weights too."""
        if self.design.top > config.vocab_size:
            raise UserError(f"policy.top must not exceed the vocabulary, {config.vocab_size}.")
        if (own := self.denoiser) and not own.is_same(config, network):
            raise UserError(
                f"This policy was trained on {own.name} (width {own.width}), not on this model "
                f"(width {config.width}). Use it without hidden states (transfer=zero_shot), train "
                "an adapter for it (start=POLICY with transfer=adapter), or train a new one."
            )

    def fingerprint(self) -> str:
        weights = (np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(self.parameters))
        return digest(json.dumps([self.design.identity, self.action]), *weights)


def policy_for(*methods: str) -> pydantic.PlainValidator:
    """An annotation that accepts only a policy that was trained for one of these methods."""

    def checked(policy: object) -> Policy:
        if isinstance(policy, Policy) and policy.method in methods:
            return policy
        kind = "an unmasking" if methods == UNMASKING else "a step-size"
        raise UserError(f"Give {kind} policy from load_policy(...), not {policy!r:.60}.")

    return pydantic.PlainValidator(checked)
