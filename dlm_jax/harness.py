"""Our models inside lm-evaluation-harness. Importing this registers the model `dlm_jax`.

Requests are tokenised, truncated and cut as lm-eval's own Hugging Face back end does it.
"""

import collections
import dataclasses
import itertools
import json
import logging
from typing import Any

import lm_eval.models  # noqa: F401  Its own models are registered only while the registry is empty.
from lm_eval.api.model import TemplateLM
from lm_eval.api.registry import register_model
from lm_eval.models.utils import normalize_gen_kwargs, postprocess_generated_text
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window

from dlm_jax.checkpoints.adapters import load_adapter
from dlm_jax.checkpoints.model import describe, load
from dlm_jax.errors import UserError, require_flag
from dlm_jax.inference import likelihood
from dlm_jax.inference.defaults import with_defaults
from dlm_jax.inference.generation import generate
from dlm_jax.inference.registry import TEMPLATE_SETTINGS, make_sampler
from dlm_jax.inference.sampler import Sampler

_USUAL_LENGTH = 256
_SAMPLING = ("temperature", "top_p", "top_k")
_LOG = logging.getLogger("lm_eval.dlm_jax")


@register_model("dlm_jax")
class Harness(TemplateLM):  # type: ignore[misc]
    """docs/models.md lists the arguments. Any others are the sampler's settings."""

    def __init__(
        self,
        pretrained: str = "",
        method: str = "",
        draws: int = 128,
        add_bos: bool = False,
        dtype: str | None = None,
        model_parallel: int = 1,
        seed: int = 0,
        adapter: str | None = None,
        quantize: str | None = None,
        batch_size: int | str | None = None,
        max_batch_size: int | None = None,
        device: str | None = None,
        trust_remote_code: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__()
        if not pretrained:
            raise UserError("Name the model, as in --model_args pretrained=GSAI-ML/LLaDA-8B-Base.")
        if unsupported := sorted(settings.keys() & set(TEMPLATE_SETTINGS)):
            raise UserError(f"lm-eval's tasks take no {unsupported[0]}. For that, use `dlm run`.")
        self._described = describe(pretrained).with_adapter(
            load_adapter(adapter) if adapter else None
        )
        self._method, self._settings = method, settings
        self._with_settings({"length": _USUAL_LENGTH})  # A mistake fails before the weights load.
        self._add_bos = require_flag("add_bos", add_bos)
        self._model = load(
            pretrained, dtype, (-1, model_parallel), adapter=adapter, quantize=quantize
        )
        self._seed, self._draws = seed, draws
        # lm-eval passes 1 unless told otherwise, which would leave the devices idle.
        self._batch_size = int(str(batch_size)) if str(batch_size).isdecimal() else None
        self._batch_size = None if self._batch_size == 1 else self._batch_size
        self._calls_by_task: dict[str, list[int]] = collections.defaultdict(list)

    @property
    def tokenizer_name(self) -> str:
        return self._model.name.replace("/", "__")

    @property
    def eot_token_id(self) -> int:
        ends = (self._model.tokenizer.eos_id, *self._model.config.end_ids)
        return next((id_ for id_ in ends if id_ is not None), 0)

    @property
    def prefix_token_id(self) -> int:
        """lm-eval puts this before a text that has no context."""
        bos = self._model.tokenizer.bos_id
        return self.eot_token_id if bos is None else bos

    def get_model_info(self) -> dict[str, Any]:
        """lm-eval stores this with its results, under "config"."""
        calls = {
            task: {"requests": len(each), "total": sum(each), "mean": sum(each) / len(each)}
            for task, each in self._calls_by_task.items()
        }
        assert self._model.origin is not None
        return {"nfe": calls, "revisions": self._model.origin.description.revisions}

    def chat_template(self, chat_template: bool | str = False) -> str | None:
        return self._model.tokenizer.chat_template if chat_template else None

    def apply_chat_template(
        self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True
    ) -> str:
        return self._model.tokenizer.render_chat(
            chat_history,
            add_generation_prompt=add_generation_prompt,
            continue_final_message=not add_generation_prompt,
        )

    def tok_encode(self, string: str, add_special_tokens: bool | None = None) -> list[int]:
        """Encode a text that may be continued, so with a start token but with no closing one."""
        tokenizer, mask_id = self._model.tokenizer, self._model.config.mask_id
        # A request may hold a chat template's control tokens, but it never means a blank.
        if mask_id is not None and (mask := tokenizer.decode([mask_id], keep_special=True)):
            string = string.replace(mask, tokenizer.escape(mask))
        tokens = tokenizer.encode(string, add_special_tokens=False)
        start = tokenizer.opening_ids
        if self._add_bos and tokenizer.bos_id is not None:
            start = [tokenizer.bos_id]
        return tokens if add_special_tokens is False or tokens[:1] == start[:1] else start + tokens

    def loglikelihood_rolling(self, requests: list[Any]) -> list[float]:
        each = [self._windows(request.args[0]) for request in requests]
        found = iter(self._loglikelihood_tokens([(None, *pair) for own in each for pair in own]))
        return [sum(value for value, _ in itertools.islice(found, len(own))) for own in each]

    def generate_until(self, requests: list[Any]) -> list[str]:
        by_settings, tokenizer = collections.defaultdict(list), self._model.tokenizer
        for number, request in enumerate(requests):
            by_settings[json.dumps(request.args[1], sort_keys=True)].append(number)
        texts = {}
        for settings, numbers in by_settings.items():
            asked = normalize_gen_kwargs(json.loads(settings), _USUAL_LENGTH)
            sampler, until = self._sampler(asked), list(filter(None, asked["until"]))
            room = self._model.config.max_length - sampler.length
            contexts = (self.tok_encode(requests[number].args[0]) for number in numbers)
            prompts = [_last(room, context + tokenizer.closing_ids) for context in contexts]
            results = generate(
                self._model, prompts, sampler, self._seed, ids=numbers, batch_size=self._batch_size
            )
            for number, result in zip(numbers, results, strict=True):
                answer = result.tokens[result.prompt_length :][: result.answer_tokens]
                text = tokenizer.decode(tokenizer.through_stop(answer, until))
                texts[number] = postprocess_generated_text(text, until, None)
                self._calls_by_task[str(requests[number].task_name)].append(result.nfe)
        _LOG.info("Network calls so far: %s", self.get_model_info()["nfe"])
        return [texts[number] for number in range(len(requests))]

    def _sampler(self, asked: dict[str, Any]) -> Sampler:
        """Do as the task asks, except where the model's arguments say otherwise."""
        for name in sorted(asked.keys() - {"until", "max_gen_toks", "do_sample", *_SAMPLING}):
            if asked[name] not in (None, 0, 1):  # Settings such as num_beams are off at 0 or 1.
                raise UserError(
                    f"The task sets {name}={asked[name]!r}, which dlm-jax does not implement. "
                    f"To go on without it, add --gen_kwargs {name}=0."
                )
        sampling = {key: asked[key] for key in _SAMPLING if asked["do_sample"] and asked.get(key)}
        return self._with_settings({"length": asked["max_gen_toks"]} | sampling)

    def _with_settings(self, of_task: dict[str, Any]) -> Sampler:
        return make_sampler(*with_defaults(self._described, self._method, of_task | self._settings))

    def _windows(self, text: str) -> list[likelihood.Pair]:
        config = self._model.config
        if not config.causal:
            return likelihood.windows(self._model, self.tok_encode(text, add_special_tokens=False))
        tokens = self.tok_encode(text)
        windows = get_rolling_token_windows(tokens, self.prefix_token_id, config.max_length, 1)
        return list(map(make_disjoint_window, windows))

    def _loglikelihood_tokens(
        self, requests: list[tuple[Any, list[int], list[int]]], disable_tqdm: bool = False
    ) -> list[tuple[float, bool]]:
        model, config = self._model, self._model.config
        if config.causal:  # It only predicts its last token, so it scores one more than it reads.
            config = dataclasses.replace(config, max_length=config.max_length + 1)
            network = dataclasses.replace(model.network, config=config)
            model = dataclasses.replace(model, network=network)
        pairs = [
            (_last(config.max_length - len(text), before), text) for _, before, text in requests
        ]
        guidance, size = self._settings.get("guidance", 0.0), self._batch_size
        found = likelihood.log_likelihood(
            model, pairs, draws=self._draws, guidance=guidance, seed=self._seed, batch_size=size
        )
        return [(one.value, one.is_greedy) for one in found]


def _last(count: int, context: list[int]) -> list[int]:
    """Truncate a context from the left. If none of it would fit, the caller's check refuses it."""
    if not 0 < count < len(context):
        return context
    _LOG.warning("A context of %d tokens is cut to its last %d.", len(context), count)
    return context[-count:]
