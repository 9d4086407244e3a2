"""Long output, cut to a size that a model can take."""

MAX_RESULT_CHARS = 30_000
"""About the most that one call of a tool gives."""


def clipped(text: str, max_chars: int, how_to_get_the_rest: str) -> str:
    """Give the start and the end of a text that is too long, and between them a note of what is missing.

    The note counts towards `max_chars`, and is given whole even if there is no room for anything else.
    """
    if len(text) <= max_chars:
        return text
    room = max(max_chars - len(_note(len(text), how_to_get_the_rest)), 0)
    start = text[: room - room // 2]
    end = text[len(text) - room // 2 :]
    return start + _note(len(text) - room, how_to_get_the_rest) + end


def _note(missing: int, advice: str) -> str:
    return f"\n[{missing:,} characters are left out. {advice}]\n"
