"""Where a workspace's files are while a run has them: in the user's folder, or in a private one.

The user's folder is the truth, and the log follows it. A private folder is only a copy of what the log has.
All of this blocks.
"""

import os
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from elsai._workspace.file_tools.replacing import clear_last_write
from elsai._workspace.patterns import matcher
from elsai._workspace.snapshots.call_marks import Call, CallMark
from elsai._workspace.snapshots.hashes import Hashes
from elsai._workspace.snapshots.local import FolderLock, name_for, own_folder, remove_folder
from elsai._workspace.snapshots.restoring import fill
from elsai._workspace.snapshots.scanning import Rules, Scan, scan
from elsai._workspace.snapshots.trees import Changes, Entries, changes_between
from elsai.errors import ConfigError
from elsai.runtime.files.snapshots import ChangedMeanwhileError, Snapshots
from elsai.runtime.files.store_files import take_the_journals_name
from elsai.stores import Store

_TRIES_AT_A_SCAN = 3
_SECONDS_TO_TAKE_A_LOCK = 60


class Place(ABC):
    """A workspace's folder, for the length of one run."""

    root: Path
    linked_elsewhere: frozenset[str] = frozenset()
    """The files that had a hard link outside it when it was last scanned."""

    @abstractmethod
    def lock_if_free(self) -> bool:
        """Keep other runs from writing, unless one is. Say whether that could be done."""

    @abstractmethod
    def unlock(self) -> None:
        """Let them write again."""

    @abstractmethod
    def catch_up(self, snapshots: Snapshots) -> None:
        """Add to the snapshots what the log has yet to hear of. It takes the lock."""

    @abstractmethod
    def make_ready(self, entries: Entries) -> None:
        """Have `root` hold these entries, which the log has: at first, and after a call that was cut off."""

    @abstractmethod
    def during(self, call: Call, snapshots: Snapshots) -> AbstractContextManager[None]:
        """Give a `with` block for a call that may write."""

    @abstractmethod
    def take_changes(self, snapshots: Snapshots, call: Call) -> Changes:
        """Add to the snapshots what has changed during a call, and give the call's own changes."""

    @abstractmethod
    def note_logged(self) -> None:
        """Hear that those are in the log."""

    @abstractmethod
    def mounts_for(self, entries: Entries) -> dict[str, Path]:
        """Say where the paths really are that snapshots leave out, and that `root` therefore lacks."""

    @abstractmethod
    def close(self) -> None:
        """Hear that the run is over."""


class UsersFolder(Place):
    """A folder in which people and other sessions work too. `hidden` are patterns."""

    def __init__(self, root: Path, hidden: tuple[str, ...], store: Store, log: str) -> None:
        self.root = root
        self._rules = Rules(matcher(hidden), follows_git=True)
        self._lock = FolderLock(root)
        self._hashes = Hashes(root, own_folder("hashes") / name_for(str(root)))
        self._mark = CallMark(root, store.identity, log)
        self._hidden = hidden
        self._store = store
        self._seen: Entries = {}

    def lock_if_free(self) -> bool:
        """Lock the folder itself."""
        try:
            return self._lock.acquire_if_free()
        except OSError as error:
            raise ConfigError(
                f"The workspace {self.root} is not a folder that can be read: {error.strerror}."
            ) from None

    def unlock(self) -> None:
        """Unlock it."""
        self._lock.release()

    def catch_up(self, snapshots: Snapshots) -> None:
        """First take the changes of a call that was cut off, and then anybody else's."""
        self._mark.wait_out_the_others()
        own: Changes = {}
        if (call := self._mark.call_after(snapshots.follows)) is not None:
            changes, contents = self._look(snapshots, self._rules_after(call))
            own = self._mark.changes_of(call, changes, contents)
            clear_last_write(self.root)
            snapshots.add("call", own, contents, call)
        if not own:
            self._mark.remove()
        snapshots.add("outside", *self._look(snapshots, self._rules))

    def make_ready(self, entries: Entries) -> None:
        """It always is."""

    def during(self, call: Call, snapshots: Snapshots) -> AbstractContextManager[None]:
        """Mark the call, in case it is cut off."""
        take_the_journals_name(self.root, self._store)
        return self._mark.during(call, snapshots.follows)

    def take_changes(self, snapshots: Snapshots, call: Call) -> Changes:
        """The rest is somebody else's, and the next `catch_up` finds it."""
        changes, contents = self._look(snapshots, self._rules_after(call))
        own = self._mark.note_changes(call.own_among(changes))
        snapshots.add("call", own, contents, call)
        return own

    def note_logged(self) -> None:
        """Remove the call's mark."""
        self._mark.remove()

    def mounts_for(self, entries: Entries) -> dict[str, Path]:
        """It has them all."""
        return {}

    def close(self) -> None:
        """Spare the next run from reading the files."""
        self._hashes.save(set(self._seen))

    def _rules_after(self, call: Call) -> Rules:
        return self._rules._replace(is_after_a_call=True, wanted=call.paths())

    def _look(self, snapshots: Snapshots, rules: Rules) -> tuple[Changes, dict[str, bytes | None]]:
        rules = rules._replace(hides_more=snapshots.last_hidden != self._hidden)

        def look(previous: Entries | None) -> Scan:
            found = scan(self.root, self._hashes, previous, rules)
            self._seen = found.entries
            self.linked_elsewhere = found.linked_elsewhere
            return found

        return _changes_found_by(look, snapshots, self._hashes)


