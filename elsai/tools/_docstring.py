"""A docstring, split into a tool's description and notes on its parameters.

Only an entry that is understood, and is about a parameter, is taken out. All other text stays in the
description as it was written, which it would not if the library were given the whole docstring.
"""

import re
import textwrap
from functools import partial
from typing import Any

from msgspec import Struct

from elsai.tools._parameters import Signature


class _Style(Struct, frozen=True):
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
_TYPE_WORDS = frozenset(
    {"optional", "none", "any", "of", "or", "obj", "class", "union", "typing", "sequence", "array", "tuple"}
    | {"str", "string", "int", "integer", "float", "number", "bool", "boolean", "list", "dict", "object"}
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
        self._names = {*(member.name for member in signature.members), *signature.hidden_names}
        self._kinds = {member.name: member.kind for member in signature.members}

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

        entry = _with_a_plain_type(entry)
        alone = style.template.format(entry=entry, one_line=" ".join(entry.split()))
        try:
            [parameter] = docstring_parser.parse(alone, docstring_parser.DocstringStyle[style.name]).params
        except (docstring_parser.ParseError, ValueError):
            return False
        names = [name.strip(" `") for name in parameter.arg_name.split(",")]
        if not self._names.issuperset(names):
            return False

        for name in names:
            pieces = [self.notes.get(name), parameter.description]
            written_type = parameter.type_name or ""
            if self._says_more_than_the_annotation(written_type, name):
                pieces.append(f"({written_type})" if parameter.description else written_type)
            self.notes[name] = " ".join(" ".join(piece for piece in pieces if piece).split())
        return True

    def _says_more_than_the_annotation(self, written_type: str, name: str) -> bool:
        """People also put a unit, a range or the choices where the type goes."""
        kind = self._kinds.get(name, Any)
        known = set() if kind is Any else _TYPE_WORDS | _words_in(str(kind))
        return not _words_in(written_type) <= known


def _words_in(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def _with_a_plain_type(entry: str) -> str:
    """Take out of an entry's type what the library would end it at: a colon, or in Sphinx a space."""
    entry = re.sub(r"\A\w+ ?\(.*?\)(?=:)", lambda head: head[0].replace(":", " "), entry, flags=re.DOTALL)
    return re.sub(r"\A:[^:\n]+", lambda head: re.sub(r" ?([,|]) ?", r"\1", head[0]), entry)
