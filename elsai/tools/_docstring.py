"""A docstring, split into a tool's description and notes on its parameters."""

import re
import textwrap

_SECTION = re.compile(r"^(?:Args|Arguments|Parameters):[ \t]*\n((?:[ \t]+.*\n?|\n)+)", re.MULTILINE)
_ENTRY = re.compile(r"^(\w+)(?: *\(.*?\))?:(.*(?:\n[ \t]+.*)*)", re.MULTILINE)
_SPHINX = re.compile(r"^:param (?:[^:\n]+ )?(\w+):(.*(?:\n[ \t]+.*)*)\n?", re.MULTILINE)


def read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """Google and Sphinx parameter notes are taken out. All else stays in the description."""
    entries = _SPHINX.findall(text)
    for section in _SECTION.findall(text):
        entries += _ENTRY.findall(textwrap.dedent(section))
    description = _SECTION.sub("", _SPHINX.sub("", text)).strip()
    return description, {name: " ".join(note.split()) for name, note in entries}
