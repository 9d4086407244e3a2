"""The `find_files` and `grep` tools.

Both read the disk through `walking`, so what is hidden stays so, and `grep` sees the text that `read_file`
does. All of a call's matching shares one deadline.
"""

import stat
import time
from collections.abc import Iterator

from elsai._workspace.file_tools.clipping import MAX_RESULT_CHARS
from elsai._workspace.file_tools.globs import has_wildcards, parse_glob
from elsai._workspace.file_tools.line_patterns import LinePattern, check_length
from elsai._workspace.file_tools.reading import MAX_READ_BYTES
from elsai._workspace.file_tools.text_files import plain_text, readable
from elsai._workspace.file_tools.walking import Found, walk
from elsai._workspace.paths import (
    ROOT,
    RefusedError,
    mode_of,
    read_bytes,
    read_resolved,
    refusing_os_errors,
    resolve,
    shown,
)
from elsai._workspace.view import View

MAX_SECONDS = 10.0
_MAX_PATHS = 500
_MAX_MATCHES = 200
_MAX_LINE_CHARS = 300


def find_files(view: View, pattern: str, *, seconds: float = MAX_SECONDS) -> str:
    """List the paths that match a glob. A folder's ends in "/"."""
    check_length(pattern)
    search = _Search(view, seconds)
    entries = search.matching(pattern or "*", with_ignored=not has_wildcards(pattern))
    rows = (shown(entry.path + "/" * (entry.kind == "folder")) for entry in entries)
    with refusing_os_errors(pattern):
        return search.report(rows, _MAX_PATHS, "Narrow the pattern, or name a folder in it.")


def grep(view: View, pattern: str, path: str | None, *, seconds: float = MAX_SECONDS) -> str:
    """List the lines that match a regular expression, in a file, a folder or the files of a glob."""
    compiled = LinePattern(pattern)
    search = _Search(view, seconds)
    path = path or ROOT
    with refusing_os_errors(path):
        return search.report(search.lines(compiled, path), _MAX_MATCHES, "Narrow the pattern or the path.")


class _Search:
    """One call: its deadline, and what it has had to pass over."""

    def __init__(self, view: View, seconds: float) -> None:
        self._view = view
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds
        self._ignored: list[str] = []
        self._unreadable: list[str] = []

    def report(self, found: Iterator[str], max_rows: int, advice: str) -> str:
        """Give as many rows as fit, and say what is missing."""
        rows: list[str] = []
        size = 0
        try:
            for row in found:
                size += len(row) + 1
                if len(rows) == max_rows or size > MAX_RESULT_CHARS:
                    rows.append(f"[There are more than these {len(rows)}. {advice}]")
                    break
                rows.append(row)
        except (TimeoutError, MemoryError):
            note = f"The search was stopped: it may take {self._seconds:g} s. Simplify it, or search less."
            if not rows:
                raise RefusedError(note) from None
            rows.append(f"[{note}]")
        if not rows:
            rows.append("No matches.")
            if self._ignored:
                rows.append(f"[Ignored, unless you name them: {_some(self._ignored)}.]")
        if self._unreadable:
            rows.append(f"[Too large or not readable: {_some(self._unreadable)}.]")
        return "\n".join(rows)

    def matching(self, pattern: str, *, with_ignored: bool = False) -> Iterator[Found]:
        """Give what a glob matches."""
        glob = parse_glob(pattern)
        folder = resolve(self._view, glob.folder)
        start = 0 if folder == ROOT else len(folder) + 1
        for entry in walk(self._view, folder, self._unreadable, glob.depth):
            below = entry.path[start:] + "/" * (entry.kind == "folder")
            is_match = glob.rest.fullmatch(below, timeout=self._time_left()) is not None
            if entry.is_ignored and not (is_match and with_ignored):
                self._pass_over(entry)
            elif is_match:
                yield entry

    def lines(self, pattern: LinePattern, path: str) -> Iterator[str]:
        """Give a row for each line that matches."""
        for name, text in self._texts(path):
            if not pattern.may_match(text):
                continue
            for number, line, position in pattern.matches(text, self._time_left):
                yield f"{shown(name)}:{number}:{readable(_around(line, position))}"

    def _texts(self, path: str) -> Iterator[tuple[str, str]]:
        """Give the path and text of each file that a path, or else a glob, stands for."""
        resolved = resolve(self._view, path)
        mode = mode_of(self._view, resolved)
        if stat.S_ISDIR(mode):
            entries = walk(self._view, resolved, self._unreadable)
        elif has_wildcards(path) and not mode:
            entries = self.matching(path)
        else:
            text = plain_text(read_resolved(self._view, resolved, MAX_READ_BYTES)[0])
            if text is None:
                raise RefusedError(f"{shown(resolved)} is binary, and only text can be searched.")
            yield resolved, text
            return

        for entry in entries:
            self._time_left()
            if entry.is_ignored:
                self._pass_over(entry)
            elif entry.kind == "file":
                try:
                    text = plain_text(read_bytes(entry.parent, entry.name, entry.path, MAX_READ_BYTES)[0])
                except (OSError, RefusedError):
                    self._unreadable.append(entry.path)
                    continue
                if text is not None:
                    yield entry.path, text

    def _pass_over(self, entry: Found) -> None:
        if entry.path in self._view.left_out and entry.name != ".git":
            self._ignored.append(entry.path)

    def _time_left(self) -> float:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        return left


def _around(line: str, position: int) -> str:
    """Give a line, or if it is long the part around a position."""
    start = max(0, min(position - _MAX_LINE_CHARS // 3, len(line) - _MAX_LINE_CHARS))
    end = start + _MAX_LINE_CHARS
    return "…" * (start > 0) + line[start:end] + "…" * (end < len(line))


def _some(paths: list[str]) -> str:
    named = [shown(path)[:200] for path in sorted(paths, key=lambda path: path.count("/"))[:5]]
    return ", ".join(named) + (f" and {len(paths) - 5:,} more" if len(paths) > 5 else "")
