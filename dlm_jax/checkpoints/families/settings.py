"""Reading the values of a config.json, and refusing those that we would compute wrongly."""

from typing import Any

from dlm_jax.errors import UserError, require_integer, require_number
from dlm_jax.storage import Json


class Settings:
    def __init__(self, values: Json, file_name: str = "config.json") -> None:
        self.values, self._file_name, self.keys_read = values, file_name, set[str]()

    def get(self, key: str, default: Any = None) -> Any:
        self.keys_read.add(key)
        return self.values.get(key, default)

    def size(self, key: str, default: int | None = None, least: int = 1) -> int:
        value = default if self.get(key) is None else self.get(key)
        return require_integer(f"{key} in {self._file_name}", value, least)

    def number(self, key: str, default: float | None = None) -> float:
        return require_number(f"{key} in {self._file_name}", self.get(key, default))

    def token(self, key: str) -> int:
        return self.size(key, least=0)

    @property
    def end_ids(self) -> tuple[int, ...]:
        """Read eos_token_id, which may be one id or a list."""
        ids = self.get("eos_token_id")
        listed = [] if ids is None else ids if isinstance(ids, list) else [ids]
        return tuple(require_integer(f"eos_token_id in {self._file_name}", of, 0) for of in listed)

    def ignore(self, *keys: str) -> None:
        """Accept keys that sound like a feature and change nothing in the network's outputs."""
        self.keys_read.update(keys)

    def require(self, **wanted: Any) -> None:
        """An absent switch has its wanted value; so has a null one, where that is off."""
        for key, value in wanted.items():
            found = self.get(key, value)
            if found != value and (found or value):
                raise UserError(
                    f"config.json sets {key}={found!r:.80}, which dlm-jax does not implement. "
                    f"Only checkpoints with {key}={value!r:.80} can be used."
                )

    def rope_section(self, name: str, layer_type: str = "full_attention") -> Any:
        rope = self.get(name) or {}
        # It may hold a section for each type of layer.
        return rope.get(layer_type) or rope if isinstance(rope, dict) else rope

    def rope_theta(
        self,
        key: str,
        default: float,
        layer_type: str = "full_attention",
        rotated: float = 1.0,
        kinds: tuple[str, ...] = ("default",),
    ) -> float:
        """Read RoPE's base from wherever a version of `transformers` writes it.

        Any scaling but these `kinds` is refused.
        """
        theta = self.number(key, default)
        self.require(rope_type="default", partial_rotary_factor=rotated)
        for section in ("rope_parameters", "rope_scaling"):  # The later one wins.
            rope = self.rope_section(section, layer_type)
            if (
                not isinstance(rope, dict)
                or any(rope.get(name, "default") not in kinds for name in ("rope_type", "type"))
                or rope.get("partial_rotary_factor", rotated) != rotated
            ):
                raise UserError(
                    f"config.json sets {section}={rope!r:.80}, which dlm-jax does not implement. "
                    f"For this model it has RoPE of these types: {', '.join(kinds)}."
                )
            theta = Settings(rope).number("rope_theta", theta)
        return theta
