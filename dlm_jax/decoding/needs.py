"""What a rule asks for, beyond what every rule gets."""

import dataclasses
from typing import TypeVar

import jax

from dlm_jax.errors import UserError

T = TypeVar("T")
_FOR_ONE_RULE = ("mixture", "branches", "room", "longest_block")


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Needs:
    """A rule, a score or a wrapper states these as its attribute `needs`. The rest is not computed.

    For a plain function, use it as a decorator.

    Attributes:
        probabilities: Provide `seen.probabilities`.
        logits: Provide `seen.logits`.
        top: Provide this many of the largest probabilities, as `seen.top`.
        revealed: Let the rule overwrite, or mask again, the positions in `seen.written`.
        response: Let `seen` cover the whole response. Under a cache, the positions outside the
            block show what the last full pass predicted for them.
        hidden: With `response` under a cache, provide `seen.hidden` too.
        mixture: Provide `seen.target`, averaged over this many likeliest tokens (0 for all), and
            `seen.backing`.
        exact_width: Without blocks, make `seen` exactly as wide as the response. Otherwise it may
            end in unused positions, so that one compiled program serves several lengths.
        branches: Each call runs this many other texts beside the row's own.
        room: Reserve room to insert this many positions.
        longest_block: Let the rule choose blocks of up to this length, and make `seen` that wide.
        lasting_state: Keep the rule's state from a row's first call to its last.
    """

    probabilities: bool = False
    logits: bool = False
    top: int = 0
    revealed: bool = False
    response: bool = False
    hidden: bool = False
    mixture: int | None = None
    exact_width: bool = False
    branches: int = 0
    room: int = 0
    longest_block: int = 0
    lasting_state: bool = False

    def __call__(self, function: T) -> T:
        function.needs = self  # type: ignore[attr-defined]
        return function


def needs_of(rule: object) -> Needs:
    """A rule's needs, with those of the rule that it wraps and of its scores."""
    own = getattr(rule, "needs", None)
    # A rule that states nothing may rely on the width of its arrays.
    needs, usual = own if isinstance(own, Needs) else Needs(exact_width=True), Needs()
    parts = [of for of in rule if callable(of) and of is not own] if isinstance(rule, tuple) else []
    for part in [*parts, *getattr(rule, "inner_rules", ())]:
        for name, value in vars(needs_of(part)).items():
            if value == getattr(usual, name) or name == "lasting_state":
                continue
            if (first := getattr(needs, name)) != getattr(usual, name) and name in _FOR_ONE_RULE:
                both = f"{type(rule).__name__} cannot be combined with {type(part).__name__}"
                raise UserError(f"{both}, because both use Needs({name}=...). Drop one of them.")
            needs = dataclasses.replace(needs, **{name: max(first or value, value)})
    return needs
