"""What a trial gets of a recording's files: all that its own calls do not bring about."""

from collections.abc import Collection

from msgspec.structs import replace

from elsai.core import events as e
from elsai.core.child_names import parent_of
from elsai.errors import ConfigError
from elsai.runtime.definition.kit import RecordedChange
from elsai.runtime.files.names import FILE_KITS
from elsai.runtime.log.tree import LogTree


def change_of(event: e.FilesChangedEvent, tree: LogTree) -> RecordedChange:
    """Give one of a log's changes."""
    return RecordedChange(tree.blobs, event.workspace, event.previous, event.tree)


def first_snapshots(tree: LogTree, after: int) -> list[RecordedChange]:
    """List those past an event. A trial begins with them, so that it never copies a folder as it is now."""
    changes = e.file_changes_in(tree.events[after:])
    return [change_of(event, tree) for event in changes if event.previous is None]


def changes_by(keys: Collection[str], tree: LogTree) -> list[RecordedChange]:
    """List the changes of the calls with these idempotency keys."""
    changes = e.file_changes_in(tree.events)
    return [change_of(event, tree) for event in changes if event.idempotency_key in keys]


class ChangesFromOutside:
    """Gathers what no standing call has changed: people's edits, and what rewinds have left."""

    def __init__(self, tree: LogTree) -> None:
        self._tree = tree
        self._changes: list[RecordedChange] = []
        self._unbroken: dict[str, int] = {}  # the index of each workspace's last, if no call has come since

    def note(self, event: e.FilesChangedEvent) -> None:
        """Take the log's next change. Those in a row count as one, so that what was undone is nothing."""
        if event.previous is None:
            return
        if event.cause == "call" and event.seq not in self._tree.rewound:
            self._unbroken.pop(event.workspace, None)
        elif (index := self._unbroken.get(event.workspace)) is not None:
            self._changes[index] = replace(self._changes[index], tree=event.tree)
        else:
            self._unbroken[event.workspace] = len(self._changes)
            self._changes.append(change_of(event, self._tree))

    def take(self) -> list[RecordedChange]:
        """Give those that have not been taken."""
        changes, self._changes, self._unbroken = self._changes, [], {}
        return changes


def require_its_files(tree: LogTree) -> None:
    """Refuse a log whose trials could not begin with the files that it had. This blocks."""
    if e.trees_in(tree.events):
        from elsai.runtime.files.logged import has_its_files  # most logs have no workspace

        if not has_its_files(tree.events, tree.blobs):
            raise ConfigError(
                f"Log {tree.session_id!r} has come without its workspace's files, so it could not be tried. "
                "Read it from its store, or from what `elsai export` writes without --redact."
            )
    elif parent_of(tree.events) is not None and any(map(_starts_work_on_files, tree.walk())):
        raise ConfigError(
            f"Log {tree.session_id!r} is a sub-agent's, and its files are in the top-level log. Try that one."
        )


def _starts_work_on_files(event: e.Event) -> bool:
    return isinstance(event, e.ToolStartedEvent) and event.kit in FILE_KITS


def unrecorded_workspaces(trial: LogTree, recording: LogTree) -> list[str]:
    """Name those that a trial has copied from a folder as it is now, perhaps in place of a recorded one."""
    recorded = {event.workspace for event in e.file_changes_in(recording.events)}
    copied = (event for event in e.file_changes_in(trial.events) if event.previous is None and event.count)
    return [event.workspace for event in copied if recorded and event.workspace not in recorded]
