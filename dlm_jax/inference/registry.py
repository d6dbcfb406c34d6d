"""Builds a sampler from a method's name and flat settings, as configs and flags give them."""

from collections.abc import Callable, Mapping
from typing import Any

from dlm_jax.decoding.rule import Rule
from dlm_jax.errors import UserError, require_choice, require_flag, require_number
from dlm_jax.inference.sampler import LOOP_SETTINGS, Sampler
from dlm_jax.methods.adablock import AdaBlock
from dlm_jax.methods.block_diffusion import QuotaThreshold, SubBlockThreshold, TokenEditing
from dlm_jax.methods.contraction import Contraction
from dlm_jax.methods.daedal import DAEDAL
from dlm_jax.methods.entropy_bound import EntropyBound
from dlm_jax.methods.flow import method as flow
from dlm_jax.methods.flow.method import Flow
from dlm_jax.methods.flow.step_size_policy import LearnedPace
from dlm_jax.methods.klass import KLASS
from dlm_jax.methods.lopa import LoPA
from dlm_jax.methods.ordering import schedules, scores
from dlm_jax.methods.ordering.scores import Score
from dlm_jax.methods.prophet import Prophet
from dlm_jax.methods.remdm import ReMDM
from dlm_jax.methods.rl_policy import RLPolicy
from dlm_jax.methods.threshold import Factor, Threshold
from dlm_jax.policies.policy import Policy
from dlm_jax.policies.store import load_policy

Settings = Mapping[str, Any]
FindPolicy = Callable[[str], Policy]

TEMPLATE_SETTINGS = ("template", "template_file", "arrangement", "least_span")
RUN_SETTINGS: tuple[str, ...] = ("adapter", *TEMPLATE_SETTINGS)
"""Any method takes these. They choose the model and lay out the response, outside the sampler."""
FLOW_SETTINGS = ("strength", "mixture", "commit_at", "edits", "margin", "pace", "gamma")

_SCORES: dict[str, Score] = {
    "random": scores.random_order,
    "left_to_right": scores.left_to_right,
    "confidence": scores.confidence,
    "top_probability": scores.top_probability,
    "top_margin": scores.margin,
    "entropy": scores.negative_entropy,
}
_LOG_SCORES: dict[str, Score] = {
    "confidence": scores.log_confidence,
    "top_probability": scores.log_top_probability,
    "top_margin": scores.log_margin,
}
_POLICY_SETTINGS = ("policy", "transfer", "untrained")
_SCORE_SETTINGS = ("score_scale", "noise", "noise_distribution", "anneal")
_SCHEDULE_SETTINGS = ("steps", "schedule", "tokens_per_step", "remask", *_SCORE_SETTINGS)
# Each of these has a class, one number, and the score that it uses by default.
_ADAPTIVE: dict[str, tuple[Any, str, str]] = {
    "threshold": (Threshold, "threshold", "confidence"),
    "factor": (Factor, "factor", "confidence"),
    "entropy_bound": (EntropyBound, "bound", "entropy"),
}
# The settings of these are the arguments of their classes, as for a user's own rule.
_CLASSES: dict[str, Any] = {
    "klass": KLASS,
    "remdm": ReMDM,
    "prophet": Prophet,
    "lopa": LoPA,
    "daedal": DAEDAL,
    "adablock": AdaBlock,
    "quota_threshold": QuotaThreshold,
    "token_editing": TokenEditing,
    "sub_block_threshold": SubBlockThreshold,
}
_SETTINGS = {
    "vanilla": ("steps",),
    **dict.fromkeys([*_SCORES, "template"], _SCHEDULE_SETTINGS),
    **{name: (key, "score", *_SCORE_SETTINGS) for name, (_, key, _) in _ADAPTIVE.items()},
    "rl_policy": (*_POLICY_SETTINGS, "policy_temperature", "speed"),
    **dict.fromkeys(("contraction", "learn2pd"), (*_POLICY_SETTINGS, "theta", "override")),
    "flow": (*_POLICY_SETTINGS, *FLOW_SETTINGS),
}
_NEVER = 2.0  # No probability reaches this level.


def settings_of(method: str) -> tuple[str, ...]:
    require_choice("method", method, [*_SETTINGS, *_CLASSES])
    own = _SETTINGS[method] if method in _SETTINGS else _CLASSES[method]._fields
    return (*own, *LOOP_SETTINGS, *RUN_SETTINGS)


