"""As much of a diff as a page or a terminal can show, at a cost that no file's size raises."""

from typing import NamedTuple

from elsai._workspace.snapshots.diffs import FileDiff, diff_of, paths_to_describe
from elsai._workspace.snapshots.trees import BlobSource, Changes

MAX_FILES = 50
MAX_LINES = 1000
"""Of one file."""
MAX_COMPARED_BYTES = 2_000_000
_MAX_LINE_CHARS = 500
_MAX_CHARS = 200_000


class ShortDiff(NamedTuple):
    """The first of the changed `files`, and how many `more` there are. `compared` counts the bytes read."""

    files: list[FileDiff]
    more: int
    compared: int


def short_diff(changes: Changes, source: BlobSource, max_lines: int = MAX_LINES) -> ShortDiff:
    """Describe changes, and say wherever something is left out. This blocks."""
    paths = paths_to_describe(changes)
    files = []
    compared = 0
    room = _MAX_CHARS
    for path in paths[:MAX_FILES]:
        old, new = changes[path]
        size = sum(entry.size for entry in (old, new) if entry is not None and entry.kind == "file")
        fits = compared + size <= MAX_COMPARED_BYTES
        compared += size if fits else 0
        diff = _shortened(diff_of(path, old, new, source if fits else None), max_lines, room)
        room -= sum(map(len, diff.lines))
        files.append(diff)
    return ShortDiff(files, len(paths) - len(files), compared)


def _shortened(diff: FileDiff, max_lines: int, room: int) -> FileDiff:
    lines = []
    for line in diff.lines[:max_lines]:
        shown = line if len(line) <= _MAX_LINE_CHARS else f"{line[:_MAX_LINE_CHARS]}…"
        room -= len(shown)
        if room < 0:
            break
        lines.append(shown)
    if left_out := len(diff.lines) - len(lines):
        lines.append(f"\\ Lines not shown: {left_out:,}")
    return diff._replace(lines=lines)
