"""A docstring, split into a tool's description and notes on its parameters.

Only an entry that is understood, and is about a parameter, is taken out. All other text stays in the
description as it was written, which it would not if the library were given the whole docstring.
"""

import re
import textwrap
from functools import partial
from typing import Any, NamedTuple

from elsai.tools._parameters import Signature


class _Style(NamedTuple):
    """`section` finds a heading and its entries. `template` makes a docstring of one entry, to be parsed."""

    name: str
    section: str
    template: str


_STYLES = (
    _Style(
        "GOOGLE",
        r"^((?:(?:Keyword )?(?:Args|Arguments)|Parameters|Params):[ \t]*\n)((?:[ \t]+.*\n?|\n)+)",
        "\nArgs:\n    {one_line}\nEnd",
    ),
    _Style(
        "NUMPYDOC",
        r"^((?:Other )?Parameters[ \t]*\n-{3,}[ \t]*\n)((?:(?!.+\n-{3,}).+\n?|\n)+)",
        "\nParameters\n----------\n{entry}",
    ),
    _Style("REST", r"^()(:(?:param|parameter|arg|argument|keyword) .*(?:\n[ \t]+.*)*\n?)", "\n{entry}"),
)
_ENTRY = r"^.*\S.*\n?(?:[ \t]+.*\n?|\n)*"  # its first line, and the indented ones that follow


def read_docstring(text: str, signature: Signature) -> tuple[str, dict[str, str]]:
    """Give the description, and the notes by parameter. Those on hidden parameters are left out of both."""
    reader = _Reader(signature)
    for style in _STYLES:
        text = re.sub(style.section, partial(reader.take_entries, style), text, flags=re.MULTILINE)
    return text.strip(), reader.notes


class _Reader:
    """Gathers the notes on a function's parameters."""

    def __init__(self, signature: Signature) -> None:
        self.notes: dict[str, str] = {}
        self._names = {*(field.name for field in signature.fields), *signature.hidden_names}
        self._untyped = {field.name for field in signature.fields if field.kind is Any}

    def take_entries(self, style: _Style, section: re.Match[str]) -> str:
        """Take the notes out of a section, and give what is left of it."""
        heading, body = section.groups()
        entries = re.findall(_ENTRY, textwrap.dedent(body), flags=re.MULTILINE)
        left = "".join(entry for entry in entries if not self._take(style, entry))
        if not left:
            return ""
        return heading + textwrap.indent(left, "    " if style.name == "GOOGLE" else "")

    def _take(self, style: _Style, entry: str) -> bool:
        """Keep an entry as a note, and say whether it is one."""
        import docstring_parser  # most docstrings have no such section

        alone = style.template.format(entry=entry, one_line=" ".join(entry.split()))
        try:
            [parameter] = docstring_parser.parse(alone, docstring_parser.DocstringStyle[style.name]).params
        except (docstring_parser.ParseError, ValueError):
            return False
        names = [name.strip(" `") for name in parameter.arg_name.split(",")]
        if not self._names.issuperset(names):
            return False

        written_type = parameter.type_name or ""
        lists_choices = not set(written_type).isdisjoint("{'\"")
        for name in names:
            shows_type = written_type and (lists_choices or name in self._untyped)
            pieces = [self.notes.get(name), parameter.description, shows_type and f"({written_type})"]
            self.notes[name] = " ".join(" ".join(piece for piece in pieces if piece).split())
        return True
