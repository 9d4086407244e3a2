"""Putting each large value in the page once.

A reply, a call or a result is in several events, and in the conversation too. Here each is swapped for a
reference into one table, and `page.js` swaps them back.
"""

from typing import Any

import attrs

from elsai.core.frozen import to_json

REFERENCE_MARK = "§"
_SMALLEST_SHARED = 200  # characters


class Payloads:
    """The table. An entry refers only to earlier ones, and one that is text is never a reference."""

    def __init__(self) -> None:
        self.entries: list[Any] = []
        self._text_references: dict[str, str] = {}
        self._json_references: dict[str, str] = {}

    def compact(self, value: Any) -> Any:
        """Give a value with references in place of its large parts, or a reference to it as a whole."""
        if isinstance(value, str):
            is_literal = len(value) < _SMALLEST_SHARED and not value.startswith(REFERENCE_MARK)
            return value if is_literal else self._reference_to(value, value, self._text_references)
        if attrs.has(type(value)):
            value = attrs.asdict(value, recurse=False)
        if isinstance(value, dict):
            value = {key: self.compact(item) for key, item in value.items()}
        elif isinstance(value, list | tuple):
            value = [self.compact(item) for item in value]
        else:
            return value
        text = to_json(value)
        return (
            value if len(text) < _SMALLEST_SHARED else self._reference_to(value, text, self._json_references)
        )

    def _reference_to(self, value: Any, key: str, references: dict[str, str]) -> str:
        if key not in references:
            references[key] = f"{REFERENCE_MARK}{len(self.entries)}"
            self.entries.append(value)
        return references[key]
