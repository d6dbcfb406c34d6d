"""What a policy network is, apart from its parameters, and what it reads."""

from typing import Annotated, Literal, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int
from pydantic import Field, FiniteFloat, NonNegativeFloat, NonNegativeInt, PositiveInt

from dlm_jax.decoding.needs import Needs
from dlm_jax.decoding.observation import Observation
from dlm_jax.validation import Section


class Inputs(NamedTuple):
    confidence: Float[Array, "batch columns top"]
    hidden: Float[Array | np.ndarray, "batch columns width"] | None
    open: Bool[Array, "batch columns"]
    own: Bool[Array, "batch columns"]
    """True for the response and for any blanks. A policy never sees given text."""
    position: Int[Array, "batch columns"]
    time: Float[Array, " batch"]


class Design(Section):
    """A policy's network and its inputs. The defaults are the RL paper's."""

    network: Literal["transformer", "learn2pd", "pace"] = "transformer"
    width: PositiveInt = 128
    heads: PositiveInt = 2
    top: NonNegativeInt = 1
    """How many of the largest probabilities it reads."""
    log_odds: bool = False
    """Read logit(c) / 4 in place of the confidence c, since the useful range is close to 1."""
    hidden_width: NonNegativeInt = 0
    """The width of the hidden states that it reads. The training's `features` sets this."""
    scope: Literal["response", "block"] = "response"
    """What it attends over."""
    clock: Literal["calls", "revealed"] = "calls"
    """Its time is the calls made, or the positions revealed, over the length."""
    use_time: bool = True
    use_mask: bool = True
    prior: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """If positive, start as a soft threshold at this level. This is our addition."""
    prior_slope: NonNegativeFloat = 2.0
    """The soft threshold adds this times logit(c) - logit(prior) to each logit."""
    surer: bool = False
    """Also read how many errors to expect at the masks that are surer. This is our addition."""
    bias: FiniteFloat = -2.0
    """The output's initial bias, if there is no `prior`. At -2, 12% of the masks are drawn."""

    @property
    def identity(self) -> dict[str, object]:
        """The fields that a fingerprint holds.

        Newer fields are left out at their defaults, so that stored fingerprints still match.
        """
        newer = ("surer", "bias")
        unset = {key for key in newer if getattr(self, key) == Design.model_fields[key].default}
        return {key: value for key, value in vars(self).items() if key not in unset}

    @property
    def needs(self) -> Needs:
        return Needs(
            response=self.scope == "response",
            hidden=self.hidden_width > 0,
            top=self.top if self.top > 1 else 0,
            exact_width=self.network == "learn2pd",
        )

    def read(self, seen: Observation) -> Inputs:
        so_far = seen.call[:, 0] if self.clock == "calls" else seen.revealed[:, 0]
        return Inputs(
            confidence=seen.top if self.top > 1 else seen.confidence[..., None],
            hidden=seen.hidden if self.hidden_width else None,
            open=seen.open,
            own=seen.own,
            position=seen.position,
            time=so_far / seen.size[:, 0],
        )
