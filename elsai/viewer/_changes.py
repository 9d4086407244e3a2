"""What the page shows of the changes to a log's workspaces."""

from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from elsai._workspace.snapshots.trees import BlobSource, Trees
from elsai.core.events import Event, FilesChangedEvent
from elsai.errors import LogFormatError

if TYPE_CHECKING:
    from elsai._workspace.snapshots.short_diffs import ShortDiff

_REMEMBERED_DIFFS = 512
_MAX_CHARS = 5_000_000
_MAX_COMPARED_BYTES = 30_000_000
_TOO_MUCH = "This log has too many changes to show them all. `elsai files` has the rest."
_NO_FILES = "The files are not with this log."


class Diffs:
    """Compares the snapshots in a store or an export. It remembers the latest, since a console asks often."""

    def __init__(self, source: BlobSource | None) -> None:
        self._between = None if source is None else lru_cache(_REMEMBERED_DIFFS)(partial(_between, source))

    def data_of(self, events: Iterable[Event]) -> list[dict[str, Any]]:
        """Give each change after a first snapshot. If a page cannot hold all diffs, it has the latest."""
        changes = [each for each in events if isinstance(each, FilesChangedEvent) and each.previous]
        found = []
        chars = compared = 0
        for event in reversed(changes):
            data: dict[str, Any] = {"log": event.session_id, "seq": event.seq, "key": event.idempotency_key}
            data |= {"cause": event.cause, "tool": event.tool, "paths": event.paths, "files": []}
            found.append(data)
            if chars > _MAX_CHARS or compared > _MAX_COMPARED_BYTES:
                data["note"] = _TOO_MUCH
            elif (diff := self._diff_of(event)) is None:
                data["note"] = _NO_FILES
            else:
                data["files"] = [[*file[:3], "\n".join(file.lines)] for file in diff.files]
                data["note"] = f"Files not shown: {diff.more:,}" if diff.more else None
                chars += sum(len(text) for *_, text in data["files"])
                compared += diff.compared
        return found[::-1]

    def _diff_of(self, event: FilesChangedEvent) -> "ShortDiff | None":
        try:
            return None if self._between is None else self._between(event.previous, event.tree)
        except LogFormatError:
            return None


def _between(source: BlobSource, previous: str | None, tree: str) -> "ShortDiff":
    from elsai._workspace.snapshots.short_diffs import short_diff  # large, and most logs have no files

    return short_diff(Trees(source).changes(previous, tree), source)


def without_folders(events: Iterable[Event], numbers: dict[str, int]) -> Iterator[Event]:
    """Take out where on this machine the workspaces are.

    One that is named by its path gets a number, which `numbers` keeps for the log's later events.
    """

    def name_for(workspace: str) -> str:
        is_a_path = workspace.startswith("/")
        return f"folder {numbers.setdefault(workspace, len(numbers) + 1)}" if is_a_path else workspace

    for event in events:
        if isinstance(event, FilesChangedEvent):
            yield replace(event, workspace=name_for(event.workspace), folder=None, hidden=())
        else:
            yield event
