"""Making the events that say how a workspace has changed, with their blobs."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from elsai._workspace.snapshots.call_marks import Call
from elsai._workspace.snapshots.hashes import Hashes
from elsai._workspace.snapshots.trees import Changes, Entries, Trees, contents_of
from elsai.core.data.frozen import escape_surrogates, to_json
from elsai.core.events import FilesCause, FilesChangedEvent
from elsai.runtime.definition.kit import Addition
from elsai.stores import Store

_PATHS_IN_AN_EVENT = 20
_PATHS_IN_A_MESSAGE = 50


class ChangedMeanwhileError(Exception):
    """A file was written between its scan and its reading, so the scan must be repeated."""


class Snapshots:
    """A row of changes to one workspace, which follows the `latest` that is logged. All of it blocks."""

    def __init__(
        self, store: Store, trees: Trees, latest: FilesChangedEvent | None, blank: FilesChangedEvent
    ) -> None:
        self.tree = None if latest is None else latest.tree
        self.follows = "" if latest is None else name_of(latest)
        self.additions: list[Addition] = []
        self._store = store
        self._trees = trees
        self._blank = blank
        self._latest = latest

    @property
    def last_hidden(self) -> tuple[str, ...] | None:
        """The patterns of what the last snapshot hides, if there is one."""
        return None if self._latest is None else self._latest.hidden

    def entries(self) -> Entries | None:
        """Give what the workspace has by now, unless it has never been seen."""
        return None if self.tree is None else self._trees.entries(self.tree)

    def add(
        self,
        cause: FilesCause,
        changes: Changes,
        contents: Mapping[str, bytes | None],
        call: Call | None = None,
    ) -> None:
        """Add a change, unless it says nothing new. `contents` has its files', as in a `Change`."""
        if not changes and self._is_described_already():
            return
        tree, blobs = self._trees.changed(self.tree, changes)
        paths = named_paths(changes)
        event = replace(
            self._blank,
            cause=cause,
            previous=self.tree,
            tree=tree,
            count=len(paths),
            paths=tuple(paths[:_PATHS_IN_AN_EVENT]),
            tool=None if call is None else call.tool,
            idempotency_key=None if call is None else call.key,
        )
        needed = contents_of(new for _, new in changes.values()) & contents.keys()
        self.additions.append(Addition(event, {name: contents[name] for name in needed} | blobs))
        self.tree = tree
        self._latest = event

    def contents_for(
        self, changes: Changes, read: Mapping[str, bytes], hashes: Hashes
    ) -> dict[str, bytes | None]:
        """Give the contents of the changed files: what a scan has `read`, and what else the store lacks."""
        paths = {new.data.hex(): path for path, (_, new) in changes.items() if new and new.kind == "file"}
        contents: dict[str, bytes | None] = {name: read.get(name) for name in paths}
        for name in self._store.missing_blobs(paths.keys() - read.keys()):
            try:
                entry, contents[name] = hashes.read(paths[name])
            except OSError:
                raise ChangedMeanwhileError from None
            if entry.data.hex() != name:
                raise ChangedMeanwhileError
        return contents

    def _is_described_already(self) -> bool:
        """Whether the log says where the user's folder is, and what that hides, as a rewind needs it to."""
        latest, blank = self._latest, self._blank
        if latest is None:
            return False
        return blank.folder is None or (latest.folder, latest.hidden) == (blank.folder, blank.hidden)


def name_of(snapshot: FilesChangedEvent) -> str:
    """Give what tells a logged snapshot from any other, also of an earlier log that had the same name."""
    return f"{snapshot.seq} {snapshot.time.timestamp()}"


def named_paths(changes: Changes) -> list[str]:
    """List the paths that a person would name: all but the folders that come and go with what is in them."""
    parents = {path.rpartition("/")[0] for path in changes}
    return sorted(escape_surrogates(path) for path in changes if path not in parents)


def listed(paths: Sequence[str]) -> str:
    """Name paths in a message, each in quotes, and not too many."""
    shown = ", ".join(to_json(escape_surrogates(path)) for path in paths[:_PATHS_IN_A_MESSAGE])
    more = len(paths) - _PATHS_IN_A_MESSAGE
    return f"{shown} and {more:,} more" if more > 0 else shown
