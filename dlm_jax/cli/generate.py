"""`dlm generate`."""

import argparse
import dataclasses
import json
import re
import sys
import uuid

from dlm_jax import hosts, storage
from dlm_jax.checkpoints.adapters import load_adapter
from dlm_jax.checkpoints.model import Description, describe, load
from dlm_jax.cli import live_view
from dlm_jax.cli.prompt_files import Written, read_chat, read_prompts
from dlm_jax.errors import UserError, notify, printable, require_choice, require_integer
from dlm_jax.inference.defaults import with_defaults
from dlm_jax.inference.engine import Engine
from dlm_jax.inference.history import history_of
from dlm_jax.inference.registry import make_sampler
from dlm_jax.inference.request import Request
from dlm_jax.inference.results import Generation, unless_diverged
from dlm_jax.inference.sampler import ON_CAUSAL_MODELS, Sampler
from dlm_jax.methods.templates.files import read_templates
from dlm_jax.methods.templates.syntax import Template, one_each
from dlm_jax.runs.store import describe_settings
from dlm_jax.storage import Json
from dlm_jax.tasks.data.chats import Chat

# A space before a blank goes too, because a word's token begins with its space.
_SUBSCRIPT_OR_BLANK = re.compile(
    r"(?P<subscript>(?:[A-Za-z_]\w*|\))(?:\[[^\[\]]*\])++(?![A-Za-z]))| ?\[(?:MASK|mask)\]",
    re.ASCII,
)
_SETTINGS = (
    *("length", "block_length", "steps", "threshold", "factor", "bound", "noise", "cache"),
    *("temperature", "top_p", "top_k", "guidance", "suppress_eos", "defer_end"),
    *("policy", "theta", "speed", "policy_temperature", "transfer", "budget", "growth"),
    *("drafts", "refresh_every"),
)
_USUAL_LENGTH, _USUAL_BLOCK_LENGTH = 128, 32
_MOST_HISTORIES = 100
# The first two vary with the batch, and only Python's functions fill in the rest.
_NOT_PRINTED = ("confidence", "seconds", "trace", "done", "masked", "notes", "noted_calls")


