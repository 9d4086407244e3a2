"""Working out from a view what a sandbox must mount, so that no link can lead a mount astray."""

import os
import stat
import time
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from elsai._workspace.paths import enclosing, folders_above
from elsai._workspace.view import View
from elsai.errors import ConfigError

MAX_MOUNTS = 500
"""The most paths that one command can have protected, with the folders above them. Each takes a mount."""

_SETTLED_NANOSECONDS = 2_000_000_000
"""A folder that changed less long ago could change again, and keep its timestamp."""


class Protection:
    """What must be kept from one command. Making it reads the folders, and so blocks.

    - `read_only`, `hidden` and `pinned`: as in `ShellCommand`.
    - `mounted`: from a path in the workspace to what is mounted there.
    - `placeholders`: what to make for the time of the command, to mount on. Each is an absolute path, its
      kind ("folder", "file" or "link"), and a link's target.
    - `links`: the protected links, which are put back afterwards, since a mount would follow them. Each is an
      absolute path, the path in the workspace, and the target.
    """

    def __init__(self, view: View) -> None:
        self.read_only: list[str] = []
        self.hidden: list[str] = []
        self.mounted: dict[str, Path] = {}
        self.placeholders: list[tuple[str, str, str]] = []
        self.links: list[tuple[str, str, str]] = []
        self._view = view
        self._root = view.root.resolve()
        self._kept: set[str] = set()
        self._pinned: set[str] = set()
        self._made: set[str] = set()

        hidden = set(_find_hidden(self._root, "", view.is_hidden))
        for path in _outermost(view.mounted):
            if not enclosing(path, hidden):
                hidden |= self._mount(path, view.mounted[path])
        hidden |= self._files_behind_links(hidden)
        for path in _outermost({*view.read_only, *view.linked_elsewhere}):
            if not enclosing(path, hidden) and not enclosing(path, self._kept):
                self._make_read_only(path)
        for path in _outermost(hidden):
            self._hide(path)
        self.pinned = sorted(self._pinned)

    def source_of(self, path: str) -> Path:
        """Return where a path of the workspace really is."""
        if (top := enclosing(path, self.mounted)) is not None:
            return self.mounted[top] / Path(path).relative_to(top)
        return self._root / path

    def _mount(self, path: str, source: Path) -> set[str]:
        """Mount what a copy lacks, unless something else has taken its place. Return what is hidden in it."""
        folders = folders_above(path)[::-1]  # the outermost first, as they must be made
        original_folders = source.parents[: len(folders)] if source.as_posix().endswith(f"/{path}") else ()
        kind = _kind(source)
        if kind not in ("folder", "file", "link") or any(map(os.path.islink, original_folders)):
            return set()
        if self._view.is_hidden(f"{path}/" if kind == "folder" else path):
            return set()
        if any(self._view.is_hidden(f"{folder}/") for folder in folders):
            return set()
        needed = {**dict.fromkeys(folders, "folder"), path: kind}
        if any(_kind(self._root / each) not in (None, needed[each]) for each in needed):
            return set()
        if kind == "link" and os.path.lexists(self._root / path):
            return set()

        target = os.readlink(source) if kind == "link" else ""
        for each in needed:
            if each not in self._made and _kind(self._root / each) is None:
                self._made.add(each)
                self.placeholders.append((str(self._root / each), needed[each], target))
        if kind == "link":
            self.links.append((str(self._root / path), path, target))
        else:
            self.mounted[path] = source.resolve()
        self._keep(path)
        return set(_find_hidden(source, f"{path}/", self._view.is_hidden)) if kind == "folder" else set()

    def _files_behind_links(self, hidden: Collection[str]) -> set[str]:
        """Find the workspace's files that could be read through a hidden link."""
        files = set()
        for path in hidden:
            target = Path(os.path.realpath(self._root / path))
            if target.is_relative_to(self._root) and _kind(target) == "file":
                files.add(target.relative_to(self._root).as_posix())
        return files

    def _make_read_only(self, path: str) -> None:
        if any(_kind(self._root / folder) != "folder" for folder in reversed(folders_above(path))):
            return
        kind = _kind(self._root / path)
        if kind is None:
            return
        if kind == "link":
            self.links.append((str(self._root / path), path, os.readlink(self._root / path)))
        elif kind == "special":
            self.hidden.append(path)  # a named pipe can be written through a read-only mount
        else:
            self.read_only.append(path)
        self._keep(path)

    def _hide(self, path: str) -> None:
        source = self.source_of(path)
        kind = _kind(source)
        if kind is None:
            return
        if kind != "link":
            self.hidden.append(f"{path}/" if kind == "folder" else path)
        elif not enclosing(path, self._kept):
            self.links.append((str(source), path, os.readlink(source)))
        self._keep(path)

    def _keep(self, path: str) -> None:
        """Count a protected path, and pin the folders above it."""
        if not enclosing(path, self._kept):
            self._pinned.update(folders_above(path))
        self._kept.add(path)
        if len(self._kept) + len(self._pinned) > MAX_MOUNTS:
            raise ConfigError(
                f"The command was not run: the sandbox can protect {MAX_MOUNTS} paths, with the folders "
                f"above them, and the workspace has more that are ignored or hidden, such as {path!r}. "
                "List those that commands may change in the workspace's writable=, delete them, or gather "
                "them in a folder that is ignored or hidden as a whole, which counts as one."
            )


