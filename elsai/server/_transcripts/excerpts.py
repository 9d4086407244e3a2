"""The start of a call's input or result. The log has all of it."""

_MAX_CHARACTERS = 4000


def excerpt(text: str) -> str:
    """Cut a long text, and say how much is left out."""
    left_out = len(text) - _MAX_CHARACTERS
    return (
        text if left_out <= 0 else f"{text[:_MAX_CHARACTERS]}… ({left_out:,} more characters are in the log)"
    )
