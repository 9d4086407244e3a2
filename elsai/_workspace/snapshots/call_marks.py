"""Telling a call's changes from a person's, when a cancel or a crash has kept them from being logged.

While a call may write, a file on this machine marks it, and afterwards that file lists what it has changed.
If its process is killed before that, times must tell: the mark is touched ten times a second, so it says when
the call ended, and what has changed since is somebody else's. With no such file, everything is.
"""

import os
import stat
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from elsai._workspace.paths import folders_above
from elsai._workspace.snapshots.local import name_for, own_folder
from elsai._workspace.snapshots.trees import Changes, Difference, Entry

_TOUCH_SECONDS = 0.1
_MARGIN_NS = 250_000_000
_TICK_NS = 20_000_000  # files' times may lag the clock by so much

OVERWRITTEN = Entry("unstored", data=b"overwritten", is_the_agents=True)
"""What a call had written, where somebody else has changed it before it was stored."""

PERHAPS_REMOVED = Entry("unstored", data=b"perhaps removed", is_the_agents=True)
"""What is gone, by a killed command or else by somebody since. As both have a part, a rewind refuses."""


class Call(Struct, frozen=True):
    """A call that may write: its idempotency key, its tool, and the one path that it is for, if any."""

    key: str
    tool: str
    path: str | None = None

    def paths(self) -> list[str]:
        """List that path, with the folders that may have to be made for it."""
        return [] if self.path is None else [self.path, *folders_above(self.path)]

    def own_among(self, changes: Changes) -> Changes:
        """Give those of the changes during the call that it may have made."""
        if self.path is None:
            return changes
        its_own = {path: changes[path] for path in self.paths() if path in changes}
        return {path: each for path, each in its_own.items() if _is_as_a_write_leaves_it(each)}


def _is_as_a_write_leaves_it(difference: Difference) -> bool:
    """A write removes nothing, and changes no mode."""
    old, new = difference
    if old is None or new is None:
        return new is not None
    return old.kind != "folder" and (old.is_left_out or old.mode == new.mode or new.is_left_out)


class _Marked(Struct, frozen=True, array_like=True):
    """A mark's content. Paths are bytes, since they need not be UTF-8."""

    key: str
    tool: str
    path: bytes | None
    follows: str
    folder_inode: int
    began_ns: int = 0
    changes: dict[bytes, Difference] | None = None


