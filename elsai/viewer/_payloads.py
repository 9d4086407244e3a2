"""Putting each large value in the page once.

A reply, a call or a result is in several events, and in the conversation too. Here each is swapped for a
reference into one table, and `log/data.js` swaps them back.
"""

from typing import Any

import attrs

from elsai.core.data.frozen import FrozenDict, FrozenList, to_json

REFERENCE_MARK = "§"
_SMALLEST_SHARED = 1000  # characters


class Payloads:
    """The table. An entry refers only to earlier ones, and one that is text is never a reference."""

    def __init__(self) -> None:
        self.entries: list[Any] = []
        self._text_references: dict[str, str] = {}
        self._json_references: dict[str, str] = {}
        self._compacted: dict[int, Any] = {}  # by the id of the logged data
        self._kept_alive: list[object] = []  # so that their ids stay theirs

    def compact(self, value: Any) -> Any:
        """Give a value with references in place of its large parts, or a reference to it as a whole."""
        if isinstance(value, str):
            is_literal = len(value) < _SMALLEST_SHARED and not value.startswith(REFERENCE_MARK)
            return value if is_literal else self._reference_to(value, value, self._text_references)
        if value is None or isinstance(value, (int, float)):
            return value
        if id(value) in self._compacted:
            return self._compacted[id(value)]
        if _is_small_and_unmarked(to_json(value)):
            return value
        if isinstance(value, (FrozenDict, FrozenList)):
            return self._compact_logged(value)
        return self._compact_parts(value)

    def _compact_logged(self, value: FrozenDict | FrozenList) -> Any:
        """Compact logged data, which is all that can recur, and do so once however many events share it."""
        compacted = self._compact_parts(value)
        text = to_json(compacted)
        if len(text) >= _SMALLEST_SHARED:
            compacted = self._reference_to(compacted, text, self._json_references)
        self._compacted[id(value)] = compacted
        self._kept_alive.append(value)
        return compacted

    def _compact_parts(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.compact(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [self.compact(item) for item in value]
        if attrs.has(type(value)):
            return self._compact_parts(attrs.asdict(value, recurse=False))
        return value

    def _reference_to(self, value: Any, key: str, references: dict[str, str]) -> str:
        if key not in references:
            references[key] = f"{REFERENCE_MARK}{len(self.entries)}"
            self.entries.append(value)
        return references[key]


def _is_small_and_unmarked(json_text: str) -> bool:
    """Whether no part of a value needs a reference, so that it is not worth going through."""
    return len(json_text) < _SMALLEST_SHARED and REFERENCE_MARK not in json_text
