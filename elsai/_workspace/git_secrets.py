"""Keeping from the model the files in which git holds tokens, as part of a remote's address or a header.

Those are its settings, and its reflogs, which quote a `git pull` as it was typed.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from elsai._workspace.paths import RefusedError, enclosing, read_bytes
from elsai._workspace.patterns import matcher

_GIT_FOLDER = r"(^|/)\.git/((modules|worktrees)/((?!refs/)[^/]+/)+)?"  # a branch may be named "config"
_SETTINGS = re.compile(_GIT_FOLDER + r"config(\.worktree)?$")
_REFLOGS = re.compile(_GIT_FOLDER + "logs/")

_MAX_SETTINGS_BYTES = 1_000_000
_SECTION = re.compile(rb"\s*\[([^]]*)")
_SECTIONS_TO_KEEP = (b"core", b"extensions")
_SETTING_TO_KEEP = re.compile(
    rb"\s*(repositoryformatversion|objectformat|refstorage|worktreeconfig|bare|filemode|symlinks|ignorecase"
    rb"|autocrlf|eol|precomposeunicode|sparsecheckout|sparsecheckoutcone)\s*=\s*\w+\s*",
    re.IGNORECASE,
)


@lru_cache(16)
def hiding_git_secrets(
    is_hidden: Callable[[str], bool], not_the_agents: frozenset[str], hidden: tuple[str, ...]
) -> Callable[[str], bool]:
    """Add those files to what `is_hidden`, unless a "!" among the `hidden` patterns uncovers them.

    Only the repositories in `not_the_agents` count, since the agent must be able to set up one of its own.
    """
    is_still_covered = matcher(("*", *hidden))

    def is_a_secret(path: str) -> bool:
        may_hold_a_token = _SETTINGS.search(path) or _REFLOGS.search(path)
        return bool(may_hold_a_token and enclosing(path, not_the_agents) and is_still_covered(path))

    return lambda path: is_hidden(path) or is_a_secret(path)


def harmless_settings(path: str, file: Path) -> bytes:
    """Give what git needs of a hidden file to read its repository rightly. Of any other file, nothing."""
    if not _SETTINGS.search(path):
        return b""
    kept = []
    section = b""
    for line in _lines_of(file):
        if heading := _SECTION.match(line):
            section = heading[1].lower()
        elif section in _SECTIONS_TO_KEEP and _SETTING_TO_KEEP.fullmatch(line):
            kept.append(b"[%s]\n%s\n" % (section, line))
    return b"".join(kept)


def _lines_of(file: Path) -> list[bytes]:
    with suppress(OSError, RefusedError):
        folder = os.open(file.parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            return read_bytes(folder, file.name, file.name, _MAX_SETTINGS_BYTES)[0].splitlines()
        finally:
            os.close(folder)
    return []
