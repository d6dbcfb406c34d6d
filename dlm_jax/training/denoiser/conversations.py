"""A row of fine-tuning data as the tokens of a prompt, and of the response to learn."""

from dlm_jax.checkpoints.tokenizer import Tokenizer
from dlm_jax.errors import UserError
from dlm_jax.storage import Json
from dlm_jax.tasks.data import chats
from dlm_jax.tasks.data.chats import Chat
from dlm_jax.tasks.data.rows import as_list, text_of

_PROMPTS = ("prompt", "question", "instruction")
_RESPONSES = ("response", "completion", "answer", "output")
COLUMNS = (*chats.MESSAGE_COLUMNS, *_PROMPTS, *_RESPONSES, "text")


def encode(row: Json, tokenizer: Tokenizer, as_chat: bool) -> Json:
    """Return the `prompt`, the `response`, whether it `is_chat`, and the columns that are `unused`.

    A chat's response ends with its end-of-turn token.
    """
    asked, told, used = _parts(row)
    as_chat = as_chat and tokenizer.has_chat_template and "text" not in used
    is_chat = as_chat or isinstance(asked, list) or isinstance(told, list)
    if is_chat:
        chat = chats.chat_of(row, _as_messages(asked, "user"))
        replies = list(chats.read_messages(_as_messages(told, "assistant")))
        if not chat.messages or replies[-1]["role"] != "assistant":
            raise UserError("a chat must end with the assistant's reply. Correct the row.")
        Chat(chat.messages + replies, chat.options).check_fits(tokenizer)
        prompt = tokenizer.encode_chat(chat.messages, **chat.options)
        response = _reply(chat, replies, tokenizer) + tokenizer.turn_end_ids
    else:
        if extra := next(filter(row.get, chats.OTHER_COLUMNS), None):
            raise UserError(f"{extra} needs a chat template. Put its text into the prompt.")
        prompt = tokenizer.encode(tokenizer.escape(str(asked)))
        (response,) = tokenizer.encode_data([str(told)])
    unused = [name for name, of in row.items() if of and name not in (*used, *chats.OTHER_COLUMNS)]
    if is_chat:  # A message's other keys reach the template, which may not know them.
        keys = {key for of in chat.messages + replies for key, value in of.items() if value}
        unused += [key for key in keys - {"role", "content"} if key not in tokenizer.chat_template]
    return {"prompt": prompt, "response": response, "is_chat": is_chat, "unused": unused}


def _parts(row: Json) -> tuple[str | list[Json], str | list[Json], list[str]]:
    """Return what is asked and what is told, each as text or messages, and the columns read."""
    if name := next(filter(row.get, chats.MESSAGE_COLUMNS), None):
        turns = as_list(row[name])
        return turns[:-1], turns[-1:], [name]
    if row.get("text") and not row.keys() & {*_PROMPTS, *_RESPONSES}:
        return "", text_of(row, "text"), ["text"]
    if "chosen" in row and not row.keys() & set(_RESPONSES):
        raise UserError(
            "these are preference data. To learn the better replies, add "
            "--config.fields.response=chosen, or for whole chats --config.fields.messages=chosen."
        )

    def part(names: tuple[str, ...], may_be_empty: bool) -> tuple[str | list[Json], str]:
        name = next((of for of in names if row.get(of) not in (None, "")), names[0])
        if chats.is_chat(row.get(name)):
            return as_list(row[name]), name
        return text_of(row, name, *names, may_be_empty=may_be_empty), name

    (asked, prompt_name), (told, response_name) = part(_PROMPTS, True), part(_RESPONSES, False)
    if prompt_name == "instruction" and row.get("input"):  # This is Alpaca's layout.
        return f"{asked}\n\n{text_of(row, 'input')}", told, [prompt_name, "input", response_name]
    return asked, told, [prompt_name, response_name]


def _as_messages(part: str | list[Json], role: str) -> list[Json]:
    return part if isinstance(part, list) else [{"role": role, "content": part}]


def _reply(chat: Chat, replies: list[Json], tokenizer: Tokenizer) -> list[int]:
    """Plain content is learned as it is. Only the template knows how to write anything else."""
    if len(replies) == 1 and not any(map(replies[0].get, chats.FOR_THE_TEMPLATE)):
        return tokenizer.encode_data([text_of(replies[0], "content")])[0]
    messages, options = tokenizer.escape_all([chat.messages, chat.options])
    before = tokenizer.render_chat(messages, **options)
    options |= {"add_generation_prompt": False}
    whole = tokenizer.render_chat(messages + tokenizer.escape_all(replies), **options)
    if not whole.startswith(before):
        raise UserError(
            f"the chat template opens a reply with {before[-30:]!r}, and writes this one "
            "otherwise. Write the reply as the message's content, or set chat_template_kwargs."
        )
    tokens = tokenizer.encode(whole.removeprefix(before), add_special_tokens=False)
    ends = [
        at for at, id_ in enumerate(tokens) if id_ in (*tokenizer.turn_end_ids, tokenizer.eos_id)
    ]
    return tokens[: ends[-1]] if ends else tokens