def _kind(path: Path) -> str | None:
    try:
        mode = path.lstat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        return None
    except PermissionError:
        raise ConfigError(f"The command was not run: there is no permission to look at {path}.") from None
    kinds = {stat.S_IFDIR: "folder", stat.S_IFREG: "file", stat.S_IFLNK: "link"}
    return kinds.get(stat.S_IFMT(mode), "special")


def _outermost(paths: Collection[str]) -> Iterator[str]:
    for path in sorted(paths):
        if not any(folder in paths for folder in folders_above(path)):
            yield path


class _Listing(NamedTuple):
    """What one folder holds: its hidden paths, and the names of its other folders."""

    version: tuple[int, int, int]
    hidden: list[str]
    folders: list[str]


@lru_cache(maxsize=64)
def _listings(top: Path, prefix: str, is_hidden: Callable[[str], bool]) -> dict[str, _Listing]:
    """What the last search of a tree found, by folder."""
    return {}


def _find_hidden(top: Path, prefix: str, is_hidden: Callable[[str], bool]) -> list[str]:
    """List the hidden paths of a tree that the workspace has at `prefix`. Only changed folders are read.

    A folder that cannot be searched counts as hidden, since a command could change its mode and look inside.
    """
    known = _listings(top, prefix, is_hidden)
    settled = {}
    settled_before = time.time_ns() - _SETTLED_NANOSECONDS
    found = []
    waiting = [(str(top), prefix)]
    while waiting:
        folder, path = waiting.pop()
        try:
            status = os.stat(f"{folder}/.")  # with the dot, this needs the permission to search it
            version = (status.st_dev, status.st_ino, status.st_ctime_ns)
            listing = known.get(path)
            if listing is None or listing.version != version:
                listing = _Listing(version, *_read_folder(folder, path, is_hidden))
        except OSError as error:
            if not path:
                raise ConfigError(f"The workspace's folder cannot be read: {error}") from None
            found.append(path.removesuffix("/"))
            continue
        if status.st_ctime_ns < settled_before:
            settled[path] = listing
        found += listing.hidden
        waiting += [(f"{folder}/{name}", f"{path}{name}/") for name in listing.folders]
    known.clear()
    known.update(settled)
    return found


def _read_folder(folder: str, path: str, is_hidden: Callable[[str], bool]) -> tuple[list[str], list[str]]:
    hidden, folders = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            if is_hidden(f"{path}{entry.name}/" if is_folder else f"{path}{entry.name}"):
                hidden.append(f"{path}{entry.name}")
            elif is_folder:
                folders.append(entry.name)
    return hidden, folders
