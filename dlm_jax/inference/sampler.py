"""Everything that decides a decode, apart from the model, the prompt and the seed."""

import dataclasses
from typing import Any, Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from dlm_jax.decoding.caches import AppendOnlyCache, CachePolicy, DualCache, PrefixCache
from dlm_jax.decoding.decoder import Decoder
from dlm_jax.decoding.needs import needs_of
from dlm_jax.decoding.predict import TokenSampling
from dlm_jax.decoding.rule import Rule, Wrapper
from dlm_jax.errors import UserError, require_choice, require_integer
from dlm_jax.inference.shapes import bucket
from dlm_jax.methods.block_diffusion import SubBlockThreshold
from dlm_jax.methods.budget import WithinBudget
from dlm_jax.methods.call_trace import WithTrace
from dlm_jax.methods.flow.method import Flow, WithFlow
from dlm_jax.methods.ordering import scores
from dlm_jax.methods.ordering.schedules import FixedCount
from dlm_jax.methods.speculation import WithDrafts
from dlm_jax.methods.stopping import StopAtEnd
from dlm_jax.methods.sub_block_cache import SubBlockCache
from dlm_jax.methods.templates.growth import WithGrowth
from dlm_jax.methods.templates.tokenized import TokenizedTemplate
from dlm_jax.models.config import BlockCausal, ModelConfig
from dlm_jax.models.network import Network
from dlm_jax.models.vocabulary import Vocabulary
from dlm_jax.policies.policy import Policy
from dlm_jax.validation import Probability, check_fields, check_part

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
        block_cache: Under `SubBlockThreshold`, most calls run only their sub-block, and reuse the
            keys of the rest of the block (Fast-dLLM v2). This changes results.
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
    block_cache: bool = False

    def __post_init__(self) -> None:
        _check_rule(self.rule)
        if self.steps is not None:
            require_integer("steps", self.steps, least=1)
        check_fields(self, LOOP_SETTINGS)
        require_choice("cache", self.cache, ("none", *_APPROXIMATE_CACHES))
        if self.refresh_every > 1 and self.cache == "none":
            raise UserError("refresh_every is a setting of the prefix and dual caches. Choose one.")
        if self.flow is not None:
            if not isinstance(self.flow, Flow):
                raise UserError(f"flow must be a dlm_jax.Flow, not {self.flow!r:.60}.")
            check_fields(self.flow)
            check_part(self.flow.pace)
        self._check_combination()

    def _check_combination(self) -> None:
        needs, name = needs_of(self.rule), type(self.rule).__name__
        grower = "growth" if self.growth else name if needs.room else None
        for is_refused, reason in (
            (self.drafts and self.flow, "A flow's soft states cannot be guessed. Set drafts=0."),
            (self.drafts and needs.branches, f"{name} runs branches of its own. Set drafts=0."),
            (
                self.block_cache and not isinstance(self.rule, SubBlockThreshold),
                "block_cache goes with the method sub_block_threshold. Turn it off.",
            ),
            (
                self.block_cache
                and (self.budget or self.drafts or self.flow or not self.exact_cache),
                "block_cache needs the exact cache, and no budget, drafts or flow. Turn it off.",
            ),
            (self.growth and needs.room, f"{name} inserts masks of its own. Set growth=0."),
            (grower and self.flow, f"A text cannot grow under a flow. Drop {grower} or flow."),
            (
                self.budget and (needs.longest_block or (grower and self.block_length)),
                f"{grower or name} adds blocks that a budget has no calls for. Drop one of them.",
            ),
            (
                self.budget and self.steps and needs.revealed,
                "Remasking needs its whole schedule. Set its steps, and no budget.",
            ),
            (
                self.block_causal and (needs.room or needs.longest_block),
                f"{name} moves the blocks, which block-causal attention fixes. Use another model.",
            ),
        ):
            if is_refused:
                raise UserError(reason)

    @property
    def steps(self) -> int | None:
        """The calls for each block, if the rule fixes them with a field `steps`."""
        rule = self.rule
        while isinstance(rule, Wrapper) and not hasattr(rule, "steps"):
            rule = rule.rule
        return getattr(rule, "steps", None)

    def decoder(
        self,
        config: ModelConfig,
        template: TokenizedTemplate | None = None,
        newline_ids: tuple[int, ...] = (),
        trace: bool = False,
    ) -> Decoder:
        """Wrap the rule in what the settings ask for, as `optax.adamw` chains its parts."""
        own = self.for_model(config)
        rule = own.rule
        if self.budget is not None:
            rule = WithinBudget(rule, self.budget, self.quota)
        if own.flow is not None:
            rule = WithFlow(rule, own.flow)
        if self.stop_at_end:
            named = {"end": config.end_ids, "eos": config.end_ids[:1]}
            given = self.stop_tokens
            tokens = named[given] if isinstance(given, str) else tuple(given)
            rule = StopAtEnd(rule, tokens, self.stop_when)
        if self.growth and template is not None:
            rule = own._with_growth(rule, template)
        if own.drafts:
            rule = WithDrafts(rule, own.drafts)
        if trace:
            rule = WithTrace(rule)
        sampling = TokenSampling(
            self.temperature,
            None if self.top_p == 1 else self.top_p,
            self.top_k,
            self.tempered_scores,
            self.suppress_eos,
            self.defer_end,
            self.guidance or None,
        )
        needs, cache = needs_of(rule), CachePolicy()
        if own.block_causal or config.causal:
            # A rule that reads later blocks needs them run, which leaves little to cache.
            cache = AppendOnlyCache() if self.exact_cache and not needs.response else cache
            if self.block_cache and isinstance(own.rule, SubBlockThreshold):
                cache = SubBlockCache(min(own.rule.small_block_size, own.block_length or 1))
        elif self.cache != "none":
            cache = _APPROXIMATE_CACHES[self.cache](self.refresh_every)
        return Decoder(rule, needs, Vocabulary.of(config, newline_ids), sampling, cache)

    def _with_growth(self, rule: Rule, template: TokenizedTemplate) -> Rule:
        # By default spans grow for half of the calls. Without steps, each mask counts as a call.
        calls = sum(template.sizes)
        if self.steps is not None:
            calls = self.steps * -(-template.length // (self.block_length or template.length))
        until = self.growth_until or min(calls, self.budget or calls) // 2
        until = 2**30 if until == "end" else until
        spans = template.as_spans(self.growth_cap)
        return WithGrowth(
            rule,
            spans,
            room=bucket(self.growth_size * int(spans.cap.sum()), 8),
            level=self.growth,
            size=self.growth_size,
            until=until if self.budget is None else min(until, self.budget - 1),
            scope=self.growth_scope,
            which=self.growth_spans,
            to_the_end=self.growth_until == "end",
        )

    def check_fits(self, config: ModelConfig, network: Network | None = None) -> None:
        """Refuse an option that this model cannot honour. Only a policy looks at the weights."""
        for part in (self.rule, self.flow.pace if self.flow else None):
            if isinstance(policy := getattr(part, "policy", None), Policy):
                policy.check_fits(config, network)
        for name in ("suppress_eos", "defer_end", "stop_at_end"):
            if getattr(self, name) and not config.end_ids:
                raise UserError(f"{name} needs an end token, and this model has none. Turn it off.")
        if self.block_causal and not config.can_use_blocks:
            raise UserError("This model cannot decode block-causally. Leave out block_causal.")
        if self.block_cache and not (self.block_causal or config.block_length):
            raise UserError("block_cache needs a block-causal model. Use cache=dual instead.")
        if self.block_causal and not (self.block_length or config.block_length):
            raise UserError("block_causal needs a block_length.")
        self.for_model(config)  # The model's own blocks may not go with the rule.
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


def _check_rule(rule: Any) -> None:
    is_stateful = all(callable(getattr(rule, name, None)) for name in ("init", "step"))
    if isinstance(rule, type) or not (callable(rule) or is_stateful):
        raise UserError(
            "A rule is a function, or an instance with __call__ or with init and step, "
            f"not {rule!r}."
        )
    check_fields(rule)
    if isinstance(rule, Wrapper):
        _check_rule(rule.rule)


LOOP_SETTINGS: tuple[str, ...] = tuple(
    field.name for field in dataclasses.fields(Sampler) if field.name not in ("rule", "flow")
)
"""The settings that go with any rule."""
