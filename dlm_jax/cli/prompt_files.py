"""Prompts and chats from files."""

import re
import sys
from typing import Any

from dlm_jax import storage
from dlm_jax.errors import UserError, notify
from dlm_jax.tasks.data import chats
from dlm_jax.tasks.data.chats import Chat
from dlm_jax.tasks.data.rows import JSON_SUFFIXES, json_values, named, starts_as_json, suffix_of

Written = str | Chat
"""A prompt as the user wrote it: text, or a chat."""

_JSON_STRINGS = re.compile(r'(?:[\s\[\],]*+"(?:[^"\\\n]|\\.)*+")++[\s\],\[]*')


def read_prompts(path: str) -> list[Written]:
    """Read a .json list or .jsonl lines. A file of any other name has a prompt on each line."""
    suffix = suffix_of(path)
    if suffix in (".csv", ".tsv", ".parquet", ".xlsx"):
        raise UserError(f"{path} is a table. Save its prompts as .txt, one a line, or as .jsonl.")
    if path == "-":  # Standard input has no suffix to say what it holds.
        text = storage.decode_text(sys.stdin.buffer.read(), path := "stdin")
        strings = _JSON_STRINGS.match(text)
        rest = text[strings.end() :] if strings else text
        suffix = ".json" if starts_as_json(rest) or not rest else ""
    else:
        text = storage.read_text(path)
    if suffix in JSON_SUFFIXES:
        items = list(json_values(text, path))
    else:
        items = [(path, line.strip()) for line in text.split("\n") if line.strip()]
    match items:
        case [(_, list(listed))] if not chats.is_chat(listed):
            items = [(f"{path}, item {number}", item) for number, item in enumerate(listed, 1)]
    if not items:
        raise UserError(f"{path} holds no prompt. Write one a line.")
    return _prompts(items, path)


def read_chat(path: str) -> Chat:
    found = _prompts(list(json_values(storage.read_text(path), path)), path)
    if len(found) != 1 or isinstance(found[0], str):
        raise UserError(f'{path} must hold one chat. Write [{{"role": "user", "content": "..."}}].')
    return found[0]


def _prompts(items: list[tuple[str, Any]], path: str) -> list[Written]:
    prompts, unused = [], set[str]()
    for place, item in items:
        fields = named(item, f"{place}: ") if isinstance(item, dict) else {"prompt": item}
        name = next(filter(fields.get, chats.MESSAGE_COLUMNS), "prompt")
        try:
            prompts.append(_prompt(fields, fields.get(name)))
        except UserError as error:
            raise UserError(f"{place}: {error}") from None
        unused |= fields.keys() - {name, *chats.OTHER_COLUMNS}
    if unused:
        notify(f"These keys of {path} are not sent to the model: {', '.join(sorted(unused))}.")
    return prompts


def _prompt(fields: dict[str, Any], asked: Any) -> Written:
    if isinstance(asked, str):
        is_plain = not any(map(fields.get, chats.OTHER_COLUMNS))
        return asked if is_plain else chats.chat_of(fields, [{"role": "user", "content": asked}])
    if not chats.is_chat(asked):
        raise UserError(
            'no prompt here. Write text, {"prompt": text} or {"messages": [...]}, each message '
            "with a role and content."
        )
    return chats.chat_of(fields, asked)
