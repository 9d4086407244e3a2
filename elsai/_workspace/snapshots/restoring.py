"""Making a folder as a tree has it.

A path is touched only while it still has what the change began with. So the work can be repeated after a
crash, and overwrites nothing that somebody has written since.
"""

import os
import shutil
import stat
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import TypeAlias

from elsai._workspace.paths import TEMPORARY_PREFIX, folders_above
from elsai._workspace.snapshots.modes import opened_up
from elsai._workspace.snapshots.trees import (
    BlobSource,
    Changes,
    Difference,
    Entries,
    Entry,
    changes_between,
    contents_of,
    mark_of_the_unstored,
    read_blobs,
    require_within_limits,
)
from elsai._workspace.view import CACHES
from elsai.errors import LogFormatError

_BYTES_AT_A_TIME = 32_000_000
_DRAFT = TEMPORARY_PREFIX + "f" * 16  # always the same, so that repeating the work clears one that was left

_Work: TypeAlias = tuple[str, Entry | None, Entry]


def restore(root: Path, changes: Changes, source: BlobSource) -> None:
    """Carry out changes under a root that has no link in its path. This blocks, and may raise `OSError`."""
    restoration = _Restoration(root)
    for path in sorted(changes, reverse=True):  # which has a folder after all that is in it
        restoration.clear(path, *changes[path])
    to_make = [
        (path, old, new) for path, (old, new) in sorted(changes.items()) if new and not new.is_left_out
    ]
    for some in _in_portions(to_make):
        contents = read_blobs(source, contents_of(new for _, _, new in some))
        for path, old, new in some:
            content = contents[new.data.hex()] if new.kind == "file" else b""
            if len(content) != new.size:  # and the limits go by the sizes that a tree states
                raise LogFormatError(f"A snapshot of the workspace has a wrong size for {path!r:.200}.")
            restoration.make(path, old, new, content)
    restoration.set_the_folders_modes()


def fill(root: Path, entries: Entries, source: BlobSource) -> None:
    """Write a whole tree to an empty folder, as `restore` does. One that no folder could hold is refused."""
    require_within_limits(entries)
    for path, entry in entries.items():
        parent = path.rpartition("/")[0]
        is_in_a_folder = not parent or (parent in entries and entries[parent].kind == "folder")
        if not is_in_a_folder:
            raise LogFormatError(f"A snapshot of the workspace is damaged: {path!r:.200} is in no folder.")
        if entry.kind == "link" and (not entry.data or b"\0" in entry.data):
            raise LogFormatError(f"A snapshot of the workspace is damaged: {path!r:.200} links to no path.")
    restore(root, changes_between({}, entries), source)


def with_their_folders(changes: Changes, entries: Entries) -> Changes:
    """Add the folders that changes lie in, so that one gets its mode back if a crash has left it writable."""
    folders = {folder for path in changes for folder in folders_above(path)} & entries.keys()
    return {folder: Difference(entries[folder], entries[folder]) for folder in folders} | changes


def _in_portions(work: list[_Work]) -> Iterator[list[_Work]]:
    portion: list[_Work] = []
    size = 0
    for each in work:
        portion.append(each)
        size += each[2].size
        if size > _BYTES_AT_A_TIME:
            yield portion
            portion, size = [], 0
    yield portion