class CallMark:
    """The mark of one log's last call in the folder `root`."""

    def __init__(self, root: Path, store_identity: object, log: str) -> None:
        self._file = own_folder("calls") / f"{name_for(str(root))}-{name_for(str(store_identity), log)}"
        self._root = root

    @contextmanager
    def during(self, call: Call, follows: str) -> Iterator[None]:
        """Keep the mark fresh within this block. `follows` names the last snapshot that is logged."""
        path = None if call.path is None else os.fsencode(call.path)
        self._file.touch()  # for the time by the clock that files have theirs from
        began = self._file.stat().st_mtime_ns
        self._write(_Marked(call.key, call.tool, path, follows, self._root.stat().st_ino, began))
        has_ended = threading.Event()
        threading.Thread(target=self._touch_until, args=[has_ended], name="elsai-mark", daemon=True).start()
        try:
            yield
        finally:
            has_ended.set()
            self._touch()

    def note_changes(self, changes: Changes) -> Changes:
        """Keep the changes during the call until they are logged, and give them.

        They are not its own if another folder has taken the root's place.
        """
        if (marked := self._read()) is None:  # as when somebody has cleared the temporary folder
            return changes
        if marked.folder_inode != self._root.stat().st_ino:
            changes = {}
        self._write(replace(marked, changes={os.fsencode(path): each for path, each in changes.items()}))
        return changes

    def call_after(self, snapshot: str) -> Call | None:
        """Give the call that is marked, unless it is logged by now, or was in an earlier log of this name."""
        marked = self._read()
        if marked is None or marked.follows != snapshot:
            return None
        return Call(marked.key, marked.tool, None if marked.path is None else os.fsdecode(marked.path))

    def changes_of(self, call: Call, since: Changes, at_hand: Collection[str]) -> Changes:
        """Give what the call has changed, given all that has `since` it began, and the contents `at_hand`."""
        marked = self._read()
        if marked is None or marked.folder_inode != self._root.stat().st_ino:
            return {}
        if marked.changes is None:
            ended = self._file.stat().st_mtime_ns + _MARGIN_NS
            return _Times(self._root, marked.began_ns, ended, since).select(call.own_among(since))
        changes = {}
        for path, (old, new) in marked.changes.items():
            is_lost = new is not None and new.kind == "file" and new.data.hex() not in at_hand
            changes[os.fsdecode(path)] = Difference(old, OVERWRITTEN if is_lost else new)
        return changes

    def wait_out_the_others(self) -> None:
        """If another log's call here has just been killed, wait until no change can pass for one of its."""
        for file in self._file.parent.glob(f"{name_for(str(self._root))}-*"):
            with suppress(FileNotFoundError):
                left = file.stat().st_mtime_ns + _MARGIN_NS + _TICK_NS - time.time_ns()
                if file != self._file and left > 0:
                    time.sleep(min(left, _MARGIN_NS + _TICK_NS) / 1e9)

    def remove(self) -> None:
        """Say that the call's changes are logged."""
        self._file.unlink(missing_ok=True)

    def _read(self) -> _Marked | None:
        try:
            return msgspec.msgpack.decode(self._file.read_bytes(), type=_Marked)
        except (FileNotFoundError, msgspec.DecodeError):  # the latter was cut off before its call began
            return None

    def _write(self, marked: _Marked) -> None:
        draft = self._file.with_suffix(".draft")
        draft.write_bytes(msgspec.msgpack.encode(marked))
        draft.replace(self._file)

    def _touch_until(self, has_ended: threading.Event) -> None:
        while not has_ended.wait(_TOUCH_SECONDS):
            self._touch()

    def _touch(self) -> None:
        with suppress(OSError):
            os.utime(self._file)


class _Times:
    """Says which changes were made while a call ran, by the times that no program can set."""

    def __init__(self, root: Path, began: int, ended: int, all_changes: Changes) -> None:
        self._root = root
        self._began = began
        self._ended = ended
        self._all_changes = all_changes

    def select(self, changes: Changes) -> Changes:
        selected = {}
        parents = {path.rpartition("/")[0] for path in changes}  # which must stay folders
        for path, (old, new) in changes.items():
            if self._has_changed_in_time(path):
                selected[path] = Difference(old, new)
            elif new is None and old is not None and not old.is_left_out and path not in parents:
                selected[path] = Difference(old, PERHAPS_REMOVED)
        return selected

    def _has_changed_in_time(self, path: str) -> bool:
        """What is gone went no later than the nearest thing above it last changed.

        What is moved with a folder keeps its times. So below a folder that has changed later, they count only
        if they lie within the call, and that folder was there before.
        """
        *above, (_, last_change) = self._times_down_to(path)
        if last_change > self._ended:
            return False
        changed_later = [folder for folder, time in above if time > self._ended]
        if not changed_later:
            return True
        return last_change >= self._began and not any(map(self._is_new, changed_later))

    def _times_down_to(self, path: str) -> list[tuple[str, int]]:
        """Give the last change of the root, and of each step on the way to a path, as far as that goes."""
        times = [("", self._root.stat().st_ctime_ns)]
        with suppress(OSError):
            for step in (*reversed(folders_above(path)), path):
                status = (self._root / step).lstat()
                times.append((step, status.st_ctime_ns))
                if not stat.S_ISDIR(status.st_mode):
                    break
        return times

    def _is_new(self, folder: str) -> bool:
        if folder not in self._all_changes:
            return False
        old = self._all_changes[folder].old
        return old is None or old.kind != "folder"
