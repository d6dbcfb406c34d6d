"""Everything that decides a decode, apart from the model, the prompt and the seed."""

import dataclasses
from typing import Any, Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from dlm_jax.decoding.caches import AppendOnlyCache, CachePolicy, DualCache, PrefixCache
from dlm_jax.decoding.decoder import Decoder
from dlm_jax.decoding.method import Method
from dlm_jax.decoding.predict import TokenSampling
from dlm_jax.decoding.rule import FromRule, Rule, needs_of
from dlm_jax.decoding.termination import EndBlocks
from dlm_jax.errors import UserError, require_choice, require_integer
from dlm_jax.methods.budget import WithinBudget
from dlm_jax.methods.flow.method import Flow, WithFlow
from dlm_jax.methods.ordering import scores
from dlm_jax.methods.ordering.schedules import FixedCount
from dlm_jax.methods.speculation import WithDrafts
from dlm_jax.methods.stopping import StopAtEnd
from dlm_jax.methods.templates.growth import WithGrowth
from dlm_jax.models.config import BlockCausal, ModelConfig
from dlm_jax.models.network import Network
from dlm_jax.policies.policy import Policy
from dlm_jax.validation import Probability, check_fields

ON_CAUSAL_MODELS = "A causal model writes one token a call, left to right, under any method."
_APPROXIMATE_CACHES = {"prefix": PrefixCache, "dual": DualCache}
_IN_ORDER = FixedCount(1, scores.left_to_right)