class _Restoration:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._real_folders: set[Path] = set()
        self._modes: dict[Path, int] = {}  # that folders get last, since one may forbid writing in it

    def clear(self, path: str, old: Entry | None, new: Entry | None) -> None:
        """Remove what is not to be there, unless what replaces it can do so in one step."""
        place = self._root / path
        if old is None or not self._open_up(place.parent):
            return
        if new is not None and (new.kind == "folder") == _is_a_folder(place):
            return
        if not _is_a_folder(place):
            if _has(place, old):
                place.unlink()
        elif old.kind == "folder" and self._open_up(place) and CACHES.issuperset(os.listdir(place)):
            shutil.rmtree(place)
            self._real_folders.discard(place)
            self._modes.pop(place, None)

    def make(self, path: str, old: Entry | None, new: Entry, content: bytes) -> None:
        """Put something in its place."""
        place = self._root / path
        if not self._open_up(place.parent):
            return
        is_free = not os.path.lexists(place)
        comes_in_one_step = old is not None and (old.kind == "folder") == (new.kind == "folder")
        if is_free and comes_in_one_step:  # so somebody has removed it
            return
        if new.kind == "folder":
            self._make_a_folder(place, old, new)
        elif is_free or (old is not None and _has(place, old)):
            _put(place, new, content)

    def _make_a_folder(self, place: Path, old: Entry | None, new: Entry) -> None:
        """It keeps a mode that somebody else has given it."""
        if not os.path.lexists(place):
            place.mkdir(stat.S_IRWXU)
        if self._open_up(place):
            was_a_folder = old is not None and old.kind == "folder"
            first_mode = old.mode if old is not None and was_a_folder else stat.S_IRWXU
            own_modes = (first_mode, first_mode | stat.S_IRWXU, new.mode | stat.S_IRWXU)
            if self._modes.get(place, place.stat().st_mode) & 0o777 in own_modes:
                self._modes[place] = new.mode

    def set_the_folders_modes(self) -> None:
        for folder in sorted(self._modes, reverse=True):
            special_bits = stat.S_IMODE(folder.stat().st_mode) & ~0o777
            mode = special_bits | self._modes[folder] & 0o777
            if mode != stat.S_IMODE(folder.stat().st_mode):  # it may be another user's
                folder.chmod(mode)

    def _open_up(self, folder: Path) -> bool:
        """Make a folder writable for now. Say whether it is one, with no link on the way to it."""
        unchecked = []
        while folder not in self._real_folders:
            unchecked.append(folder)
            if folder == self._root:
                break
            folder = folder.parent
        return all(self._open_up_alone(each) for each in reversed(unchecked))

    def _open_up_alone(self, folder: Path) -> bool:
        if not _is_a_folder(folder):
            return False
        if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
            mode = self._modes[folder] = stat.S_IMODE(folder.stat().st_mode)
            folder.chmod(mode | stat.S_IRWXU)
        (folder / _DRAFT).unlink(missing_ok=True)
        self._real_folders.add(folder)
        return True


def _is_a_folder(place: Path) -> bool:
    return os.path.isdir(place) and not os.path.islink(place)


def _has(place: Path, entry: Entry) -> bool:
    """Whether what is at a place, which is no folder, is as an entry says. What is ignored never is."""
    try:
        status = place.lstat()
    except FileNotFoundError:
        return False
    if entry.kind == "link":
        return stat.S_ISLNK(status.st_mode) and os.readlink(os.fsencode(place)) == entry.data
    if entry.kind == "unstored":
        return entry.is_the_agents and entry.data == mark_of_the_unstored(status)
    is_as_long = entry.kind == "file" and stat.S_ISREG(status.st_mode) and status.st_size == entry.size
    # A kill may have come while it was opened up.
    if not is_as_long or status.st_mode & 0o777 not in (entry.mode, entry.mode | stat.S_IRUSR):
        return False
    with opened_up(place, status):
        return sha256(place.read_bytes()).digest() == entry.data


def _put(place: Path, entry: Entry, content: bytes) -> None:
    """Put a file or a link in its place, in one step."""
    draft = place.with_name(_DRAFT)
    if entry.kind == "link":
        os.symlink(entry.data, draft)
    else:
        _write_a_new_file(draft, content, entry.mode)
    if os.geteuid() == 0 and os.path.lexists(place):
        was = place.lstat()
        os.lchown(draft, was.st_uid, was.st_gid)
    draft.replace(place)


def _write_a_new_file(place: Path, content: bytes, mode: int) -> None:
    with open(os.open(place, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content)
        os.fchmod(file.fileno(), mode & 0o777)
