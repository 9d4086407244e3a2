"""A log as JSON Lines, optionally with secrets taken out."""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from elsai.core.events import Event
from elsai.core.frozen import to_json

MARK = "[redacted]"

# What holds the log together is left alone, so that any pattern gives a log that still replays.
_STRUCTURE = frozenset(
    {
        *("type", "time", "phase", "role", "status", "toolUseId", "id", "child_interrupt", "idempotency_key"),
        *("outcome", "stop_reason", "kind", "format", "guarded", "per_call", "image"),
    }
)
_USER_DATA = frozenset({"input", "metadata", "changes", "json", "provider"})


def export_lines(events: Iterable[Event], patterns: Iterable[re.Pattern[str]] = ()) -> Iterator[bytes]:
    redactors = [_Redactor(pattern) for pattern in patterns]
    for event in events:
        data = event.to_dict()
        for redactor in redactors:
            data = redactor.structure(data)
        yield msgspec.json.encode(data) + b"\n"


class _Redactor:
    def __init__(self, pattern: re.Pattern[str]) -> None:
        self._pattern = pattern

    def structure(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._field(key, item, value) for key, item in value.items()}
        if isinstance(value, list):
            return [self.structure(item) for item in value]
        return self._text(value) if isinstance(value, str) else value

    def _field(self, key: str, value: Any, owner: dict[str, Any]) -> Any:
        match key, value:
            case "reason", _ if owner.get("type") == "BeforeTrimEvent":
                return value
            case "name", _ if "toolUseId" in owner or "input_schema" in owner:
                return value
            case "output", str() if "stop_reason" in owner:
                return to_json(self._data(msgspec.json.decode(value)))
            case "value", dict() if value.keys() != {"role", "content"} and "toolUseId" not in value:
                return self._data(value)
            case "bytes", str():
                text = b64decode(value).decode(errors="surrogateescape")
                return b64encode(self._text(text).encode(errors="surrogateescape")).decode()
        if key in _STRUCTURE:
            return value
        return self._data(value) if key in _USER_DATA else self.structure(value)

    def _data(self, value: Any) -> Any:
        """In a user's own data, keys and numbers may be secrets too."""
        if isinstance(value, dict):
            return {self._text(key): self._data(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._data(item) for item in value]
        if type(value) in (str, int, float) and (text := self._text(str(value))) != str(value):
            return text
        return value

    def _text(self, text: str) -> str:
        return self._pattern.sub(lambda match: MARK if match[0] else "", text)
