"""Encoding a text in which some control tokens are meant as tokens, and others are only data.

A prompt joins a chat template's <|im_end|> with a question that may spell the same string. So the
data are escaped first, which puts a mark before each control token, and the marks survive until
the whole prompt is encoded.
"""

import copy
import functools
import re
import uuid
from collections.abc import Collection
from typing import Any

MARK = uuid.uuid4().hex  # It is random so that no data can contain it. No result depends on it.

CONTENT_TAG = re.compile(r"</?(?:think|thinking|tool_call)>")
"""A model writes these inside its own turn, so they are its tokens in data too, and are shown."""


class ControlTokens:
    """The added tokens with which data could forge a turn, an end or a mask."""

    def __init__(
        self, tokenizer: Any, masks_and_ends: Collection[int | None], plain_chat: str
    ) -> None:
        """`tokenizer` comes from `transformers`, and `plain_chat` is its template's text."""
        self._backend, self._masks_and_ends = tokenizer.backend_tokenizer, masks_and_ends
        added = tokenizer.added_tokens_decoder
        special = (token.content for token in added.values() if token.special)
        self._special_tags = list(filter(CONTENT_TAG.fullmatch, special))
        self._tokens = {
            id_: token
            for id_, token in added.items()
            if token.content.strip() and not CONTENT_TAG.fullmatch(token.content)
            if token.special or id_ in masks_and_ends or token.content in plain_chat
        }
        names = sorted((token.content for token in self._tokens.values()), key=len, reverse=True)
        # Group 1 is the mark, if there is one, and group 2 is the token. (?!) matches nothing.
        self._pattern = f"({MARK})?({'|'.join(map(re.escape, names)) or '(?!)'})"

    def escape(self, data: str) -> str:
        return re.sub(self._pattern, rf"{MARK}\2", data)

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        """Encode each marked control token as text, and each other one as its id."""
        backend, real_ids = self._inverted_backend

        def invert_mark(found: re.Match[str]) -> str:
            mark, token = found.groups("")
            if not mark:
                return token and MARK + token
            spelling = backend.encode(token, add_special_tokens=False).ids
            if spelling == [backend.token_to_id(token)] and spelling[0] in self._masks_and_ends:
                raise ValueError(f"it can write {token!r} only as a mask or an end token")
            return token

        # A mark stands alone if a chat template has removed its token. It is then dropped.
        inverted = re.sub(f"{self._pattern}|{MARK}", invert_mark, text)
        for tag in self._special_tags:
            inverted = inverted.replace(tag, tag + MARK)
        ids = backend.encode(inverted, add_special_tokens=add_special_tokens).ids
        return [real_ids.get(id_, id_) for id_ in ids]

    @functools.cached_property
    def _inverted_backend(self) -> tuple[Any, dict[int, int]]:
        """Copy the backend, so that it takes a control token for text unless it is marked.

        The copy gives each marked token a new id. The second result maps those to the real ids.
        """
        from tokenizers import AddedToken

        backend, real_ids = copy.deepcopy(self._backend), {}
        backend.encode_special_tokens = True  # This means that special tokens are not matched.
        for id_, token in self._tokens.items():
            marked, spaces = MARK + token.content, {"lstrip": token.lstrip, "rstrip": token.rstrip}
            backend.add_special_tokens([token.content])
            backend.add_tokens([AddedToken(marked, normalized=False, **spaces)])
            real_ids[backend.token_to_id(marked)] = id_
        for tag in self._special_tags:
            backend.add_tokens([AddedToken(tag + MARK, normalized=False)])
            real_ids[backend.token_to_id(tag + MARK)] = backend.token_to_id(tag)
        backend.no_padding()
        backend.no_truncation()
        return backend, real_ids
