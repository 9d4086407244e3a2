"""A model's glob, as a folder to start in and a regular expression."""

import re
from typing import NamedTuple

import regex

from elsai._workspace.paths import MAX_DEPTH, RefusedError

_WILDCARD = re.compile(r"[*?\[{]")
_TOKEN = re.compile(
    r"""(?<![^/{,]) \*\* /          # "**/" as a whole name
      | (?<![^/{,]) \*\* (?![^},])  # "**" as the whole last name
      | \*+                         # any other stars
      | \[ [!^]?+ [^/] [^\]/]* \]   # a class of characters
      | .""",
    re.DOTALL | re.VERBOSE,
)


class Glob(NamedTuple):
    """A glob as the folder that it names outright, and an expression for the paths below that one.

    A folder's path is matched with a "/" at its end. `depth` is how many levels down a match can be.
    """

    folder: str
    rest: regex.Pattern[str]
    depth: int


def has_wildcards(pattern: str) -> bool:
    """Whether a glob is more than a plain path."""
    return _WILDCARD.search(pattern) is not None


def parse_glob(pattern: str) -> Glob:
    """Read a glob. One that has no "/" before its end matches a name at any depth, as in `.gitignore`."""
    if "/" not in pattern.rstrip("/"):
        pattern = f"**/{pattern}"
    wildcard = _WILDCARD.search(pattern)
    plain_start = pattern[: wildcard.start()] if wildcard else pattern.rstrip("/")
    folder = plain_start[: plain_start.rfind("/") + 1]
    rest = pattern.removeprefix(folder)
    depth = MAX_DEPTH if "**" in rest else rest.count("/") + 1
    try:
        return Glob(folder, regex.compile(_translated(rest) + "/?", regex.DOTALL, cache_pattern=False), depth)
    except (regex.error, RecursionError):
        raise RefusedError("The glob has an unclosed { or a range that runs backwards.") from None


def _translated(glob: str) -> str:
    pieces = []
    open_braces = 0
    for token in _TOKEN.findall(glob):
        match token:
            case "**/":
                pieces.append("(?:[^/]+/)*")
            case "**":
                pieces.append(".+")
            case "?":
                pieces.append("[^/]")
            case "{":
                open_braces += 1
                pieces.append("(?:")
            case "," if open_braces:
                pieces.append("|")
            case "}" if open_braces:
                open_braces -= 1
                pieces.append(")")
            case _ if token.startswith("*"):
                pieces.append("(?!(?<=/)$)[^/]*")  # not the empty name after a folder's "/"
            case _ if len(token) > 1:
                pieces.append(_character_class(token))
            case _:
                pieces.append(regex.escape(token))
    return "".join(pieces)


def _character_class(token: str) -> str:
    """Translate "[a-z]". It also matches itself, since web projects have folders such as "[id]"."""
    is_negated = token[1] in "!^"
    opening = "[^" if is_negated else "["
    members = regex.escape(token[len(opening) : -1]).replace("\\-", "-")
    return f"(?:(?!/){opening}{members}]|{regex.escape(token)})"
