"""Looking at a folder, to make a tree of it."""

import os
import stat
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import ExitStack
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec.structs import replace

from elsai._workspace.paths import is_temporary
from elsai._workspace.patterns import IgnoreFile, is_ignored
from elsai._workspace.snapshots.aliases import Inode, inode_of, with_known_aliases, with_new_aliases
from elsai._workspace.snapshots.hashes import Hashes
from elsai._workspace.snapshots.modes import is_shut, opened_up
from elsai._workspace.snapshots.trees import (
    MAX_ENTRIES,
    MAX_TOTAL_BYTES,
    Entries,
    Entry,
    mark_of_the_unstored,
)
from elsai._workspace.view import CACHES, MAX_FILE_BYTES
from elsai.errors import ConfigError

_MAX_FOLDER_PATH_BYTES = 3000  # Linux opens no path over 4,096, with the root before it and a name after it
_ONE_TOO_MANY = b"too many"


class TooLargeError(ConfigError):
    """A folder has more than a snapshot may."""


class Rules(NamedTuple):
    """What a scan leaves out, besides special files, setuid ones and those that are too large.

    With `follows_git`, that is `.git`, and the new paths that a `.gitignore` names, unless they are `wanted`.
    With `is_after_a_call`, what is newly left out is the agent's. Without `hides_more`, `is_hidden` is as
    it was for the previous entries.
    """

    is_hidden: Callable[[str], bool]
    follows_git: bool
    is_after_a_call: bool = False
    wanted: Collection[str] = ()
    hides_more: bool = True


class Scan(NamedTuple):
    """What a folder has, and the contents that had to be read for that, by their hashes.

    `linked_elsewhere` are the files with a hard link that the scan has not met.
    """

    entries: Entries
    contents: dict[str, bytes]
    linked_elsewhere: frozenset[str] = frozenset()


def scan(root: Path, hashes: Hashes, previous: Entries | None, rules: Rules) -> Scan:
    """Look at a folder that had the `previous` entries, if it has been seen before. This blocks.

    If it has grown past the limits, what is new is left out, so that the agent can still clear it away.
    """
    walk = _Walk(root, hashes, previous or {}, rules, takes_new_paths=True)
    try:
        found = walk.run()
    except TooLargeError:
        if previous is None:
            raise
        walk = _Walk(root, hashes, previous, rules, takes_new_paths=False)
        found = walk.run()
    entries = with_known_aliases(found.entries, previous or {})
    if not rules.is_after_a_call:
        entries = with_new_aliases(root, entries, previous or {}, walk.hard_links, rules.is_hidden)
    linked_elsewhere = frozenset(path for path in walk.linked_elsewhere() if _is_a_file(entries.get(path)))
    return Scan(entries, found.contents, linked_elsewhere)


def _is_a_file(entry: Entry | None) -> bool:
    return entry is not None and entry.kind == "file"


