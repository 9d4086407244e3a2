"""Hiding the other names of what is hidden: what a hidden link leads to, and a hidden file's hard links.

A snapshot leaves them out, and names each in the `data` of an ignored entry. So a copy hides them too.
"""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from elsai._workspace.paths import enclosing
from elsai._workspace.snapshots.trees import Entries, Entry

Inode: TypeAlias = tuple[int, int]


def inode_of(status: os.stat_result) -> Inode:
    """Give what all the hard links of a file have in common."""
    return status.st_dev, status.st_ino


def aliases_in(entries: Entries) -> frozenset[str]:
    """Give the paths that a snapshot hides, though no pattern may name them."""
    return frozenset(os.fsdecode(entry.data) for entry in entries.values() if _names_an_alias(entry))


def with_known_aliases(entries: Entries, previous: Entries) -> Entries:
    """Keep an alias hidden when its link is gone, since it still has the secret."""
    still_ignored = (path for path, entry in entries.items() if entry.kind == "ignored")
    known = [path for path in still_ignored if path in previous and _names_an_alias(previous[path])]
    return entries | {path: previous[path] for path in known}


def with_new_aliases(
    root: Path,
    entries: Entries,
    previous: Entries,
    hard_links: Mapping[str, Inode],
    is_hidden: Callable[[str], bool],
) -> Entries:
    """Leave out the aliases among a folder's entries. `hard_links` are its files that have several names.

    The agent's own links count for nothing, or it could put any file beyond the reach of a rewind.
    """
    ignored = [path for path, entry in entries.items() if entry.kind == "ignored" and not entry.is_the_agents]
    new_links = [path for path, entry in entries.items() if entry.kind == "link" and path not in previous]
    # A pattern for a folder does not match a link to one, which is meant all the same.
    hidden = {
        path for path in ignored + new_links if is_hidden(f"{path}/" if os.path.isdir(root / path) else path)
    }
    targets = {path: target for path in hidden if (target := _target_of(root, path)) is not None}
    aliases = set(targets.values())
    if hard_links:
        secrets = {inode for path in hidden for inode in _inodes_at(root / path)}
        aliases |= {path for path, inode in hard_links.items() if inode in secrets and path not in hidden}
    if not aliases:
        return entries

    # A link names its target too, which has no entry if it lies in an ignored folder.
    naming = targets | {path: path for path in aliases if path in entries}
    marked = entries | {path: Entry("ignored", data=os.fsencode(alias)) for path, alias in naming.items()}
    return {path: entry for path, entry in marked.items() if not _is_below(path, aliases)}


def _names_an_alias(entry: Entry) -> bool:
    return entry.kind == "ignored" and bool(entry.data)


def _is_below(path: str, folders: Collection[str]) -> bool:
    return enclosing(path.rpartition("/")[0], folders) is not None


def _target_of(root: Path, path: str) -> str | None:
    """Give where a link leads, if that is within the workspace."""
    if not os.path.islink(root / path):
        return None
    target = Path(os.path.realpath(root / path))
    return target.relative_to(root).as_posix() if root in target.parents else None


def _inodes_at(place: Path) -> Iterator[Inode]:
    """Give those of a file, or of all the files in a folder."""
    in_it = (Path(folder, name) for folder, _, names in os.walk(place) for name in names)
    for file in (place, *in_it):
        with suppress(OSError):
            yield inode_of(os.stat(file))
