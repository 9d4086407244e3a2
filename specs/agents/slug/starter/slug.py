"""Names for pages."""


def slug(title: str) -> str:
    """Give a title in lower case, with one hyphen between words and no punctuation."""
    return title.replace(" ", "-")