class _Walk:
    """One scan. It reads no file until it has listed them all, so that too much is refused quickly."""

    def __init__(
        self, root: Path, hashes: Hashes, previous: Entries, rules: Rules, *, takes_new_paths: bool
    ) -> None:
        self.hard_links: dict[str, Inode] = {}
        self._link_counts: dict[Inode, int] = {}
        self._room_to_grow = MAX_TOTAL_BYTES - sum(entry.size for entry in previous.values())
        self._root = root
        self._hashes = hashes
        self._previous = previous
        self._rules = rules
        self._takes_new_paths = takes_new_paths
        self._entries: Entries = {}
        self._unread: dict[str, os.stat_result] = {}
        self._total_bytes = 0
        self._folders: list[tuple[str, tuple[IgnoreFile, ...]]] = [("", ())]
        self._shut_folders: tuple[str, ...] = ()
        self._modes_to_put_back = ExitStack()

    def run(self) -> Scan:
        with self._modes_to_put_back:
            while self._folders:
                self._list(*self._folders.pop())
            return self._read_the_files()

    def linked_elsewhere(self) -> list[str]:
        met = Counter(self.hard_links.values())
        return [path for path, inode in self.hard_links.items() if met[inode] < self._link_counts[inode]]

    def _read_the_files(self) -> Scan:
        contents = {}
        for path, status in self._unread.items():
            try:
                entry, content = self._read(path, status)
            except FileNotFoundError:
                continue
            except OSError:
                self._entries[path] = self._unstored(path, status)
            else:
                self._entries[path] = entry
                contents[entry.data.hex()] = content
        return Scan(self._entries, contents)

    def _read(self, path: str, status: os.stat_result) -> tuple[Entry, bytes]:
        if not self._has_the_agent_shut(path, status):
            return self._hashes.read(path)
        with opened_up(self._root / path, status):
            entry, content = self._hashes.read(path)
        return replace(entry, mode=status.st_mode & 0o777), content

    def _has_the_agent_shut(self, path: str, status: os.stat_result) -> bool:
        """What a person has made unreadable is left out. What a call has must be kept, to be taken back."""
        if not is_shut(status):
            return False
        before = self._previous.get(path)
        if before is not None and before.is_left_out:
            return False
        return self._rules.is_after_a_call or (before is not None and before.mode == status.st_mode & 0o777)

    def _list(self, folder: str, ignore_files: tuple[IgnoreFile, ...]) -> None:
        prefix = f"{folder}/" if folder else ""
        try:
            found = _statuses_in(f"{self._root}/{folder}")
        except OSError as error:
            if not folder:
                raise ConfigError(f"The workspace {self._root} cannot be read: {error.strerror}.") from None
            self._entries[folder] = self._left_out(folder, "unstored")
            return
        if self._rules.follows_git and ".gitignore" in found and stat.S_ISREG(found[".gitignore"].st_mode):
            ignore_files += (IgnoreFile(self._root / folder / ".gitignore", prefix),)
        for name, status in found.items():
            path = prefix + name
            if status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode):
                self.hard_links[path] = inode_of(status)
                self._link_counts[inode_of(status)] = status.st_nlink
            if (known := self._if_unchanged(path, status)) is not None:
                self._entries[path] = known
                self._total_bytes += known.size
                continue
            is_folder = stat.S_ISDIR(status.st_mode)
            is_passed_over = name in CACHES if is_folder else is_temporary(name)
            if not is_passed_over:
                self._take(path, status, is_folder, ignore_files)
        self._require_room()

    def _if_unchanged(self, path: str, status: os.stat_result) -> Entry | None:
        """Give a file that is as the last snapshot has it, which nearly all are, and is still not hidden."""
        before = self._previous.get(path)
        if before is None or before != self._hashes.entry_if_known(path, status):
            return None
        is_hidden_by_now = self._rules.hides_more and self._rules.is_hidden(path)
        return None if is_hidden_by_now else before

    def _take(
        self, path: str, status: os.stat_result, is_folder: bool, ignore_files: tuple[IgnoreFile, ...]
    ) -> None:
        before = self._previous.get(path)
        if self._is_ignored(path, before, is_folder, ignore_files):
            self._entries[path] = self._left_out(path, "ignored")
        elif self._is_one_too_many(before):
            self._entries[path] = self._left_out(path, "unstored", _ONE_TOO_MANY)
        elif _is_setuid_file(status) or not self._find_room_for(before, status):
            self._entries[path] = self._unstored(path, status)
        elif is_folder and len(os.fsencode(path)) > _MAX_FOLDER_PATH_BYTES:
            self._entries[path] = self._left_out(path, "unstored")
        elif is_folder:
            self._entries[path] = Entry("folder", status.st_mode & 0o777)
            self._folders.append((path, ignore_files))
            if self._has_the_agent_shut(path, status):
                self._modes_to_put_back.enter_context(opened_up(self._root / path, status))
                self._shut_folders += (f"{path}/",)
        elif stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES:
            self._total_bytes += status.st_size
            known = self._hashes.entry_if_known(path, status)
            if known is None or path.startswith(self._shut_folders):  # where it could not be read later
                self._unread[path] = status
            else:
                self._entries[path] = known
        elif stat.S_ISLNK(status.st_mode):
            self._take_link(path)
        else:
            self._entries[path] = self._unstored(path, status)

    def _is_ignored(
        self, path: str, before: Entry | None, is_folder: bool, ignore_files: tuple[IgnoreFile, ...]
    ) -> bool:
        """A path stays in or out, whatever a `.gitignore` comes to say, since the agent can change that."""
        rules = self._rules
        as_matched = f"{path}/" if is_folder else path
        if rules.is_hidden(as_matched):
            return True
        if before is not None:
            return before.kind == "ignored"
        if not rules.follows_git or path in rules.wanted:
            return False
        return path.rpartition("/")[2] == ".git" or is_ignored(as_matched, ignore_files)

    def _is_one_too_many(self, before: Entry | None) -> bool:
        if before is None:
            return not self._takes_new_paths
        return before.kind == "unstored" and before.data == _ONE_TOO_MANY

    def _find_room_for(self, before: Entry | None, status: os.stat_result) -> bool:
        """In a folder that is past its limits, the files that it had may grow only as far as those."""
        is_storable = stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES
        if self._takes_new_paths or before is None or not is_storable:
            return True
        growth = status.st_size - before.size
        if growth > max(self._room_to_grow, 0):
            return False
        self._room_to_grow -= growth
        return True

    def _take_link(self, path: str) -> None:
        try:
            self._entries[path] = Entry("link", data=os.fsencode(os.readlink(f"{self._root}/{path}")))
        except OSError:  # it has just gone
            return

    def _unstored(self, path: str, status: os.stat_result) -> Entry:
        return self._left_out(path, "unstored", mark_of_the_unstored(status))

    def _left_out(self, path: str, kind: Literal["ignored", "unstored"], data: bytes = b"") -> Entry:
        before = self._previous.get(path)
        was_left_out = before is not None and before.is_left_out
        is_the_agents = before.is_the_agents if before and was_left_out else self._rules.is_after_a_call
        return Entry(kind, data=data, is_the_agents=is_the_agents)

    def _require_room(self) -> None:
        has_too_many = len(self._entries) + len(self._unread) > MAX_ENTRIES
        is_too_large = has_too_many or self._total_bytes > MAX_TOTAL_BYTES
        if is_too_large and self._takes_new_paths:
            raise TooLargeError(
                f"The workspace {self._root} has over {MAX_ENTRIES:,} files and folders, or over "
                f"{MAX_TOTAL_BYTES // 10**6} MB. Choose a smaller folder, or list what the agent need not "
                "change in a .gitignore."
            )


def _is_setuid_file(status: os.stat_result) -> bool:
    """No snapshot has that bit, and the agent must not change a program that runs with its owner's rights."""
    return bool(status.st_mode & stat.S_ISUID) and stat.S_ISREG(status.st_mode)


def _statuses_in(folder: str) -> dict[str, os.stat_result]:
    """Asking by descriptor spares the kernel a walk down the path for each file."""
    statuses = {}
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        for name in os.listdir(descriptor):
            try:
                statuses[name] = os.lstat(name, dir_fd=descriptor)
            except FileNotFoundError:
                continue
    finally:
        os.close(descriptor)
    return statuses