class PrivateFolder(Place):
    """A temporary folder, made at its first use. It begins as a copy of `source`, if there is one."""

    def __init__(self, source: UsersFolder | None, hidden: tuple[str, ...], store: Store) -> None:
        self._source = source
        self._rules = Rules(matcher(hidden), follows_git=False, is_after_a_call=True)
        self._store = store
        self._lock: FolderLock | None = None  # which shows that its process lives

    def lock_if_free(self) -> bool:
        """No other run knows of it."""
        return True

    def unlock(self) -> None:
        """No other run knows of it."""

    def catch_up(self, snapshots: Snapshots) -> None:
        """Only a log that has no files yet has anything to hear of."""
        if snapshots.tree is not None:
            return
        if self._source is None:
            snapshots.add("outside", {}, {})
        else:
            self._source.catch_up(snapshots)
            self._source.close()

    def make_ready(self, entries: Entries) -> None:
        """Write the files to a new folder, since a call's changes to the last may never have been logged."""
        self.close()
        self._make_a_folder()
        fill(self.root, entries, self._store)

    def during(self, call: Call, snapshots: Snapshots) -> AbstractContextManager[None]:
        """It needs no mark, since the folder of a call that is cut off is thrown away."""
        return nullcontext()

    def take_changes(self, snapshots: Snapshots, call: Call) -> Changes:
        """They are all the call's. What is mounted is not in the folder, and has not gone."""

        def look(previous: Entries | None) -> Scan:
            lasting = {path: entry for path, entry in (previous or {}).items() if not entry.is_the_agents}
            found = scan(self.root, self._hashes, lasting, self._rules)
            for path, entry in lasting.items():
                parent = found.entries.get(path.rpartition("/")[0])
                has_its_folder = "/" not in path or (parent is not None and parent.kind == "folder")
                if entry.is_left_out and has_its_folder:
                    found.entries.setdefault(path, entry)
            return found

        changes, contents = _changes_found_by(look, snapshots, self._hashes)
        snapshots.add("call", changes, contents, call)
        return changes

    def note_logged(self) -> None:
        """It has no mark to remove."""

    def mounts_for(self, entries: Entries) -> dict[str, Path]:
        """Give those that the source still has. A tree may be an import, so no link in a path is followed."""
        if self._source is None:
            return {}
        paths = (path for path, entry in entries.items() if entry.is_left_out and not entry.is_the_agents)
        places = {path: self._source.root / path for path in paths}
        return {path: place for path, place in places.items() if place.exists() and place.resolve() == place}

    def close(self) -> None:
        """Remove the folder."""
        if self._lock is not None:
            remove_folder(self._holder)
            self._lock.release()
            self._lock = None

    def _make_a_folder(self) -> None:
        """The lock is on a folder around it, which no command can reach."""
        copies = own_folder("copies")
        _remove_those_of_dead_runs(copies)
        self._holder = Path(tempfile.mkdtemp(dir=copies))
        self._lock = FolderLock(self._holder)
        self._lock.acquire_if_free()
        self.root = self._holder / "workspace"
        self.root.mkdir()
        self._hashes = Hashes(self.root)


def _changes_found_by(
    look: Callable[[Entries | None], Scan], snapshots: Snapshots, hashes: Hashes
) -> tuple[Changes, dict[str, bytes | None]]:
    previous = snapshots.entries()
    for _ in range(_TRIES_AT_A_SCAN):
        found = look(previous)
        changes = changes_between(previous or {}, found.entries)
        with suppress(ChangedMeanwhileError):
            return changes, snapshots.contents_for(changes, found.contents, hashes)
    raise ConfigError("The workspace's files keep changing while they are read. Try again when they rest.")


def _remove_those_of_dead_runs(copies: Path) -> None:
    for folder in copies.iterdir():
        lock = FolderLock(folder)
        with suppress(OSError):  # as when another process is doing the same
            may_be_new = os.stat(folder).st_mtime > time.time() - _SECONDS_TO_TAKE_A_LOCK
            if not may_be_new and lock.acquire_if_free():
                remove_folder(folder)
        lock.release()
