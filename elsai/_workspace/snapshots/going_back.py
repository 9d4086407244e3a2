"""Working out how to undo an agent's changes to a folder in which others work too."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from elsai._workspace.paths import folders_above
from elsai._workspace.snapshots.modes import needed_to_read
from elsai._workspace.snapshots.trees import Changes, Difference, Entries, Entry, with_changes


class Step(NamedTuple):
    """One change to the folder, and whether the agent made it."""

    changes: Changes
    is_the_agents: bool


class WayBack(NamedTuple):
    """The changes that undo the agent's, unless somebody else's work at the `conflicts` would be lost."""

    changes: Changes
    conflicts: list[str]


def way_back(steps: Iterable[Step], now: Entries) -> WayBack:
    """Undo the agent's steps, which with the others have led to `now`."""
    originals: dict[str, Entry | None] = {}  # of the paths that differ because of the agent
    agents_own: dict[str, Entry | None] = {}  # the last that each had before anybody else changed it
    conflicts: set[str] = set()
    for changes, is_the_agents in steps:
        for path, (old, new) in changes.items():
            if is_the_agents:
                originals.setdefault(path, old)
            elif path in originals and not _has_only_been_opened_up(old, new):
                conflicts.add(path)
            if is_the_agents and path not in conflicts:
                agents_own[path] = new
            elif path in originals and agents_own[path] == new:  # it has been put back
                conflicts.discard(path)
            if path in originals and originals[path] == new:
                del originals[path]
                conflicts.discard(path)

    changes = {path: Difference(now.get(path), original) for path, original in originals.items()}
    changes = {path: each for path, each in changes.items() if _can_be_made(each)}
    conflicts &= changes.keys()
    _keep_folders_in_use(changes, now, conflicts)
    return WayBack(changes, sorted(conflicts))


def _has_only_been_opened_up(old: Entry | None, new: Entry | None) -> bool:
    """A scan does that for a moment to what the agent has made unreadable, and may be killed just then."""
    if old is None or old.kind not in ("file", "folder"):
        return False
    return new == replace(old, mode=old.mode | needed_to_read(is_a_folder=old.kind == "folder"))


def _can_be_made(difference: Difference) -> bool:
    """What was left out cannot be brought back, and what is ignored may hold anybody's work by now."""
    current, original = difference
    if original is not None and original.is_left_out:
        return False
    return current is None or current.kind != "ignored"


def _keep_folders_in_use(changes: Changes, now: Entries, conflicts: set[str]) -> None:
    """Leave a folder of the agent's if anything else is in it. Any other path that has none is a conflict."""
    target = with_changes(now, changes)
    for path in list(target):
        parent = path.rpartition("/")[0]
        if not parent or _is_a_folder(target.get(parent)):
            continue
        for folder in folders_above(path):
            if folder not in target and _is_a_folder(now.get(folder)):
                target[folder] = now[folder]
                del changes[folder]
                conflicts.discard(folder)
            elif not _is_a_folder(target.get(folder)):
                conflicts.add(path)


def _is_a_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.kind == "folder"