def make_sampler(method: str, settings: Settings, find: FindPolicy = load_policy) -> Sampler:
    for key in settings:
        require_choice(f"setting of {method}", key, settings_of(method))
    if method == "template" and not {"template", "template_file"} & settings.keys():
        raise UserError("The method template needs the setting template or template_file.")
    loop = {key: value for key, value in settings.items() if key in LOOP_SETTINGS}
    own = {key: of for key, of in settings.items() if key not in (*LOOP_SETTINGS, *RUN_SETTINGS)}
    if method in _CLASSES:
        rule = _CLASSES[method](**own)
    elif method == "flow":
        rule, loop["flow"] = flow_of(own, _policy(method, own, find) if "policy" in own else None)
    elif "policy" in _SETTINGS[method]:
        rule = _learned_rule(method, own, _policy(method, own, find))
    else:
        if "schedule" in own and "steps" not in own and loop.get("length"):
            own["steps"] = min(loop["length"], loop.get("block_length") or loop["length"])
        rule = _heuristic("top_probability" if method == "template" else method, own)
    return Sampler(rule, **loop)


def flow_of(settings: Settings, policy: Policy | None = None) -> tuple[Rule, Flow]:
    """The pace "hint" makes no progress to commit by, so it commits by confidence instead."""
    for key in settings:
        require_choice("setting of flow", key, _SETTINGS["flow"])
    given = {key: settings[key] for key in Flow.__annotations__.keys() & settings.keys()}
    pace, gamma = given.pop("pace", "progress"), settings.get("gamma", 1.0)
    require_choice("pace", pace, ("progress",) if policy else ("progress", "hint", "synchronous"))
    if pace == "hint":
        level = require_number("commit_at", given.get("commit_at", Flow.commit_at))
        given |= {"commit_at": _NEVER, "edits": 0}
        return Threshold(min(1.0, level)), Flow(**given, pace=flow.all_the_way)
    if pace == "synchronous":
        return flow.commit_nothing, Flow(**given, pace=flow.synchronous)
    usual = LearnedPace(policy, gamma) if policy else flow.ByConfidence(gamma)
    return flow.commit_nothing, Flow(**given, pace=usual)


def _heuristic(method: str, settings: Settings) -> Rule:
    if method in _ADAPTIVE:
        kind, key, usual_score = _ADAPTIVE[method]
        score = _score(settings.get("score", usual_score), settings)
        rule: Rule = kind(settings.get(key, kind()[0]), score)
        return rule
    steps, schedule = settings.get("steps"), settings.get("schedule", "even")
    remask = require_flag("remask", settings.get("remask", False))
    if steps is None and (method == "vanilla" or "schedule" in settings or remask):
        raise UserError(f"{method} needs steps here: the number of network calls for a block.")
    if steps is None:
        return schedules.FixedCount(settings.get("tokens_per_step", 1), _score(method, settings))
    if method == "vanilla":
        return schedules.Vanilla(steps)
    if "tokens_per_step" in settings:
        raise UserError(f"{method} takes steps or tokens_per_step, not both. Set one to None.")
    require_choice("schedule", schedule, ("even", "dream"))
    if remask and schedule != "even":
        raise UserError("Remasking has a schedule of its own. Leave out schedule.")
    if remask:
        return schedules.Remasking(steps, _score(method, settings))
    scheduled = schedules.FixedSteps if schedule == "even" else schedules.DreamSchedule
    return scheduled(steps, _score(method, settings))


def _score(name: str, settings: Settings) -> Score:
    scale = settings.get("score_scale", "probability")
    require_choice("score_scale", scale, ("probability", "log"))
    table = _LOG_SCORES if scale == "log" else _SCORES
    require_choice("score on the log scale" if scale == "log" else "score", name, table)
    if not {"noise", "anneal", "noise_distribution"} & settings.keys():
        return table[name]
    noise = settings.get("noise", 0.0), settings.get("anneal", False)
    return scores.Noisy(table[name], *noise, settings.get("noise_distribution", "gumbel"))


def _policy(method: str, settings: Settings, find: FindPolicy) -> Policy:
    if not isinstance(name := settings.get("policy"), str) or not name:
        raise UserError(f"{method} needs a policy: a shipped name, or a folder from `dlm train`.")
    if (policy := find(name)).method != method:
        raise UserError(f"The policy {name} is for the method {policy.method}, not {method}.")
    if require_flag("untrained", settings.get("untrained", False)):
        policy = policy.untrained()
    if "transfer" in settings:
        require_choice("transfer at decoding time", settings["transfer"], ("zero_shot",))
        return policy.zero_shot()
    return policy


def _learned_rule(method: str, settings: Settings, policy: Policy) -> Rule:
    if method == "rl_policy":
        return RLPolicy(policy, settings.get("policy_temperature", 1.0), settings.get("speed", 1.0))
    usual = Contraction(policy) if method == "contraction" else Contraction(policy, 0.96, _NEVER)
    override = settings.get("override", usual.override)
    if isinstance(override, bool):
        override = Contraction(policy).override if override else _NEVER
    return Contraction(policy, settings.get("theta", usual.theta), override)
