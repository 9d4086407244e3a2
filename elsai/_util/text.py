"""Text that is safe to show."""

import re
from collections.abc import Iterable, Mapping

_CONTROLS = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def printable(text: str) -> str:
    """Escape control characters, so that a terminal shows the text and does not obey it."""
    return re.sub(_CONTROLS, lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def is_printable(text: str) -> bool:
    """Whether text is all visible, but for the joiners that Persian words, Indic words and emoji have."""
    return text.replace("\u200c", "").replace("\u200d", "").isprintable()


def brief(text: str, width: int = 100) -> str:
    """Shorten text to one line that is at most this wide."""
    start = text[: width * 4]  # enough to fill the line, however long the text is
    line = " ".join(start.split())
    is_whole = len(start) == len(text) and len(line) <= width
    return line if is_whole else f"{_start_of(line, width - 1)}…"


def _start_of(text: str, length: int) -> str:
    """Cut text between two characters as a reader sees them, so that no letter loses its accent or vowel."""
    around_the_cut = text[max(length - 1, 0) : length + 1]
    if around_the_cut.isascii() or len(text) <= length:
        return text[:length]
    import regex  # slow to load

    ends = (character.end() for character in regex.finditer(r"\X", text))
    return text[: max((end for end in ends if end <= length), default=0)]


def hide_secrets(text: str, secrets: Iterable[str] | Mapping[str, str], *, shortest: int = 4) -> str:
    """Replace each secret in an error's text with stars, or with the placeholder that a mapping gives it.

    Those under `shortest` characters stay, because they would match parts of ordinary words. The longest
    go first, so that one secret inside another leaves no piece of it behind.
    """
    placeholders = secrets if isinstance(secrets, Mapping) else dict.fromkeys(secrets, "***")
    for secret in sorted(placeholders, key=len, reverse=True):
        if len(secret) >= shortest:
            text = text.replace(secret, placeholders[secret])
    return text


def escape_slashes(name: str) -> str:
    """Take out the slashes, so that no two lists of names give the same text when slashes join them."""
    return name.replace("%", "%25").replace("/", "%2F")


def unescape_slashes(escaped: str) -> str:
    """Undo `escape_slashes`."""
    return escaped.replace("%2F", "/").replace("%25", "%")
