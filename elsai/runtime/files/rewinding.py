"""Taking a log's workspaces back with it. The log says where they are, so it takes no agent. It blocks.

A private workspace only has to be logged as it was. The user's folder is written after the rewind's commit.
That commit has a record of the work, so that the log's next writer finishes it after a crash.
"""

import time
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from elsai._workspace.snapshots.call_marks import CallMark
from elsai._workspace.snapshots.going_back import Step, way_back
from elsai._workspace.snapshots.restoring import restore, with_their_folders
from elsai._workspace.snapshots.trees import Trees, contents_of
from elsai.core.events import Event, FilesChangedEvent, file_changes_in
from elsai.core.state import State
from elsai.errors import ConcurrencyError, ConfigError
from elsai.runtime.definition.kit import Addition
from elsai.runtime.files.names import FilesInConflictError
from elsai.runtime.files.places import UsersFolder
from elsai.runtime.files.snapshots import Snapshots, listed, name_of
from elsai.stores import Store
from elsai.stores._imports import was_imported
from elsai.stores._types import key_for_log
from elsai.stores.contract import Change, Record

_KIND = "restoring"
_SECONDS_TO_WAIT = 5
_SECONDS_BETWEEN_TRIES = 0.02


class _Restoring(Struct, frozen=True):
    """A folder that is to go from one tree to another."""

    folder: str
    previous: str | None
    tree: str


class FilesGoingBack:
    """A `Bookkeeper` for the commit of a rewind, which holds the folders' locks until they are written."""

    def __init__(self, store: Store, state: State) -> None:
        self.before: list[Addition] = []
        """What to log ahead of the rewind. It stores all that is about to be overwritten."""
        self.after: list[Addition] = []
        self._store = store
        self._state = state
        self._trees = Trees(store)
        self._folders: list[UsersFolder] = []
        self._work: list[_Restoring] = []

    def plan(self, discarded: Iterable[Event]) -> None:
        """Work out the way back past these events. Call `close` even if this raises."""
        state = self._state
        finish_restoring(self._store, state.session_id)
        is_a_copy = state.is_a_fork or was_imported(self._store, state.session_id)
        changes = file_changes_in(discarded)
        for name, latest in state.workspaces.items():
            its_own = [event for event in changes if event.workspace == name]
            if latest.folder is None or is_a_copy:
                self._plan_for_a_private_one(latest, its_own)
            else:
                self._plan_for_the_folder(Path(latest.folder), latest, its_own)

    def add_to(self, change: Change) -> Change:
        """Add the record of the folders that are to be written."""
        if not self._work:
            return change
        log = self._state.session_id
        record = Record(_KIND, key_for_log(log), msgspec.json.encode(self._work), log)
        return replace(change, records=[*change.records, record])

    def note_committed(self, change: Change) -> None:
        """Write them."""
        work, self._work = self._work, []
        if work:
            _carry_out(work, self._store, self._trees, self._state.session_id)

    def close(self) -> None:
        """Let go of the folders."""
        for folder in self._folders:
            folder.unlock()

    def _plan_for_a_private_one(self, latest: FilesChangedEvent, discarded: list[FilesChangedEvent]) -> None:
        if discarded:
            snapshots = self._snapshots(replace(latest, folder=None))
            target = discarded[0].previous or discarded[0].tree
            snapshots.add("rewind", self._trees.changes(latest.tree, target), {})
            self.after += snapshots.additions

    def _plan_for_the_folder(
        self, root: Path, latest: FilesChangedEvent, discarded: list[FilesChangedEvent]
    ) -> None:
        log = self._state.session_id
        was_cut_off = CallMark(root, self._store.identity, log).call_after(name_of(latest)) is not None
        if not (was_cut_off or any(event.cause != "outside" for event in discarded)):
            return
        folder = _locked(root, latest.hidden, self._store, log)
        self._folders.append(folder)
        snapshots = self._snapshots(latest)
        folder.catch_up(snapshots)
        self.before += snapshots.additions

        events = [*discarded, *(each.event for each in snapshots.additions)]
        steps = (self._step_of(event) for event in events if isinstance(event, FilesChangedEvent))
        changes, conflicts = way_back(steps, self._trees.entries(snapshots.tree))
        if conflicts:
            raise FilesInConflictError(listed(conflicts))
        if changes:
            previous = snapshots.tree
            snapshots.add("rewind", changes, dict.fromkeys(contents_of(new for _, new in changes.values())))
            self.after.append(snapshots.additions[-1])
            assert snapshots.tree is not None, "it has just been given one"
            self._work.append(_Restoring(str(root), previous, snapshots.tree))

    def _step_of(self, event: FilesChangedEvent) -> Step:
        return Step(self._trees.changes(event.previous, event.tree), is_the_agents=event.cause != "outside")

    def _snapshots(self, latest: FilesChangedEvent) -> Snapshots:
        blank = FilesChangedEvent(
            workspace=latest.workspace, tree="", folder=latest.folder, hidden=latest.hidden
        )
        return Snapshots(self._store, self._trees, latest, blank)


def finish_restoring(store: Store, log: str) -> None:
    """Write the folders that a rewind had yet to when it was cut off. The log must be claimed."""
    for record in store.records(_KIND, key_for_log(log)):
        work = msgspec.json.decode(record.value or b"", type=list[_Restoring])
        folders: list[UsersFolder] = []
        try:
            for each in work:
                folders.append(_locked(Path(each.folder), (), store, log))
            _carry_out(work, store, Trees(store), log)
        finally:
            for folder in folders:
                folder.unlock()


def _carry_out(work: list[_Restoring], store: Store, trees: Trees, log: str) -> None:
    for each in work:
        CallMark(Path(each.folder), store.identity, log).remove()
        changes = trees.changes(each.previous, each.tree)
        try:
            restore(Path(each.folder), with_their_folders(changes, trees.entries(each.tree)), store)
        except OSError as error:
            raise ConfigError(
                f"Log {log!r} is rewound, but its files in {each.folder} are not all back: {error}. "
                "Mend that, and resume() finishes the work."
            ) from None
    store.write_records([Record(_KIND, key_for_log(log), None)])


def _locked(root: Path, hidden: tuple[str, ...], store: Store, log: str) -> UsersFolder:
    folder = UsersFolder(root, hidden, store, log)
    deadline = time.monotonic() + _SECONDS_TO_WAIT
    while not folder.lock_if_free():
        if time.monotonic() > deadline:
            raise ConcurrencyError(f"Another session is writing in {root}. Try again when it has ended.")
        time.sleep(_SECONDS_BETWEEN_TRIES)
    return folder
