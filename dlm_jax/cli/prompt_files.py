"""Prompts and chats from files."""

import json
import sys
from pathlib import Path
from typing import Any

from dlm_jax import storage
from dlm_jax.errors import UserError

Written = str | list[dict[str, str]]
"""A prompt as the user wrote it: text, or a chat's messages."""


def read_prompts(path: str) -> list[Written]:
    """A .json list, .jsonl lines or, under any other name, a prompt for each line."""
    text = (
        storage.decode_text(sys.stdin.buffer.read(), "stdin")
        if path == "-"
        else storage.read_text(path)
    )
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines:
        raise UserError(f"{path} holds no prompt. Write one a line.")
    suffix = Path(path.lower().removesuffix(".gz")).suffix
    if suffix in (".csv", ".tsv"):
        raise UserError(f"{path} is a table. Save its prompts as .txt, one a line, or as .jsonl.")
    if suffix == ".json":
        items = _parse(text, path, first_line=1)
        if not isinstance(items, list) or _is_chat(items):
            items = [items]
        return [_prompt(item, f"{path}, item {n}") for n, item in enumerate(items, 1)]
    if suffix in (".jsonl", ".ndjson") or (path == "-" and lines[0][1].startswith('{"')):
        return [_prompt(_parse(line, path, n), f"{path}, line {n}") for n, line in lines]
    return [line.strip() for _, line in lines]


def read_chat(path: str) -> Written:
    chat = _prompt(_parse(storage.read_text(path), path, first_line=1), path)
    if isinstance(chat, str):
        raise UserError(f'{path} holds no chat. Write [{{"role": "user", "content": "..."}}].')
    return chat


def _parse(text: str, path: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise UserError(f"{path}, line {line}: not valid JSON ({error.msg}). Correct it.") from None


def _prompt(item: Any, where: str) -> Written:
    if isinstance(item, dict):
        fields = _lower_keys(item)
        item = fields.get("messages") or fields.get("prompt")
    if isinstance(item, str):
        return item
    if _is_chat(item):
        messages = [_lower_keys(message) for message in item]
        return [message | {"role": message["role"].strip().lower()} for message in messages]
    raise UserError(
        f'{where}: no prompt here. Write text, {{"prompt": text}} or {{"messages": [...]}}, '
        "each message with a role and content."
    )


def _is_chat(item: Any) -> bool:
    def is_message(message: Any) -> bool:
        fields = _lower_keys(message) if isinstance(message, dict) else {}
        return all(isinstance(fields.get(key), str) for key in ("role", "content"))

    return isinstance(item, list) and bool(item) and all(map(is_message, item))


def _lower_keys(fields: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in fields.items()}
