"""A checkpoint's tokenizer and chat template, through stock classes only."""

import bisect
import contextlib
import copy
import functools
import itertools
import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from dlm_jax import storage
from dlm_jax.checkpoints.control_tokens import CONTENT_TAG, MARK, ControlTokens
from dlm_jax.checkpoints.locate import SIDE_FILES, TOKENIZER_FILES
from dlm_jax.errors import UserError, first_line, logging_disabled

Chat = Sequence[Mapping[str, Any]]
_TURN_ENDS = ("<|eot_id|>", "<|im_end|>", "<|role_end|>")
_MASKS = ("<|mask|>", "<|MASK|>", "|<MASK>|")


class Tokenizer:
    def __init__(
        self, folder: Path, config_ids: Collection[int | None] = (), thinking: bool | None = None
    ) -> None:
        """`config_ids` are the mask and end tokens that the model's config files name."""
        self._chat_options = {} if thinking is None else {"enable_thinking": thinking}
        # transformers warns that torch is absent and that the class is not the checkpoint's own.
        with logging_disabled(logging.WARNING), storage.on_disk(folder, SIDE_FILES) as local:
            import transformers

            # Naming the class keeps transformers from looking for the checkpoint's own code.
            if (folder / "tokenizer.json").is_file():
                kind: Any = transformers.PreTrainedTokenizerFast
            elif (folder / "vocab.json").is_file() and (folder / "merges.txt").is_file():
                kind = transformers.Qwen2Tokenizer
            else:
                raise UserError(
                    f"{folder} has no tokenizer. Add tokenizer.json, or vocab.json and merges.txt."
                )
            try:
                self._backend = kind.from_pretrained(local, trust_remote_code=False)
            except Exception as error:  # The tokenizers library raises bare Exceptions.
                raise UserError(
                    f"The tokenizer files in {folder} are damaged ({first_line(error)}). "
                    "Download them again."
                ) from None
            present = set(TOKENIZER_FILES) & set(storage.names_in(local))
            self.checksums = {name: storage.checksum(local / name) for name in present}
        self.chat_template = str(self._backend.chat_template or "")
        self.has_chat_template = bool(self.chat_template)
        self.bos_id: int | None = self._backend.bos_token_id
        self.eos_id: int | None = self._backend.eos_token_id
        added = self._backend.get_added_vocab()
        # Some checkpoints leave it to their scripts to say which added token is the mask.
        masks = self._backend.mask_token_id, *map(added.get, _MASKS)
        self.mask_id: int | None = next((id_ for id_ in masks if id_ is not None), None)
        self.turn_end_ids: list[int] = [added[token] for token in _TURN_ENDS if token in added]
        masks_and_ends = {*config_ids, self.mask_id, self.eos_id, *self.turn_end_ids}
        self._control_tokens = ControlTokens(self._backend, masks_and_ends, self._plain_chat())
        self._hidden_ids = {
            id_
            for id_, token in self._backend.added_tokens_decoder.items()
            if token.special and not CONTENT_TAG.fullmatch(token.content)
        }

    def _plain_chat(self) -> str:
        """Render chats without content, which leaves the text that opens and closes the turns."""
        texts = []
        for roles in (["user", "assistant", "user"], ["system", "user"]):
            with contextlib.suppress(UserError):  # A template may refuse a system message.
                texts.append(self.render_chat([{"role": of, "content": "."} for of in roles]))
        return "".join(texts)

    def __len__(self) -> int:
        return len(self._backend)

    @functools.cached_property
    def opening_ids(self) -> list[int]:
        """What the tokenizer puts before every text, such as a start token or [CLS]."""
        sample = self._backend(self.decode([0], keep_special=True))  # Any text would do.
        added = itertools.takewhile(lambda sequence: sequence is None, sample.sequence_ids())
        return list(sample["input_ids"][: len(list(added))])

    @functools.cached_property
    def closing_ids(self) -> list[int]:
        """What the tokenizer puts after every text, such as [SEP]."""
        return self.encode("")[len(self.opening_ids) :]

    @functools.cached_property
    def newline_ids(self) -> tuple[int, ...]:
        """The token that is a line break, if there is one."""
        with contextlib.suppress(UserError):
            tokens = self.encode("\n", add_special_tokens=False)
            return tuple(token for token in tokens if self.decode([token]) == "\n")
        return ()

    def save_with_mask(self, folder: Path, token: str) -> None:
        """Write the tokenizer's files to a local folder, with `token` added as its mask."""
        extended = copy.deepcopy(self._backend)
        extended.add_special_tokens({"mask_token": token})
        extended.save_pretrained(folder)

    def token_id(self, token: str) -> int | None:
        id_: int | None = self._backend.backend_tokenizer.token_to_id(token)
        return id_

    def escape(self, data: str) -> str:
        """Mark the control tokens in `data`, such as <|endoftext|>, so that they stay text.

        The result may be joined with other text or put in a chat before it reaches `encode`.
        """
        return self._control_tokens.escape(data)

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        """A control token in `text` becomes its id, unless it has been through `escape`."""
        try:
            if MARK in text:
                return self._control_tokens.encode(text, add_special_tokens)
            encoded = self._backend(text, add_special_tokens=add_special_tokens, verbose=False)
        except Exception as error:  # The tokenizers library raises bare Exceptions.
            raise UserError(
                f"This model's tokenizer cannot encode {text.replace(MARK, '')[:40]!r} "
                f"({first_line(error)}). Use only characters that it knows."
            ) from None
        return list(encoded["input_ids"])

    def encode_data(self, texts: Sequence[str]) -> list[list[int]]:
        """Encode many texts in parallel, with no start token. Control tokens in them stay text."""
        escaped = list(map(self.escape, texts))
        plain = [text for text in escaped if MARK not in text] or [""]
        try:
            found = iter(self._backend(plain, add_special_tokens=False, verbose=False)["input_ids"])
        except Exception:  # `encode` says which text is at fault.
            return [self.encode(text, add_special_tokens=False) for text in escaped]
        return [
            self.encode(of, add_special_tokens=False) if MARK in of else next(found)
            for of in escaped
        ]

    def render_chat(self, messages: Chat, **options: Any) -> str:
        """Apply the chat template, which opens a new reply unless the `options` say otherwise."""
        if not self.has_chat_template:
            raise UserError("This model has no chat template. Give the prompt as plain text.")
        for message in messages:
            has_text = isinstance(message.get("content"), str) or message.get("tool_calls")
            if not has_text or not isinstance(message.get("role"), str):
                raise UserError(f"A chat message needs a text role and content, not {message!r}.")
        options = {"add_generation_prompt": True} | self._chat_options | options
        try:
            text: str = self._backend.apply_chat_template(
                list(map(dict, messages)), tokenize=False, **options
            )
            return text
        except Exception as error:  # A template may raise anything.
            raise UserError(f"The chat template refused this chat: {first_line(error)}") from None

    def escape_all(self, value: Any) -> Any:
        """Escape every text in a chat, or in any other value that JSON can hold."""
        if isinstance(value, Mapping):
            return {self.escape_all(key): self.escape_all(of) for key, of in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self.escape_all, value))
        return self.escape(value) if isinstance(value, str) else value

    def encode_chat(self, messages: Chat, blank: str = "", **options: Any) -> list[int]:
        """Control tokens in the messages stay text, except for `blank`, the mask's spelling."""
        text = self.render_chat(self.escape_all(messages), **self.escape_all(options))
        text = text.replace(MARK + blank, blank) if blank else text
        return self.encode(text, add_special_tokens=False)

    def decode(self, ids: Sequence[int], *, keep_special: bool = False) -> str:
        shown = [id_ for id_ in ids if keep_special or id_ not in self._hidden_ids]
        return str(self._backend.decode(shown, clean_up_tokenization_spaces=False))

    def through_stop(self, ids: Sequence[int], stops: Collection[str]) -> Sequence[int]:
        """Drop the tokens after the first stop string that holds a control token.

        `decode` leaves special tokens out, so such a stop cannot be found in its text.
        """
        hidden = [stop for stop in stops if self.escape(stop) != stop]

        def has_stopped(count: int) -> bool:
            text = self.decode(ids[:count], keep_special=True)
            return any(stop in text for stop in hidden)

        return ids[: bisect.bisect_left(range(len(ids)), True, key=has_stopped)] if hidden else ids


def write_symbol_tokenizer(
    folder: Path, symbols: Sequence[str], mask: str, end: str | None
) -> None:
    """Write a tokenizer whose ids number the symbols, which are characters or whole words."""
    import tokenizers

    vocabulary = {symbol: id_ for id_, symbol in enumerate(symbols)}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary))
    backend.add_tokens([symbol for symbol in symbols if len(symbol) > 1])
    backend.pre_tokenizer = tokenizers.pre_tokenizers.FixedLength(1)
    backend.decoder = tokenizers.decoders.Fuse()
    storage.write_text(folder / "tokenizer.json", backend.to_str(pretty=True))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "mask_token": mask, "eos_token": end}
    storage.write_json(folder / "tokenizer_config.json", settings)
