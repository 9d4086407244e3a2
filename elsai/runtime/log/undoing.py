"""Undoing the calls to kits that a rewind discards. The log names each kit, so it takes no agent."""

from collections.abc import Sequence
from itertools import islice

from msgspec.structs import replace

from elsai.core.data.frozen import FrozenDict, FrozenList
from elsai.core.events import RecordedCall, RewoundEvent, ToolStartedEvent
from elsai.core.state import State
from elsai.runtime.definition.kit import Addition
from elsai.runtime.files.names import FILE_KITS, WORKSPACE
from elsai.runtime.log.discarded_calls import DiscardedCall
from elsai.runtime.log.event_records import EventRecords, append_with_blobs
from elsai.runtime.log.writer import LogWriter
from elsai.stores import Store

_NOTES = "notes"
_NOT_RUN_AGAIN = "[This call did not run again. Below is its result from before the rewind.{}]"
_FILES_ARE_BACK = " Its changes to the workspace have been undone, and whatever else it did stands."


def can_be_undone(call: DiscardedCall, *, with_files: bool) -> bool:
    """Whether a rewind undoes all that this call has done."""
    kit = call.start.kit
    return kit == _NOTES or (kit == WORKSPACE and with_files and not call.is_lasting)


def as_recorded(call: DiscardedCall, *, with_files: bool) -> RecordedCall:
    """Give a call that is not undone. A result that depends on the files must not pass for a new one."""
    if call.start.kit not in FILE_KITS:
        return call.recorded
    result = call.recorded.result
    files_are_back = with_files and not call.is_lasting
    warning = FrozenDict(text=_NOT_RUN_AGAIN.format(_FILES_ARE_BACK if files_are_back else ""))
    return replace(
        call.recorded, result=FrozenDict(result, content=FrozenList([warning, *result["content"]]))
    )


def append_with_undoing(
    writer: LogWriter, rewind: RewoundEvent, starts: Sequence[ToolStartedEvent], *, with_files: bool
) -> None:
    """Append a rewind, whose commit is to undo these calls of its log and its sub-agents. This blocks.

    Some may have stored nothing, or be undone already, or be those of a fork's source, which must stand.
    """
    store, state = writer.store, writer.state
    if written_notes := [start for start in starts if start.kit == _NOTES]:
        from elsai.stores._notes.undo import records_that_undo  # most agents never need it

        undoing = records_that_undo(store, state.session_id, written_notes)
        records = EventRecords()
        records.store_with(rewind, lambda _: undoing)
        writer.add_bookkeeper(records)

    additions = [Addition(rewind, {})]
    if with_files and state.workspaces:
        from elsai.runtime.files.rewinding import FilesGoingBack  # nor this

        files = FilesGoingBack(store, state)
        writer.add_bookkeeper(files)
        files.plan(islice(store.read(state.session_id, rewind.since), state.seq - rewind.since))
        additions = [*files.before, *additions, *files.after]
    append_with_blobs(writer, additions)


def finish_undoing(store: Store, state: State) -> None:
    """Finish what a crash has left of a rewind's work on a user's folder. The log must be claimed."""
    if state.discarded and any(latest.folder is not None for latest in state.workspaces.values()):
        from elsai.runtime.files.rewinding import finish_restoring

        finish_restoring(store, state.session_id)
