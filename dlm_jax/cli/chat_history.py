"""The file in which `dlm chat` keeps a conversation. Nothing that it held is ever lost."""

import itertools
import json
from typing import Any

from dlm_jax import storage
from dlm_jax.errors import UserError, notify
from dlm_jax.storage import Json
from dlm_jax.tasks.data import chats
from dlm_jax.tasks.data.chats import Chat
from dlm_jax.tasks.data.rows import json_values, name_of, named


class History:
    def __init__(self, name: str | None) -> None:
        """Without a name, the conversation is kept in memory only."""
        self._path = storage.as_path(name) if name else None
        text = storage.read_text(self._path) if self._path and self._path.exists() else ""
        values = [value for _, value in json_values(text, name)] or [[]]
        self._content: Any = values[0]
        keys = self._content if isinstance(self._content, dict) else ()
        self._key = next((key for key in keys if name_of(key) in chats.MESSAGE_COLUMNS), None)
        turns = self._content[self._key] if self._key else self._content
        if len(values) > 1 or not (turns == [] or chats.is_chat(turns)):
            raise UserError(
                f'{name} must hold one chat. Write [{{"role": "user", "content": "..."}}].'
            )
        self.turns: list[Json] = list(turns)
        """The messages, spelt as the file spells them."""
        self._is_superseded = False

    def chat(self, *further: Json) -> Chat:
        row = named(self._content) if self._key else {}
        return chats.chat_of(row, [*self.turns, *further])

    def set_system(self, text: str) -> None:
        """The file is left as it is until the next `save`."""
        earlier = [of["content"] for of in self.chat().messages if of["role"] == "system"]
        if earlier != [text]:
            self._is_superseded |= bool(earlier)
            kept = (
                of for of, role in zip(self.turns, self._roles(), strict=True) if role != "system"
            )
            self.turns = [{"role": "system", "content": text}, *kept]
            if self._key:
                self._content = {k: of for k, of in self._content.items() if name_of(k) != "system"}

    def take_back(self, every_turn: bool) -> None:
        asked = [at for at, role in enumerate(self._roles()) if role == "user"]
        if asked:
            self._is_superseded |= every_turn
            del self.turns[asked[0 if every_turn else -1] :]
            self.save()

    def save(self) -> None:
        if self._path is None:
            return
        if self._is_superseded and self._path.exists():
            stem, suffix = self._path.stem, self._path.suffix
            names = (self._path.with_name(f"{stem}.{n}{suffix}") for n in itertools.count(1))
            copy = next(path for path in names if not path.exists())
            storage.write_bytes(copy, self._path.read_bytes(), permissions_of=self._path)
            notify(f"The earlier conversation is kept in {copy}.")
        self._is_superseded = False
        content = self._content | {self._key: self.turns} if self._key else self.turns
        storage.write_text(self._path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")

    def _roles(self) -> list[str]:
        return [message["role"] for message in chats.read_messages(self.turns)]
