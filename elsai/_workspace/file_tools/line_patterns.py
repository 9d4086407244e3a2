"""A model's regular expression, matched against each line of many files in bounded time."""

import math
import re
from collections.abc import Callable, Iterator

import regex

from elsai._workspace.paths import RefusedError

_MAX_PATTERN_CHARS = 2000
_MAX_UNROLLED_CHARS = 10_000

# With these, a line that matches alone may fail to match amid other lines.
_SEES_BEYOND_LINE = re.compile(r"\(\?(?:<?!|>|\(|[a-z]*-)|\(\*|\\[AZzGK]|[*+?}]\+")

# The part of the syntax that `_required_texts` understands.
_PLAIN_TOKEN = re.compile(
    r"""(?P<literal> \\[^\w] | [^\\()\[\]{}|*+?.^$] )
      | (?P<repeat> [*+?] | \{\d+,?\d*\} )
      | (?P<open> \( (?: \?[:=!] | \?<[=!] | (?![?*]) ) )
      | \[ \^?+ (?: \\. | [^\\\[\]] )+ \]
      | \\[bBdDsSwWAZt]
      | [)|.^$]""",
    re.VERBOSE,
)


class LinePattern:
    """An expression for one line at a time. Most files are ruled out whole, which is far quicker."""

    def __init__(self, pattern: str) -> None:
        self._compiled = _compile(pattern)
        self._required = _required_texts(pattern)
        self._sees_beyond_line = _SEES_BEYOND_LINE.search(pattern) is not None

    def matches(self, text: str, time_left: Callable[[], float]) -> Iterator[tuple[int, str, int]]:
        """Give each matching line's number and text, and where in it the match starts."""
        if not self._may_match(text):
            return
        start = 0
        if not self._sees_beyond_line:
            first = self._compiled.search(text, timeout=time_left())
            if first is None:
                return
            start = text.rfind("\n", 0, first.start()) + 1
        lines = text[start:].removesuffix("\n").split("\n") if start < len(text) else []
        for number, line in enumerate(lines, text.count("\n", 0, start) + 1):
            if match := self._compiled.search(line, timeout=time_left()):
                yield number, line, match.start()

    def _may_match(self, text: str) -> bool:
        for alternative in self._required:
            for required in alternative:
                if required not in text:
                    break
            else:
                return True
        return False


def _required_texts(pattern: str) -> list[list[str]]:
    """Give texts that each alternative's matches have, longest first. With flags or rare syntax, none."""
    tokens = list(_PLAIN_TOKEN.finditer(pattern))
    if sum(len(token[0]) for token in tokens) != len(pattern):
        return [[]]
    alternatives = [texts := [""]]
    depth = 0
    for token in tokens:
        if token[0] == "|" and depth == 0:
            alternatives.append(texts := [""])
            continue
        if token["literal"] and depth == 0:
            texts[-1] += token[0][-1]
            continue
        if token["repeat"]:
            texts[-1] = texts[-1][:-1]
        elif token["open"]:
            depth += 1
        elif token[0] == ")":
            depth -= 1
        texts.append("")
    return [sorted(filter(None, each), key=len, reverse=True) for each in alternatives]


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
