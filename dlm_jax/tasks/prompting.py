"""From examples to prompts under a protocol, and from a decode back to text."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dlm_jax.checkpoints.model import Description
from dlm_jax.checkpoints.tokenizer import Tokenizer
from dlm_jax.errors import UserError, notify, require_choice
from dlm_jax.inference.results import Generation
from dlm_jax.storage import Json
from dlm_jax.tasks import wording
from dlm_jax.tasks.data.published import NotAtHand
from dlm_jax.tasks.data.source import Source
from dlm_jax.tasks.protocol import Protocol, fill
from dlm_jax.tasks.task import Example, Prompts, Task

STAND_IN = "stand_in"
REWORDED = "the instruction is in our words"
_notify_once = functools.cache(notify)  # The trainings of one run read the same files.


class Suite(NamedTuple):
    """Examples, ready to decode."""

    examples: list[Example]
    prompts: Prompts
    protocol: Protocol
    """The protocol as it was carried out."""
    shortfalls: tuple[str, ...] = ()
    """What could not be done as published: rows that were skipped, or an instruction not found."""


def load_examples(task: Task, source: Source, protocol: Protocol, limit: int) -> list[Example]:
    count = limit or (task.default_size if source.is_published or task.is_endless else 0)
    examples = list(itertools.islice(task.examples(source, protocol), count or None))
    if not examples:
        raise UserError(f"{source.data} has no {source.split} examples, apart from any shots.")
    return examples


def prepare(
    task: Task, protocol: Protocol, source: Source, limit: int, model: Description
) -> Suite:
    require_choice("extractor", protocol.extractor, task.graders)
    skipped: list[str] = []
    examples = load_examples(task, source._replace(skipped=skipped), protocol, limit)
    shortfalls = [task.data_note(source)]
    if skipped := list(dict.fromkeys(skipped)):
        count = f"{len(skipped)} bad row{'s' * (len(skipped) > 1)}"
        shortfalls.append(f"{count} of the published data skipped")
        _notify_once(f"Skipped {count} of the published data. The first: {skipped[0]}")
    protocol, is_reworded = _worded(protocol, source)
    notes = tuple(filter(None, [REWORDED * is_reworded, *shortfalls]))
    protocol = protocol.departing(*notes)
    if task.own_prompts:
        return Suite(examples, task.own_prompts(examples, model), protocol, notes)
    if protocol.chat == "auto":
        protocol = protocol.but(chat="turns" if model.uses_chat_template else "none")
    elif protocol.chat != "none" and not model.tokenizer.has_chat_template:
        raise UserError(
            f"The protocol {protocol.name} needs a chat template, and this model has none. "
            "Choose another, or add --config.protocol_changes.chat=none."
        )
    protocol, shots = _shots(task, protocol, source)
    pairs = zip(examples, shots, strict=False)
    tokens = [_encode(protocol, example.row, own, model) for example, own in pairs]
    prompts = Prompts(tokens, 0 if protocol.infill else protocol.length)
    return Suite(examples, prompts, protocol, notes)


def without_test_prompts(suite: Suite, tested: Sequence[list[int]], split: str) -> Suite:
    """Leave out the examples that a test set has too. If those are most, the split is no split."""
    known = set(map(tuple, tested))
    kept = [at for at, prompt in enumerate(suite.prompts.tokens) if tuple(prompt) not in known]
    shared = len(suite.examples) - len(kept)
    if not shared or len(known) == 1 < len(tested):  # Samples from nothing all have one prompt.
        return suite
    if shared > len(kept):
        raise UserError(
            f"{shared} of the {len(suite.examples)} {split} examples are test examples too. Give "
            "each split its own: a function for examples must look at its argument."
        )
    _notify_once(note := f"{shared} {split} examples were left out, because the test set has them.")
    prompts = suite.prompts._replace(tokens=[suite.prompts.tokens[at] for at in kept])
    return Suite(
        [suite.examples[at] for at in kept], prompts, suite.protocol, (*suite.shortfalls, note)
    )


def texts_of(result: Generation, protocol: Protocol, tokenizer: Tokenizer) -> tuple[str, str]:
    """What the model wrote, up to its first end token and in all."""
    if protocol.infill:
        pairs = zip(result.tokens, result.commit_step, strict=True)
        return (tokenizer.decode([token for token, step in pairs if step >= 0]),) * 2
    response = result.tokens[result.prompt_length :]
    kept = tokenizer.through_stop(response, protocol.stop)
    if result.finish_reason == "length" and len(kept) == len(response):
        return result.text, result.text
    # Both texts are starts of the same response, so the shorter is the one that ends first.
    return min(result.text, tokenizer.decode(kept), key=len), tokenizer.decode(kept)


def _worded(protocol: Protocol, source: Source) -> tuple[Protocol, bool]:
    """Return the protocol with its published instruction, and whether ours has to stand in."""
    if not protocol.wording or source.wording == "ours":
        return protocol, bool(protocol.wording)
    try:
        return wording.as_published(protocol, source), False
    except NotAtHand as error:
        _notify_once(f"Our wording stands in for the published instruction. {error}")
        return protocol, True


def _shots(
    task: Task, protocol: Protocol, source: Source
) -> tuple[Protocol, Iterator[Sequence[Json]]]:
    if not protocol.shots:
        return protocol, itertools.repeat(())
    if not task.shots or not protocol.shot:
        raise UserError(f"The protocol {protocol.name} of this task cannot take shots.")
    require_choice("source of shots", protocol.shots_from, task.shots)
    try:
        shots = task.shots[protocol.shots_from](source, protocol)
        first = next(shots)
    except NotAtHand:
        # The default data mean the paper's very table. With a user's own, going on is of more use.
        if not source.data or STAND_IN not in task.shots:
            raise
        return _shots(task, protocol.changed({"shots_from": STAND_IN}), source)
    if len(first) < protocol.shots:
        raise UserError(f"There are {len(first)} shots in {protocol.shots_from}. Ask for no more.")
    return protocol, itertools.chain([first], shots)


def _encode(
    protocol: Protocol, fields: Json, shots: Sequence[Json], model: Description
) -> list[int]:
    tokenizer = model.tokenizer
    # Control tokens are real in the protocol's own text and in the chat template, but not in data.
    filled = functools.partial(fill, escape=tokenizer.escape)
    shot_prompt = protocol.shot_prompt or protocol.prompt
    worked = [(filled(shot_prompt, shot), filled(protocol.shot, shot)) for shot in shots]
    header, question = filled(protocol.header, fields), filled(protocol.prompt, fields)
    if protocol.chat == "turns":
        turns = [*(text for asked, told in worked for text in (asked, told.lstrip(" "))), question]
    else:
        turns = ["\n\n".join([*map("".join, worked), question])]
    text = turns[0] = header + turns[0]
    if protocol.chat != "none":
        roles = itertools.cycle(("user", "assistant"))
        text = tokenizer.render_chat([{"role": next(roles), "content": turn} for turn in turns])
    text += filled(protocol.prefill, fields)
    is_plain = protocol.chat == "none" and not protocol.infill
    tokens = tokenizer.encode(text, add_special_tokens=is_plain)
    if protocol.infill:
        tokens = tokenizer.opening_ids + tokens
    if protocol.add_bos and tokenizer.bos_id not in (None, *tokens[:1]):
        tokens = [tokenizer.bos_id or 0, *tokens]
    if not protocol.infill:
        return tokens
    if model.config.mask_id is None or "suffix" not in fields:
        raise UserError("Infilling needs a model with a mask token, and examples with a suffix.")
    texts = (tokenizer.escape(fields[name]) for name in ("solution", "suffix"))
    middle, suffix = (tokenizer.encode(text, add_special_tokens=False) for text in texts)
    masks = [model.config.mask_id] * (protocol.length or max(1, len(middle)))
    return [*tokens, *masks, *suffix, *tokenizer.closing_ids]
