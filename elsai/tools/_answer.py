"""Finding a typed answer in a reply, which may also hold thinking, prose and code fences.

A draft must never pass for the answer. So where there is doubt, the model is asked again.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice

from msgspec import Struct

_TAG = "think|thinking|thought|reasoning|scratchpad|analysis"
_STRING = r'(?<!\\)"(?:[^"\\\n]|\\.)*+"'
_STRING_SO_FAR = r'(?<!\\)"(?:[^"\\\n]|\\.)*+(?:"|\\?\Z)'
_PIECE = rf"""
      (?P<thinking> <(?P<tag>{_TAG})> .*? (?: </(?P=tag)> | \Z ) | \[THINK\] .*? (?: \[/THINK\] | \Z ) )
    | (?P<end_of_thinking> </(?:{_TAG})> | \[/THINK\] )
    | `{{3,}}+ (?P<language> [a-z][\w+-]*+ (?=[ \t]*+\r?\n) | json )?
      (?P<code> (?: STRING | [^`] | `(?!``) )*+ ) (?P<closing> `*+ )
    | STRING
"""
_JSON_LANGUAGES = ("", "json", "jsonc", "json5")
_CONTAINER = r'\{(?=\s*+")|\['
_SCALAR = r'(?<![\w.])(?:-?\d|"|true\b|false\b)'
_BOTCHED_CORRECTION = r"(?i)```json|\{\s*+'?\w++'?\s*+:"  # an open fence, or an object that is nearly JSON
_MAX_RIVALS = 200


class _Piece(Struct, frozen=True):
    text: str
    is_fenced: bool = False


def json_in(reply: str, is_an_answer: Callable[[str], bool]) -> str:
    """Give the text that should be the answer's JSON, or raise `ValueError` if there is a choice of them."""
    pieces = _said_aloud(reply)
    fences = [index for index, piece in enumerate(pieces) if piece.is_fenced]
    if not fences:
        return _joined(pieces)
    fence = fences[0]
    answer = pieces[fence].text.strip()
    # A number or a word before the fence is only prose. After it, it may well be a correction.
    before = _values_in(_joined(pieces[:fence]), _CONTAINER)
    after = _values_in(_joined(pieces[fence + 1 :]), _CONTAINER if answer.startswith(("{", "[")) else _SCALAR)
    has_a_rival = any(text != answer and is_an_answer(text) for text in chain(before, after))
    if has_a_rival or len(fences) > 1 or re.search(_BOTCHED_CORRECTION, pieces[-1].text):
        raise ValueError("it holds more than one piece of JSON")
    return answer


def json_so_far(reply: str) -> str:
    """Give the text of an unfinished reply that `json_in` would take: its first fence, or else all of it."""
    pieces = _said_aloud(reply, is_whole=False)
    fences = [piece for piece in pieces if piece.is_fenced]
    return _joined(fences[:1] or pieces)


def _joined(pieces: list[_Piece]) -> str:
    return "\n".join(piece.text for piece in pieces).strip()


def _values_in(prose: str, start: str) -> Iterator[str]:
    """Yield the JSON values in some prose that begin with the pattern `start`."""
    decoder = json.JSONDecoder()
    end = 0
    for match in islice(re.finditer(start, prose), _MAX_RIVALS):
        if match.start() >= end:
            with suppress(ValueError, RecursionError):
                _, end = decoder.raw_decode(prose, match.start())
                yield prose[match.start() : end]


def _said_aloud(reply: str, *, is_whole: bool = True) -> list[_Piece]:
    """Split a reply into prose and fenced JSON, without its thinking.

    Quoted text is passed over, since a JSON string may hold a fence or a tag. Where the reply is not whole,
    its last string and its last fence may still be open.
    """
    pattern = _PIECE.replace("STRING", _STRING if is_whole else _STRING_SO_FAR)
    pieces: list[_Piece] = []
    position = 0
    for match in re.finditer(pattern, reply, re.VERBOSE | re.DOTALL | re.IGNORECASE):
        is_a_fence = match["closing"] if is_whole else match["code"]
        is_json = is_a_fence and (match["language"] or "").lower() in _JSON_LANGUAGES
        if match["end_of_thinking"]:  # its opening tag was in the model's prompt template
            pieces = []
        elif match["thinking"]:
            pieces.append(_Piece(reply[position : match.start()]))
        elif is_json:
            pieces += [_Piece(reply[position : match.start()]), _Piece(match["code"], is_fenced=True)]
        else:
            continue
        position = match.end()
    return [*pieces, _Piece(reply[position:])]
