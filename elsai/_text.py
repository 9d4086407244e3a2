"""Text that is safe to show."""

import re

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Text that a terminal shows and does not obey."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def brief(text: str, width: int = 100) -> str:
    """One line, at most this wide."""
    words = " ".join(text[: width * 4].split())
    return words if len(words) <= width and len(text) <= width * 4 else f"{words[: width - 1]}…"
