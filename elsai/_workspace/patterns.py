"""Sets of paths, written as in a `.gitignore`."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from elsai._workspace.view import MAX_FILE_BYTES

_REMEMBERED_PATHS = 200_000


@lru_cache(16)
def matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """Give a test of whether a path matches, in any case, since a disk may take one case for another."""
    spec = GitIgnoreSpec.from_lines(map(_folded, patterns))
    return lru_cache(_REMEMBERED_PATHS)(lambda path: spec.match_file(_folded(path)))


@lru_cache(16)
def any_matcher(
    some: tuple[str, ...], others: tuple[str, ...], paths: frozenset[str]
) -> Callable[[str], bool]:
    """Give a test of two sets of patterns and one of paths, none of which can take back what another says."""
    one, other = matcher(some), matcher(others)
    return lambda path: one(path) or other(path) or path.removesuffix("/") in paths


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


class IgnoreFile:
    """The `.gitignore` of one folder, which is read only if a path has to be tested."""

    def __init__(self, file: Path, prefix: str) -> None:
        self._file = file
        self._prefix = prefix
        self._spec: GitIgnoreSpec | None = None

    def says_of(self, path: str) -> bool | None:
        """Say whether it ignores a path of the workspace, or give `None` if it does not mention it."""
        if self._spec is None:
            self._spec = GitIgnoreSpec.from_lines(_valid_lines_of(self._file))
        return self._spec.check_file(path.removeprefix(self._prefix)).include


def is_ignored(path: str, ignore_files: Sequence[IgnoreFile]) -> bool:
    """Of the files in the folders above a path, the nearest that mentions it decides."""
    verdicts = (each.says_of(path) for each in reversed(ignore_files))
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _valid_lines_of(file: Path) -> Iterable[str]:
    """Git passes over a file that it cannot read, and a line that is no pattern."""
    with suppress(OSError), file.open("rb") as opened:
        for line in opened.read(MAX_FILE_BYTES).decode("utf-8-sig", "surrogateescape").splitlines():
            with suppress(ValueError):
                GitIgnoreSpec.from_lines([line])
                yield line
