"""The files and folders that a search covers, in the order of their names."""

import os
import re
from collections.abc import Iterator
from operator import attrgetter
from typing import Literal, NamedTuple

import regex

from elsai._workspace.paths import (
    MAX_DEPTH,
    ROOT,
    RefusedError,
    is_hidden,
    is_temporary,
    open_folder,
    opened_parent,
)
from elsai._workspace.view import CACHES, View

_NEVER_ENTERED = CACHES | {".git"}


class Entry(NamedTuple):
    """Something that a walk has come to. `parent` is a descriptor that is open until the walk moves on."""

    path: str
    kind: Literal["file", "folder", "other"]
    parent: int
    name: str
    is_ignored: bool


def walk(view: View, folder: str, unreadable: list[str], depth: int = MAX_DEPTH) -> Iterator[Entry]:
    """Give all that is not hidden below a resolved folder, and enter neither links nor ignored folders.

    Folders that cannot be listed are added to `unreadable`.
    """
    prefix = "" if folder == ROOT else f"{folder}/"
    with opened_parent(view, folder) as (parent, name):
        yield from _walk(view, parent, name, prefix, unreadable, depth)


def _walk(
    view: View, parent: int, name: str, prefix: str, unreadable: list[str], depth: int
) -> Iterator[Entry]:
    folder = open_folder(parent, name)
    try:
        with os.scandir(folder) as listing:
            items = sorted(listing, key=attrgetter("name"))
        for item in items:
            path = prefix + item.name
            kind = _kind(item)
            if is_temporary(item.name) or is_hidden(view, path, kind == "folder"):
                continue
            is_ignored = item.name in _NEVER_ENTERED or path in view.left_out or path in view.mounted
            yield Entry(path, kind, folder, item.name, is_ignored)
            if kind == "folder" and not is_ignored and depth > 1:
                try:
                    yield from _walk(view, folder, item.name, f"{path}/", unreadable, depth - 1)
                except OSError:
                    unreadable.append(f"{path}/")
    finally:
        os.close(folder)


def _kind(item: os.DirEntry[str]) -> Literal["file", "folder", "other"]:
    if item.is_file(follow_symlinks=False):
        return "file"
    return "folder" if item.is_dir(follow_symlinks=False) else "other"


# Globs

_WILDCARD = re.compile(r"[*?\[{]")
_TOKEN = re.compile(r"(?<![^/{,])\*\*/|(?<![^/{,])\*\*(?![^},])|\*+|\[[!^]?+[^/][^\]/]*\]|.", re.DOTALL)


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
    members = regex.escape(token[1 + is_negated : -1]).replace("\\-", "-")
    return f"(?:(?!/)[{'^' * is_negated}{members}]|{regex.escape(token)})"
