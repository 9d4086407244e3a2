"""Making a change that one log has recorded in the workspace of another, such as a trial. This blocks."""

from elsai._workspace.paths import folders_above
from elsai._workspace.snapshots.trees import Changes, Entries, Entry, Trees, changes_between, contents_of
from elsai.core.events import FilesChangedEvent
from elsai.core.state import State
from elsai.runtime.definition.kit import Addition, RecordedChange
from elsai.runtime.files.logged import blobs_to_copy
from elsai.runtime.files.snapshots import Snapshots
from elsai.stores import Store

_PLAIN_FOLDER = Entry("folder", 0o755)


def changes_to(entries: Entries, change: RecordedChange) -> Changes:
    """Make each path that has changed as it was afterwards, whatever these entries have there.

    The folders above such a path come with it, and all that is in a folder goes with that.
    """
    trees = Trees(change.source)
    afterwards = trees.entries(change.tree)
    wanted = dict(entries)
    for path, (_, new) in trees.changes(change.previous, change.tree).items():
        if new is None:
            wanted.pop(path, None)
            continue
        wanted[path] = new
        for folder in folders_above(path):
            if not _has_the_folder(wanted, folder):
                wanted[folder] = afterwards.get(folder, _PLAIN_FOLDER)

    kept: Entries = {}
    for path in sorted(wanted):  # which has a folder before all that is in it
        parent = path.rpartition("/")[0]
        if not parent or _has_the_folder(kept, parent):
            kept[path] = wanted[path]
    return changes_between(entries, kept)


def additions_for(change: RecordedChange, store: Store, state: State) -> list[Addition]:
    """Give what logs the change as one from outside, to a private workspace that no run has open."""
    latest = state.workspaces.get(change.workspace)
    blank = FilesChangedEvent(workspace=change.workspace, tree="")
    snapshots = Snapshots(store, Trees(store), latest, blank)
    changes = changes_to(snapshots.entries() or {}, change)
    needed = contents_of(new for _, new in changes.values())
    snapshots.add("outside", changes, blobs_to_copy(needed, change.source, store))
    return snapshots.additions


def _has_the_folder(entries: Entries, path: str) -> bool:
    return path in entries and entries[path].kind == "folder"
