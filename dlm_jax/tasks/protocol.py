"""A protocol: everything between a benchmark's row and its score, apart from the method."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal

from pydantic import NonNegativeInt

from dlm_jax.errors import require_choice
from dlm_jax.models.config import ModelConfig
from dlm_jax.storage import Json
from dlm_jax.validation import check_fields

_FIELD = re.compile(r"\{([a-z_][a-z0-9_]*)\}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Protocol:
    """docs/tasks.md describes the fields. In the texts, {name} is a field of the example."""

    name: str = "default"
    header: str = ""
    prompt: str = "{question}"
    shot: str = ""
    shot_prompt: str = ""
    shots: NonNegativeInt = 0
    shots_from: str = "train"
    chat: Literal["auto", "none", "one_turn", "turns"] = "none"
    prefill: str = ""
    add_bos: bool = False
    infill: bool = False
    length: NonNegativeInt = 0
    block_length: NonNegativeInt = 0
    sampling: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    cut_at_end: bool = True
    stop: tuple[str, ...] = ()
    extractor: str = "sound"
    variant: str = ""
    wording: str = ""
    departs: str = ""

    def but(self, **changes: Any) -> "Protocol":
        return dataclasses.replace(self, **changes)

    def for_model(self, model: ModelConfig) -> "Protocol":
        """A block-causal model's blocks are its attention pattern, so it keeps its own."""
        return self.but(block_length=model.block_length) if model.block_length else self

    def departing(self, *notes: str) -> "Protocol":
        return self.but(departs="; ".join(filter(None, [self.departs, *notes])))

    def changed(self, changes: Mapping[str, Any]) -> "Protocol":
        """Check and make the changes that a user asks for. The name then says what was changed."""
        for key in changes:
            require_choice("protocol field", key, CHANGEABLE)
        check_fields(self.but(**changes), changes)
        frozen = {key: tuple(v) if isinstance(v, list) else v for key, v in changes.items()}
        real = {key: value for key, value in frozen.items() if value != getattr(self, key)}
        marks = [key if key in _LONG_FIELDS else f"{key}={real[key]}" for key in sorted(real)]
        return self.but(name="+".join([self.name, *marks]), **real)

    @property
    def settings(self) -> Json:
        """The sampler's settings that this protocol fixes, apart from the length."""
        return {"block_length": self.block_length or None} | dict(self.sampling)

    def cut(self, until_end: str, whole: str) -> str:
        """What is graded, from a response up to its first end token and from all of it."""
        text = until_end if self.cut_at_end else whole
        for stop in filter(None, self.stop):
            text = text.partition(stop)[0]
        return text

    def as_json(self) -> Json:
        return vars(self) | {"stop": list(self.stop), "sampling": dict(self.sampling)}


CHANGEABLE = vars(Protocol()).keys() - {"name", "sampling", "wording", "departs"}
_LONG_FIELDS = ("header", "prompt", "shot", "shot_prompt", "prefill", "stop")


def fill(form: str, fields: Json, escape: Callable[[str], str] = str) -> str:
    """Put each field, after `escape`, in the place of its {name}.

    It takes one pass, so braces in the data stay text. So do braces around an unknown name.
    """

    def value(found: re.Match[str]) -> str:
        return escape(str(fields[found[1]])) if found[1] in fields else found[0]

    return _FIELD.sub(value, form)