@dataclasses.dataclass(frozen=True)
class Sampler:
    """A rule, and the settings of the loop around it.

    Attributes:
        rule: Chooses the positions that each network call commits.
        length: Masks appended to the prompt. With 0, only the prompt's own masks are filled.
        block_length: Decode left to right in blocks of this size. By default there is a
            single block or, for a block-causal model, its own.
        cache: "prefix" reuses the keys and values left of the block; "dual" also those right of it.
        refresh_every: With either cache, only every so many blocks run the prompt again.
        exact_cache: Causal and block-causal decodes use their exact cache, whatever `cache` says.
        block_causal: Let a block see only itself and the earlier ones, with blocks counted
            "from_prompt" or "from_response". A block-causal model has its own default.
        drafts: Each call also verifies this many guessed next states. The tokens stay the same.
        temperature: Of the candidate tokens; 0 takes the likeliest.
        top_p: Keep the likeliest tokens that together exceed this mass.
        top_k: Keep this many tokens.
        tempered_scores: Score positions after temperature and filters (Dream), not before (LLaDA).
            With "unfiltered", score between the two (SDAR).
        guidance: The classifier-free guidance scale; above 0 it doubles each call's batch.
        suppress_eos: Never write the end-of-text token.
        defer_end: Commit end-of-text and end-of-turn tokens last.
        stop_at_end: Stop a row once an end token has no mask before it.
        stop_when: Check that at every call ("settled"), only when a block ends ("block_ends"), or
            also at a call that commits such a token ("end_committed").
        stop_tokens: Those tokens are any "end" token, only "eos", or these ids.
        budget: The most network calls for a row. What a block leaves goes to the later ones.
        quota: Under a budget, every call commits at least an even share. Otherwise a block's last
            call commits all that is left.
        flow: Moves the positions that the rule leaves open towards their predictions.
        growth: A template's span grows when a confidence in it is below this; 0 for never.
        growth_size: The masks that it gains.
        growth_cap: How often, unless the span says otherwise.
        growth_until: Only in this many first calls; by default, in the first half. With "end",
            after every call but the last, even one that leaves no mask, as in the paper.
        growth_scope: Judge a span by its "open" positions, or by "all".
        growth_spans: Grow "all" that qualify, or only the "least_sure".
    """

    rule: Rule
    _: dataclasses.KW_ONLY
    length: NonNegativeInt
    block_length: PositiveInt | None = None
    cache: str = "none"
    temperature: NonNegativeFloat = 0.0
    top_p: Probability | None = None
    top_k: PositiveInt | None = None
    tempered_scores: bool | Literal["unfiltered"] = False
    guidance: NonNegativeFloat = 0.0
    suppress_eos: bool = False
    defer_end: bool = False
    stop_at_end: bool = False
    budget: PositiveInt | None = None
    quota: bool = True
    flow: Flow | None = None
    growth: NonNegativeFloat = 0.0
    growth_size: PositiveInt = 8
    growth_cap: NonNegativeInt = 10
    growth_until: PositiveInt | Literal["end"] | None = None
    growth_scope: Literal["open", "all"] = "open"
    growth_spans: Literal["all", "least_sure"] = "all"
    refresh_every: PositiveInt = 1
    exact_cache: bool = True
    block_causal: BlockCausal | None = None
    drafts: NonNegativeInt = 0
    stop_when: Literal["settled", "block_ends", "end_committed"] = "settled"
    stop_tokens: Literal["end", "eos"] | tuple[NonNegativeInt, ...] = "end"

    def __post_init__(self) -> None:
        is_stateful = all(callable(getattr(self.rule, name, None)) for name in ("init", "step"))
        if isinstance(self.rule, type) or not (callable(self.rule) or is_stateful):
            raise UserError(
                "A rule is a function, or an instance with __call__ or with init and step, "
                f"not {self.rule!r}."
            )
        check_fields(self.rule)
        if self.steps is not None:
            require_integer("steps", self.steps, least=1)
        check_fields(self, LOOP_SETTINGS)
        require_choice("cache", self.cache, ("none", *_APPROXIMATE_CACHES))
        if self.refresh_every > 1 and self.cache == "none":
            raise UserError("refresh_every is a setting of the prefix and dual caches. Choose one.")
        if self.drafts and self.flow:
            raise UserError("A flow's soft states cannot be guessed. Set drafts=0.")
        if self.flow is not None:
            if not isinstance(self.flow, Flow):
                raise UserError(f"flow must be a dlm_jax.Flow, not {self.flow!r:.60}.")
            self.flow.check()
        if self.growth and self.flow:
            raise UserError("Spans cannot grow under a flow. Set growth=0, or use a discrete rule.")
        if self.growth and self.budget and self.block_length:
            raise UserError("Growth adds blocks that a budget has no calls for. Drop one of them.")
        if self.budget and self.steps and needs_of(self.rule).revealed:
            raise UserError("Remasking needs its whole schedule. Set its steps, and no budget.")

    @property
    def steps(self) -> int | None:
        """The calls for each block, if the rule fixes them with a field `steps`."""
        return getattr(self.rule, "steps", None)

    def decoder(self, config: ModelConfig) -> Decoder:
        """Wrap the rule in what the settings ask for, as `optax.adamw` chains its parts."""
        own = self.for_model(config)
        method: Method = FromRule(own.rule, config)
        if self.budget is not None:
            method = WithinBudget(method, self.budget, self.quota)
        if own.flow is not None:
            method = WithFlow(method, own.flow, config.vocab_size)
        method = EndBlocks(method, own.steps)
        if self.stop_at_end:
            named = {"end": config.end_ids, "eos": config.end_ids[:1]}
            tokens = (
                named[self.stop_tokens] if isinstance(self.stop_tokens, str) else self.stop_tokens
            )
            method = StopAtEnd(method, config, tuple(tokens), self.stop_when)
        if self.growth:
            limits = self.growth_size, self.growth_scope, self.growth_spans
            method = WithGrowth(method, self.growth, *limits, self.growth_until == "end")
        if own.drafts:
            method = WithDrafts(method, config, own.drafts)
        sampling = TokenSampling(
            self.temperature,
            None if self.top_p == 1 else self.top_p,
            self.top_k,
            self.tempered_scores,
            self.suppress_eos,
            self.defer_end,
            self.guidance or None,
        )
        if not own.block_causal and not config.causal and self.cache != "none":
            return Decoder(method, sampling, _APPROXIMATE_CACHES[self.cache](self.refresh_every))
        return Decoder(
            method, sampling, AppendOnlyCache() if own._appends(config) else CachePolicy()
        )

    def check_fits(self, config: ModelConfig, network: Network | None = None) -> None:
        """Refuse an option that this model cannot honour. Only a policy looks at the weights."""
        for part in (self.rule, self.flow.pace if self.flow else None):
            if isinstance(policy := getattr(part, "policy", None), Policy):
                policy.check_fits(config, network)
        for name in ("suppress_eos", "defer_end", "stop_at_end"):
            if getattr(self, name) and not config.end_ids:
                raise UserError(f"{name} needs an end token, and this model has none. Turn it off.")
        if self.block_causal and (config.shifted or config.position_groups):
            raise UserError("This model cannot decode block-causally. Leave out block_causal.")
        if self.block_causal and not (self.block_length or config.block_length):
            raise UserError("block_causal needs a block_length.")
        if not config.causal:
            return
        for name, is_on in (
            ("guidance", self.guidance > 0),
            ("defer_end", self.defer_end),
            ("budget", self.budget is not None),
        ):
            if is_on:
                raise UserError(f"{name} is not implemented for a causal model. Turn it off.")

    def for_model(self, config: ModelConfig) -> "Sampler":
        """Fill in what the model decides. A causal one can predict only its first mask."""
        own: dict[str, Any] = {}
        if config.block_length:
            own["block_length"] = self.block_length or config.block_length
            own["block_causal"] = self.block_causal or config.block_causal
        if self.flow is not None and self.flow.strength is None:
            own["flow"] = dataclasses.replace(self.flow, strength=config.flow_strength)
        if config.causal:
            own = {"rule": _IN_ORDER, "flow": None, "drafts": 0}
            own |= {"block_length": 1} if self.exact_cache and not self.growth else {}
        is_same = all(getattr(self, name) is value for name, value in own.items())
        return self if is_same else dataclasses.replace(self, **own)

    def _appends(self, config: ModelConfig) -> bool:
        """A method that reads later blocks needs them run, which leaves little to cache."""
        reads_ahead = self.growth or needs_of(self.rule).response
        return bool((self.block_causal or config.causal) and self.exact_cache and not reads_ahead)


LOOP_SETTINGS = tuple(
    field.name for field in dataclasses.fields(Sampler) if field.name not in ("rule", "flow")
)
"""The settings that go with any rule."""
