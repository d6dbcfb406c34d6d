"""A network's architecture and sizes."""

import dataclasses
import math
from typing import Literal

from dlm_jax.errors import UserError, require_integer
from dlm_jax.sharding import meshes_of

BlockCausal = Literal["from_prompt", "from_response"]
"""Where the blocks of block-causal attention are counted from."""
USUAL_FLOW_STRENGTH = 0.2


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The config is hashable, so that it can be a static argument of `jit`.

    A model's fingerprint hashes each field that differs from its default, by name. So a new field
    needs a default, and renaming a field or changing a default keeps stored runs from resuming.
    """

    architecture: Literal["transformer", "modernbert"] = "transformer"
    width: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    mlp_width: int
    vocab_size: int
    max_length: int
    norm_epsilon: float = 1e-5
    tied_head: bool = False
    qkv_bias: bool = False
    qk_norm: bool = False
    """Each head's queries and keys are normalised before RoPE."""
    joined_projections: bool = False
    """The checkpoint holds the query, key and value matrices as one tensor."""
    causal: bool = False
    block_length: int = 0
    """If positive, a position sees only its own block of this length and the earlier ones."""
    block_causal: BlockCausal = "from_prompt"
    flow_strength: float = USUAL_FLOW_STRENGTH
    """The strength of the flow that the model was aligned for."""
    shifted: bool = False
    """If true, the output at one position predicts the next, as in Dream and causal models."""

    rope_theta: float | None = None
    unrotated: int = 0
    """How many of each head's last features RoPE leaves as they are."""
    rope_slowdown: tuple[float, ...] = ()
    """RoPE scaling divides each of the frequencies by one of these."""
    rope_gain: float = 1.0
    """YaRN also multiplies the queries and the keys by this."""
    learned_positions: bool = False
    position_groups: tuple[tuple[int, ...], ...] = ()
    """Each entry gives every position a group id, such as its Sudoku row. Every head learns an
    attention bias for each combination of groups that a query and a key can share. Inputs must
    then be exactly `max_length` long."""
    token_places: tuple[int, ...] = ()
    """This is for a text that names its cells in any order. It gives the cell that each token id
    names, or -1 for a token that belongs to the same cell as the token before it."""

    local_layers: tuple[bool, ...] = ()
    """This marks ModernBERT's local layers, which see `local_radius` positions each way."""
    local_radius: int = 0
    local_rope_theta: float | None = None

    experts: int = 0
    """If positive, this many experts take the MLP's place after the first `dense_layers`."""
    dense_layers: int = 0
    experts_per_token: int = 0
    expert_width: int = 0
    shared_expert_width: int = 0
    """The width of an MLP beside the experts, through which every token goes."""
    router: Literal["softmax", "sigmoid"] = "softmax"
    """A sigmoid router first picks `groups_per_token` of the `expert_groups`, and scales the
    chosen experts' weights to sum to `routed_scale`."""
    normalizes_router: bool = False
    """A softmax router scales the chosen experts' weights to sum to 1."""
    expert_groups: int = 1
    groups_per_token: int = 1
    routed_scale: float = 1.0

    mask_id: int | None = None
    end_ids: tuple[int, ...] = ()
    """Any of these tokens ends an answer. The first is the end-of-text token, used for padding."""

    @property
    def can_use_blocks(self) -> bool:
        """Whether attention may be block-causal. A shifted model must have been made for that."""
        return bool(self.block_length) or not (self.shifted or self.position_groups)

    def layers_with(self, name: str) -> range:
        """The layers that have a weight of this name."""
        if name.startswith(("router", "expert_", "shared_")):
            return range(self.dense_layers, self.layers)
        is_mlp = name.startswith(("gate", "up", "down"))
        return range(self.dense_layers if self.experts and is_mlp else self.layers)

    def copies_of_keys(self, ways: int) -> int:
        """How many copies of each key/value head let so many devices hold whole heads."""
        return ways // math.gcd(ways, self.kv_heads)

    def check(self) -> None:
        for name in ("width", "layers", "heads", "kv_heads", "head_size", "mlp_width"):
            require_integer(f"The model's {name}", getattr(self, name), least=1)
        if self.heads % self.kv_heads:
            raise UserError(f"{self.heads} heads do not divide among {self.kv_heads} kv_heads.")
        if self.rope_theta is not None and (self.head_size - self.unrotated) % 2:
            raise UserError(f"RoPE needs an even head size, not {self.head_size}.")
        if not 0 <= self.unrotated < self.head_size:
            raise UserError("partial_rotary_factor must be from 0 to 1. Correct config.json.")
        if len(self.rope_slowdown) not in (0, (self.head_size - self.unrotated) // 2):
            raise UserError("rope_slowdown needs one number for each pair of rotated features.")
        if self.experts:
            self._check_experts()
        if self.local_layers and len(self.local_layers) != self.layers:
            raise UserError(f"layer_types must list all {self.layers} layers. Correct config.json.")
        if self.token_places and not self.causal:
            raise UserError("Only a causal model can have token_places. Correct config.json.")
        places = max(self.token_places) + 1 if self.token_places else self.max_length
        if any(len(grouping) != places for grouping in self.position_groups):
            raise UserError(
                f"Each of position_groups needs one entry for each of {places} positions."
            )
        for token in (self.mask_id or 0, *self.end_ids):
            if token >= self.vocab_size:
                raise UserError(
                    f"The mask or end token {token} is outside the {self.vocab_size} rows of the "
                    "embedding. Correct config.json."
                )

    def _check_experts(self) -> None:
        in_group, spare = divmod(self.experts, self.expert_groups)
        fits = self.groups_per_token <= self.expert_groups and in_group > 1 and not spare
        if not fits or not 0 < self.experts_per_token <= in_group * self.groups_per_token:
            raise UserError(
                f"num_experts_per_tok={self.experts_per_token} cannot be drawn from topk_group="
                f"{self.groups_per_token} of n_group={self.expert_groups} equal groups of "
                f"num_experts={self.experts}. Correct config.json."
            )
        if self.dense_layers >= self.layers:
            raise UserError(
                "first_k_dense_replace leaves no layer of experts. Correct config.json."
            )

    def splits(self, ways: int) -> bool:
        """Whether the experts or the MLP, which are most of the weights, divide among devices.

        Any number of heads can be dealt out, and an odd vocabulary is replicated.
        """
        sizes = (self.experts, self.expert_width) if self.experts else (self.mlp_width,)
        return any(size % ways == 0 for size in sizes)

    def check_mesh(self, data: int, model: int) -> None:
        if not self.splits(model):
            part = f"{self.experts} experts" if self.experts else f"MLP of width {self.mlp_width}"
            raise UserError(
                f"The mesh {data, model} cannot split this model's {part} {model} ways. "
                f"These meshes can: {meshes_of(data * model, self.splits)}."
            )

    def check_length(self, length: int, what: str) -> None:
        if self.position_groups and length != self.max_length:
            raise UserError(
                f"{what} has {length} positions, and this model reads exactly {self.max_length}."
            )
        if length > self.max_length:
            raise UserError(
                f"{what} has {length} positions, and this model reads at most {self.max_length}. "
                "Shorten the prompt or the response."
            )
