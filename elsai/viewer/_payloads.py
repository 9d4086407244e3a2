"""Putting each large value in the page once.

A reply, a call or a result is in several events, and in the conversation too. Here each is swapped for a
reference into one table, and `page.js` swaps them back.
"""

from typing import Any

import attrs

from elsai.core.frozen import FrozenDict, to_json

REFERENCE_MARK = "§"
_SMALLEST_SHARED = 200  # characters


class Payloads:
    """The table. An entry refers only to earlier ones, and one that is text is never a reference."""

    def __init__(self) -> None:
        self.entries: list[Any] = []
        self._text_references: dict[str, str] = {}
        self._json_references: dict[str, str] = {}
        self._compacted: dict[int, Any] = {}  # by the id of a frozen dict, which events share
        self._kept_alive: list[FrozenDict] = []  # so that their ids stay theirs

    def compact(self, value: Any) -> Any:
        """Give a value with references in place of its large parts, or a reference to it as a whole."""
        if isinstance(value, str):
            is_literal = len(value) < _SMALLEST_SHARED and not value.startswith(REFERENCE_MARK)
            return value if is_literal else self._reference_to(value, value, self._text_references)
        if value is None or isinstance(value, (int, float)):
            return value
        if isinstance(value, FrozenDict):
            if id(value) not in self._compacted:
                self._compacted[id(value)] = self._compact_dict(value)
                self._kept_alive.append(value)
            return self._compacted[id(value)]
        if isinstance(value, dict):
            return self._compact_dict(value)
        if isinstance(value, (list, tuple)):
            return self._share_if_large([self.compact(item) for item in value])
        if attrs.has(type(value)):
            return self._compact_dict(attrs.asdict(value, recurse=False))
        return value

    def _compact_dict(self, value: dict[str, Any]) -> Any:
        return self._share_if_large({key: self.compact(item) for key, item in value.items()})

    def _share_if_large(self, value: Any) -> Any:
        text = to_json(value)
        if len(text) < _SMALLEST_SHARED:
            return value
        return self._reference_to(value, text, self._json_references)

    def _reference_to(self, value: Any, key: str, references: dict[str, str]) -> str:
        if key not in references:
            references[key] = f"{REFERENCE_MARK}{len(self.entries)}"
            self.entries.append(value)
        return references[key]
