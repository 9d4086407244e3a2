"""Finding a typed answer in a reply, which may also hold thinking, prose and code fences.

A draft must never pass for the answer. So where there is doubt, the model is asked again.
"""

import re
from typing import NamedTuple

_TAG = "think|thinking|thought|reasoning|scratchpad"
_STRING = r'(?<!\\)"(?:[^"\\\n]|\\.)*+"'
_PIECE = rf"""
      (?P<thinking> <(?P<tag>{_TAG})> .*? (?: </(?P=tag)> | \Z ) | \[THINK\] .*? (?: \[/THINK\] | \Z ) )
    | (?P<end_of_thinking> </(?:{_TAG})> | \[/THINK\] )
    | `{{3,}}+ (?P<language> [a-z][\w+-]*+ (?=[ \t]*+\r?\n) | json )?
      (?P<code> (?: {_STRING} | [^`] | `(?!``) )*+ ) (?P<closing> `*+ )
    | {_STRING}
"""
_JSON_LANGUAGES = ("", "json", "jsonc", "json5")
_LOOKS_LIKE_JSON = r"""
      \{ \s*+ "  # an object anywhere, or another value on a line of its own
    | ^ [ \t]*+ (?: \[ | \[ [^()\n]* \] | -?\d+ (?:\.\d+)? | "[^"\n]*" | true | false ) [ \t\r]*+ $
"""


class _Piece(NamedTuple):
    text: str
    is_fenced: bool = False


def json_in(reply: str) -> str:
    """Give the text that should be the answer's JSON, or raise `ValueError` if there is a choice of them."""
    pieces = _said_aloud(reply)
    fenced = [piece.text.strip() for piece in pieces if piece.is_fenced]
    prose = "".join(piece.text for piece in pieces if not piece.is_fenced).strip()
    if not fenced:
        return prose
    if len(fenced) > 1 or re.search(_LOOKS_LIKE_JSON, prose, re.MULTILINE | re.VERBOSE):
        raise ValueError("it holds more than one piece of JSON")
    return fenced[0]


def _said_aloud(reply: str) -> list[_Piece]:
    """Split a reply into prose and fenced JSON, without its thinking.

    Quoted text is passed over, since a JSON string may hold a fence or a tag.
    """
    pieces: list[_Piece] = []
    position = 0
    for match in re.finditer(_PIECE, reply, re.VERBOSE | re.DOTALL | re.IGNORECASE):
        is_json = match["closing"] and (match["language"] or "").lower() in _JSON_LANGUAGES
        if match["end_of_thinking"]:  # its opening tag was in the model's prompt template
            pieces = []
        elif match["thinking"]:
            pieces.append(_Piece(reply[position : match.start()]))
        elif is_json:
            pieces += [_Piece(reply[position : match.start()] + "\n"), _Piece(match["code"], is_fenced=True)]
        else:
            continue
        position = match.end()
    return [*pieces, _Piece(reply[position:])]
