"""The tool of reader.yaml."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def search(query: str) -> list[str]:
    """Find the paragraphs of the manual that best match some words."""
    words = set(re.findall(r"\w{4,}", query.lower()))
    paragraphs = [
        text for page in sorted(DOCS.rglob("*.md")) for text in page.read_text("utf-8").split("\n\n")
    ]
    ranked = sorted(
        paragraphs, key=lambda text: sum(word in text[:500].lower() for word in words), reverse=True
    )
    return [text[:500] for text in ranked[:3]]
