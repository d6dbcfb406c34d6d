"""Chats in the layouts that people have: OpenAI's and TRL's messages, and ShareGPT's."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from dlm_jax.checkpoints.tokenizer import Tokenizer
from dlm_jax.errors import UserError
from dlm_jax.storage import Json
from dlm_jax.tasks.data.rows import as_list, named

MESSAGE_COLUMNS = ("messages", "conversations", "conversation")
OTHER_COLUMNS = ("system", "tools", "chat_template_kwargs")
_ROLES = {"human": "user", "gpt": "assistant", "bot": "assistant", "observation": "tool"}
FOR_THE_TEMPLATE = ("tool_calls", "reasoning_content", "thinking")


class Chat(NamedTuple):
    messages: list[Json]
    options: Json
    """Further arguments of the chat template, such as `tools`."""

    def check_fits(self, tokenizer: Tokenizer) -> None:
        """A template ignores what it does not know, and that content would be lost unseen."""
        given = [key for of in self.messages for key in FOR_THE_TEMPLATE if of.get(key)]
        for key in [*given, *self.options.keys() & {"tools"}]:
            if tokenizer.has_chat_template and key not in tokenizer.chat_template:
                raise UserError(
                    f"this model's chat template has no place for {key}. Write that into a "
                    "message's content, or use a model whose template has."
                )


def is_chat(value: Any) -> bool:
    """Whether a field holds messages, and not plain text. A table's cell holds them as JSON."""
    is_listed = isinstance(value, list) or (isinstance(value, str) and value.lstrip()[:1] == "[")
    items = as_list(value) if is_listed else []
    return bool(items) and all(
        isinstance(of, dict) and {"role", "from"} & named(of).keys() for of in items
    )


def chat_of(row: Json, messages: Any) -> Chat:
    """Read the messages, with the row's system message, tools and template arguments."""
    system = [{"role": "system", "content": row["system"]}] if row.get("system") else []
    options = dict(_parsed(row.get("chat_template_kwargs")) or {})
    if tools := _parsed(row.get("tools")):
        options["tools"] = _without_nulls(list(map(_parsed, as_list(tools))))
    return Chat(list(read_messages([*system, *as_list(messages)])), options)


def read_messages(turns: list[Any]) -> Iterator[Json]:
    for turn in turns:
        fields = named(turn) if isinstance(turn, dict) else {}
        role, content = fields.pop("from", None), fields.pop("value", None)
        message = {"role": role, "content": content} | _without_nulls(fields)
        has_content = message["content"] is not None or any(map(message.get, FOR_THE_TEMPLATE))
        if not isinstance(message["role"], str) or not has_content:
            raise UserError(f"a message has a role and content, unlike {turn!r:.40}. Correct it.")
        role = message["role"].strip().lower()
        message |= {"role": _ROLES.get(role, role), "content": _text(message["content"])}
        if message.get("tool_calls"):
            message["tool_calls"] = _parsed(message["tool_calls"])
        yield message


def _text(content: Any) -> str:
    """Content may be a list of parts, each with a type."""
    if not isinstance(content, list | dict):
        return "" if content is None else str(content)
    parts = as_list(content)
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts):
        raise UserError(f"these models read only text, not {content!r:.40}. Correct the message.")
    return "".join(part["text"] for part in parts)


def _parsed(value: Any) -> Any:
    """Data sets store nested values as JSON text, since their types differ between rows."""
    if not isinstance(value, str) or not value.strip():
        return value
    try:
        return json.loads(value)
    except json.JSONDecodeError:
        raise UserError(f"{value!r:.40} is not valid JSON. Correct it.") from None


def _without_nulls(value: Any) -> Any:
    """Parquet gives each object the keys of all the others, with null as their values."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
