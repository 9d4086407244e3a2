"""A model's regular expression, matched against each line of many files in bounded time."""

import math
import re
from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import NamedTuple

import regex

from elsai._workspace.paths import RefusedError

_MAX_PATTERN_CHARS = 2000
_MAX_UNROLLED_CHARS = 10_000

# With these, a line that matches alone may fail to match amid other lines.
_SEES_BEYOND_LINE = re.compile(r"\(\?(?:<?!|>|\(|[a-z]*-)|\(\*|\\[AZzGK]|[*+?}]\+")

# The part of the syntax that `_requirements` understands.
_PLAIN_TOKEN = re.compile(
    r"""(?P<literal> \\[^\w] | [^\\()\[\]{}|*+?.^$] )
      | (?P<repeat> [*+?] | \{[0-9]+,?[0-9]*\} )
      | (?P<open> \( (?: \?[:=!] | \?<[=!] | (?![?*]) ) )
      | \[ (?P<listed> (?: \\[^\w] | [^\\\[\]^-] )+ ) \]
      | \[ \^?+ (?: \\. | [^\\\[\]] )+ \]
      | \\[bBdDsSwWAZt]
      | [)|.^$]""",
    re.VERBOSE,
)
_OPTIONAL = re.compile(r"[*?]|\{(?![1-9])")  # a repeat that may match nothing


class _Requirement(NamedTuple):
    """What each match of one alternative has: all of the texts, and a character of each of the sets."""

    texts: list[str]
    sets: list[str]


class LinePattern:
    """An expression for one line at a time. Most files are ruled out whole, which is far quicker."""

    def __init__(self, pattern: str) -> None:
        self._compiled = _compile(pattern)
        self._requirements = _requirements(pattern)
        self._sees_beyond_line = _SEES_BEYOND_LINE.search(pattern) is not None

    def may_match(self, text: str) -> bool:
        """Whether a file or a line has what a match needs. Unlike the expression, this never backtracks."""
        for texts, sets in self._requirements:
            for required in texts:
                if required not in text:
                    break
            else:
                if _has_one_of_each(text, sets):
                    return True
        return False

    def matches(self, text: str, time_left: Callable[[], float]) -> Iterator[tuple[int, str, int]]:
        """Give each matching line's number and text, and where in it the match starts."""
        start = 0
        if not self._sees_beyond_line:
            first = self._compiled.search(text, timeout=time_left())
            if first is None:
                return
            start = text.rfind("\n", 0, first.start()) + 1
        lines = text[start:].removesuffix("\n").split("\n") if start < len(text) else []
        for number, line in enumerate(lines, text.count("\n", 0, start) + 1):
            timeout = time_left()
            if self.may_match(line) and (match := self._compiled.search(line, timeout=timeout)):
                yield number, line, match.start()


def _has_one_of_each(text: str, sets: list[str]) -> bool:
    for characters in sets:
        for character in characters:
            if character in text:
                break
        else:
            return False
    return True


def _requirements(pattern: str) -> list[_Requirement]:
    """Give what each alternative requires. With flags or rare syntax, that is nothing."""
    tokens = list(_PLAIN_TOKEN.finditer(pattern))
    if sum(len(token[0]) for token in tokens) != len(pattern):
        return [_Requirement([], [])]
    alternatives: list[list[re.Match[str]]] = [[]]
    depth = 0
    for token in tokens:
        if token[0] == "|" and depth == 0:
            alternatives.append([])
        elif depth == 0:  # so a group leaves only its opening
            alternatives[-1].append(token)
        if token["open"]:
            depth += 1
        elif token[0] == ")":
            depth -= 1
    return [_requirement_of(alternative) for alternative in alternatives]


def _requirement_of(tokens: list[re.Match[str]]) -> _Requirement:
    """Give what a row of tokens requires, with the longest text first."""
    texts, sets = [""], []
    for token, following in zip_longest(tokens, tokens[1:]):
        is_optional = following is not None and _OPTIONAL.match(following[0]) is not None
        if token["literal"] and not is_optional:
            texts[-1] += token[0][-1]
            continue
        texts.append("")
        if token["listed"] and not is_optional:
            sets.append(re.sub(r"\\(.)", r"\1", token["listed"]))
    return _Requirement(sorted(filter(None, texts), key=len, reverse=True), sets)


def check_length(pattern: str) -> None:
    """Refuse a pattern or a glob that is too long."""
    if len(pattern) > _MAX_PATTERN_CHARS:
        raise RefusedError(f"A pattern may have {_MAX_PATTERN_CHARS:,} characters at most.")


def _compile(pattern: str) -> regex.Pattern[str]:
    check_length(pattern)
    if "\n" in pattern or re.search(r"(?<![\\^])\\n(?![^\[]*\])", pattern):
        raise RefusedError("The pattern has a newline, but each line is matched alone.")
    if _unrolled_length(pattern) > _MAX_UNROLLED_CHARS:
        raise RefusedError("The pattern repeats too much. Use lower counts, or fewer repeated groups.")
    try:
        return regex.compile(pattern, regex.MULTILINE, cache_pattern=False)
    except Exception as error:  # for some mistakes it raises KeyError, ValueError or RecursionError
        raise RefusedError(f"The pattern is not a valid regular expression: {error}.") from None


def _unrolled_length(pattern: str) -> int:
    """Bound a pattern's length with its repeats written out, as compiling does, and with no timeout."""
    dense = "".join(pattern.split())
    of_groups = [int(count) + 1 for count in re.findall(r"\)\{(\d+)", dense)]
    of_characters = [int(count) + 1 for count in re.findall(r"(?<!\))\{(\d+)", dense)]
    of_groups += [2] * dense.count(")+")
    return (len(pattern) + sum(of_characters)) * math.prod(of_groups)
