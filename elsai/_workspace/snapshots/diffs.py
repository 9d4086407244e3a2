"""How two trees differ, as a person reads it: a unified diff for each path."""

import codecs
import re
from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher
from itertools import accumulate
from typing import Literal, NamedTuple

from elsai._util.text import printable
from elsai._workspace.paths import shown
from elsai._workspace.snapshots.trees import BlobSource, Changes, Entry, Trees, contents_of, read_blobs

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_STEPS_FOR_ANY_FILE = 200_000
_STEPS_PER_LINE = 50


class FileDiff(NamedTuple):
    """What has become of one path. No text in it has a control character, apart from tabs.

    `notes` say what lines cannot, such as a new mode. `lines` are hunks, and begin with "@", "+", "-", " "
    or "\\".
    """

    path: str
    status: Literal["added", "removed", "changed"]
    notes: list[str]
    lines: list[str]

    def text(self) -> str:
        """Give all of it, under a heading."""
        before = "/dev/null" if self.status == "added" else f"a/{self.path}"
        after = "/dev/null" if self.status == "removed" else f"b/{self.path}"
        hunks = [f"--- {before}", f"+++ {after}", *self.lines] if self.lines else []
        return "\n".join([f"{self.status}: {self.path}", *self.notes, *hunks])


def diffs_between(source: BlobSource, before: str | None, after: str | None) -> Iterator[FileDiff]:
    """Compare two trees, in the order of their paths. This blocks, and reads one path's contents a time."""
    return diffs_of(Trees(source).changes(before, after), source)


def diffs_of(changes: Changes, source: BlobSource) -> Iterator[FileDiff]:
    """Describe changes."""
    return (diff_of(path, *changes[path], source) for path in paths_to_describe(changes))


def paths_to_describe(changes: Changes) -> list[str]:
    """List the changed paths in order, but for the folders that only come and go with what is in them."""
    parents = {path.rpartition("/")[0] for path in changes}
    paths = []
    for path, (old, new) in sorted(changes.items()):
        present = [entry for entry in (old, new) if entry is not None]
        if not (path in parents and [entry.kind for entry in present] == ["folder"]):
            paths.append(path)
    return paths


def _described(entry: Entry) -> str:
    """Say in a few words what is at a path."""
    if entry.kind == "link":
        return f"a link to {shown(entry.data.decode(errors='surrogateescape'))}"
    if entry.is_left_out:
        return "left out of snapshots"
    size = f" of {entry.size:,} bytes" if entry.kind == "file" else ""
    return f"a {entry.kind}{size}, mode {entry.mode & 0o777:03o}"


def diff_of(path: str, old: Entry | None, new: Entry | None, source: BlobSource | None) -> FileDiff:
    """Describe one path's change. With no `source`, it says that the contents are too large to compare."""
    contents = {} if source is None else read_blobs(source, contents_of([old, new]))
    old_bytes, new_bytes = (
        contents.get(entry.data.hex(), b"") if entry and entry.kind == "file" else b"" for entry in (old, new)
    )
    old_text, new_text = _text_of(old_bytes), _text_of(new_bytes)
    lines = [] if old_text is None or new_text is None else list(_hunks(old_text, new_text))

    present = [entry for entry in (old, new) if entry is not None]
    are_files_of_one_mode = {(entry.kind, entry.mode) for entry in present} == {("file", present[0].mode)}
    notes = []
    if not (lines and are_files_of_one_mode):
        notes += [f"{word} {_described(entry)}" for word, entry in (("was", old), ("is", new)) if entry]
    if old and new and old_bytes != new_bytes and not lines:
        notes.append("its bytes differ")
    if source is None:
        notes.append("too much to compare here")
    status: Literal["added", "removed", "changed"] = (
        "changed" if old and new else "added" if new else "removed"
    )
    return FileDiff(shown(path), status, notes, lines)


def _text_of(content: bytes) -> str | None:
    """Decode what is not binary. A byte that is no character shows as an escape."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", "backslashreplace")
    return None if b"\0" in content else content.decode(errors="backslashreplace")


def _hunks(old_text: str, new_text: str) -> Iterator[str]:
    old, new = _LINE.findall(old_text), _LINE.findall(new_text)
    ends_lines_alike = not (old and new) or old[0].endswith("\r\n") == new[0].endswith("\r\n")

    def marked(mark: str, lines: Sequence[str]) -> Iterator[str]:
        for line in lines:
            ending = "\r\n" if ends_lines_alike and line.endswith("\r\n") else "\n"
            yield mark + printable(line.removesuffix(ending))
            if not line.endswith("\n"):
                yield "\\ No newline at end of file"

    for group in _BoundedMatcher(old, new).get_grouped_opcodes():
        first, last = group[0], group[-1]
        yield f"@@ -{_range(first[1], last[2])} +{_range(first[3], last[4])} @@"
        for tag, old_start, old_stop, new_start, new_stop in group:
            yield from marked(" " if tag == "equal" else "-", old[old_start:old_stop])
            if tag != "equal":
                yield from marked("+", new[new_start:new_stop])


def _range(start: int, stop: int) -> str:
    return f"{start + 1},{stop - start}" if stop > start else f"{start},0"


class _BoundedMatcher(SequenceMatcher[str]):
    """Matching can take quadratic time. Past a linear allowance, what is left shows as replaced whole."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__(None, old, new)
        places: dict[str, list[int]] = vars(self)["b2j"]  # which is documented, and missing from the stubs
        self._steps_up_to = [0, *accumulate(1 + len(places.get(line, ())) for line in old)]
        self._steps_left = _STEPS_FOR_ANY_FILE + _STEPS_PER_LINE * (len(old) + len(new))

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        steps = self._steps_up_to[-1 if ahi is None else ahi] - self._steps_up_to[alo]
        if steps > self._steps_left:
            return Match(alo, blo, 0)
        self._steps_left -= steps
        return super().find_longest_match(alo, ahi, blo, bhi)