def generate(arguments: argparse.Namespace) -> None:
    written = hosts.together(lambda: _written_prompts(arguments))
    samples = range(require_integer("--num-samples", arguments.num_samples, least=1))
    description = hosts.together(lambda: described_by(arguments))
    tokenizer, config = description.tokenizer, description.config
    prompts = [_tokenize(prompt, description, arguments) for prompt in written]
    templates = hosts.together(lambda: _templates(arguments, len(prompts)))
    samplers: dict[str, Sampler] = {}
    requests, own_samplers = [], []
    for id_, (prompt, template) in enumerate(zip(prompts, templates, strict=True)):
        method, settings = settings_from(arguments, description, prompt, template is not None)
        if (label := f"{method}: {describe_settings(settings)}") not in samplers:
            samplers[label] = make_sampler(method, settings)
            samplers[label].check_fits(config)
        request = Request(id_, prompt).with_template(template, tokenizer, samplers[label].length)
        request.check(config, samplers[label])
        requests += [request._replace(sample=sample) for sample in samples]
        own_samplers += [samplers[label]] * len(samples)
    devices = [vars(arguments)[of] for of in ("dtype", "quantize", "mesh", "batch_size", "adapter")]
    hosts.require_same("prompts or settings", [requests, list(samplers), arguments.seed, devices])

    changes = {"adapter": arguments.adapter, "quantize": arguments.quantize}
    model = load(arguments.model, arguments.dtype, arguments.mesh, **changes)
    if _wraps_text(description, arguments):
        notify("Applying the model's chat template (--no-chat-template turns this off).")
    elif tokenizer.has_chat_template and not description.usage.chat:
        notify("This model was not trained on chats, so text is sent as it is.")
    if config.causal and method != "left_to_right":
        notify(ON_CAUSAL_MODELS)
    for label in samplers:
        notify(f"Decoding with {label}")
    as_json = arguments.json or not (arguments.text or sys.stdout.isatty())
    is_live = sys.stdout.isatty() and not (as_json or arguments.text) and len(requests) == 1
    is_live &= not hosts.are_several()  # The live view changes how often the hosts synchronise.

    waiting: dict[int, Generation] = {}
    printed, histories = 0, []
    engine = Engine(model, arguments.batch_size, expects_more=False)
    for request, sampler in zip(requests, own_samplers, strict=True):
        engine.add(request, sampler, arguments.seed)
    for finished in [live_view.watch(engine, tokenizer)] if is_live else engine.drain():
        waiting |= {ticket: unless_diverged(result) for ticket, result in finished}
        while printed in waiting:  # Results are printed in input order, each as soon as it can be.
            result = waiting.pop(printed)
            if (arguments.replay or arguments.order) and printed < _MOST_HISTORIES:
                title = f"prompt {result.id}, sample {result.sample}"
                histories.append(history_of(result, tokenizer) | {"label": title})
            if arguments.span:
                result = dataclasses.replace(result, text=result.spans[arguments.span])
            asked = written[printed // len(samples)]
            record: Json = {"prompt": asked if isinstance(asked, str) else asked.messages}
            record |= {name: of for name, of in vars(result).items() if name not in _NOT_PRINTED}
            print(json.dumps(record) if as_json else _as_text(result, len(requests)), flush=True)
            printed += 1
    if histories:
        hosts.from_leader(lambda: _draw(histories, arguments))


def _draw(decodes: list[Json], arguments: argparse.Namespace) -> None:
    from dlm_jax.reports.histories import plot_order, write_replay  # Matplotlib is slow to import.

    for name, write in ((arguments.replay, write_replay), (arguments.order, plot_order)):
        if name:
            write(decodes, path := storage.as_path(name))
            notify(f"Saved {path}")


def _templates(arguments: argparse.Namespace, count: int) -> list[Template | None]:
    each = one_each(arguments.template, count)
    if arguments.template_file is not None:
        found = read_templates(arguments.template_file)
        each = list(found) if isinstance(found, list) else [found] * count
    if len(each) != count:
        raise UserError(f"There are {count} prompts and {len(each)} templates. Give one each.")
    for template in each if arguments.span else []:
        if template is None:
            raise UserError("--span names a span of a template. Give --template too.")
        require_choice("span", arguments.span, [span.name for span in template.spans])
    return each


def _written_prompts(arguments: argparse.Namespace) -> list[Written]:
    if arguments.file is not None:
        return read_prompts(arguments.file)
    if arguments.chat is not None:
        return [read_chat(arguments.chat)]
    if not any([arguments.prompt, arguments.length, arguments.template, arguments.template_file]):
        raise UserError("The prompt is empty. To generate from nothing, give --length too.")
    return [arguments.prompt]


def described_by(arguments: argparse.Namespace) -> Description:
    adapter = load_adapter(arguments.adapter) if arguments.adapter else None
    return describe(arguments.model).with_adapter(adapter)


def _tokenize(prompt: Written, model: Description, arguments: argparse.Namespace) -> list[int]:
    tokenizer, mask_id = model.tokenizer, model.config.mask_id
    is_raw = isinstance(prompt, str) and not _wraps_text(model, arguments)
    if not is_raw and arguments.no_chat_template:
        raise UserError("A chat needs the chat template. Leave out --no-chat-template.")
    mask = "" if mask_id is None else tokenizer.decode([mask_id], keep_special=True)
    blank = f"<{uuid.uuid4().hex}>"  # It stands for a blank until the rest has been escaped.

    def marked(found: re.Match[str]) -> str:
        """In arr[mask] the brackets are code. In raw text, [MASK] is a blank even there."""
        if mask_id is None or arguments.no_blanks:
            return found[0]
        if found["subscript"]:
            return found[0].replace("[MASK]", blank) if is_raw else found[0]
        return blank

    if isinstance(prompt, str) and is_raw:
        text = _SUBSCRIPT_OR_BLANK.sub(marked, prompt)
        text = text.replace(mask, tokenizer.escape(mask)) if arguments.no_blanks else text
    else:
        chat = (
            Chat([{"role": "user", "content": prompt}], {}) if isinstance(prompt, str) else prompt
        )
        chat.check_fits(tokenizer)
        turns = [of | {"content": _SUBSCRIPT_OR_BLANK.sub(marked, of["content"])} for of in chat[0]]
        text = tokenizer.render_chat(
            tokenizer.escape_all(turns), **tokenizer.escape_all(chat.options)
        )
    tokens = tokenizer.encode(text.replace(blank, mask), add_special_tokens=is_raw)
    if tokens.count(mask_id or 0) < text.count(blank):
        raise UserError(
            f"The tokenizer has no added token for the mask, {mask_id}, so a blank cannot be "
            "typed. Correct mask_token_id in config.json, or give token ids in Python."
        )
    return tokens


def _wraps_text(model: Description, arguments: argparse.Namespace) -> bool:
    return model.uses_chat_template and not arguments.no_chat_template


def settings_from(
    arguments: argparse.Namespace, model: Description, prompt: list[int], templated: bool
) -> tuple[str, Json]:
    """Return the method and the settings for one prompt. No other prompt has a say in them."""
    config, method = model.config, arguments.method
    given = {key: value for key in _SETTINGS if (value := getattr(arguments, key)) is not None}
    if method == "template" and templated:
        method = "left_to_right" if config.causal else "top_probability"
    if (config.position_groups or config.mask_id in prompt) and not templated:
        given.setdefault("length", 0)
    method, settings = with_defaults(model, method, given)

    room = config.max_length - len(prompt)
    defaults: Json = {"length": room if 0 < room < _USUAL_LENGTH else _USUAL_LENGTH}
    if (defaults | settings)["length"]:
        is_one_block = {"steps", "budget", "policy"} & given.keys() or (
            templated and not config.causal
        )
        if not is_one_block:
            defaults["block_length"] = 1 if config.causal else _USUAL_BLOCK_LENGTH
        if config.end_ids and not arguments.no_early_stop:
            defaults["stop_at_end"] = True
    return method, defaults | settings


def _as_text(result: Generation, count: int) -> str:
    text = printable(result.text) if sys.stdout.isatty() else result.text
    return text if count == 1 else f"[{result.id}.{result.sample}] {text}"
