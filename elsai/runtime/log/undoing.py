"""Undoing the calls to kits that a rewind discards. The log names each kit, so it takes no agent."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from elsai.core.events import ToolStartedEvent
from elsai.stores import Record, Store

_Undo: TypeAlias = Callable[[Store, str, Sequence[ToolStartedEvent]], list[Record]]
"""Gives the records that undo these calls of a top-level log and its sub-agents.

Some may have stored nothing, or be undone already, or be those of a fork's source, which must stand.
"""


def _undo_notes(store: Store, session_id: str, starts: Sequence[ToolStartedEvent]) -> list[Record]:
    from elsai.stores._notes.undo import records_that_undo  # most agents never need it

    return records_that_undo(store, session_id, starts)


_UNDO_BY_KIT: dict[str | None, _Undo] = {"notes": _undo_notes}


def can_be_undone(start: ToolStartedEvent) -> bool:
    """Whether a rewind undoes this call."""
    return start.kit in _UNDO_BY_KIT


def undoing_of(store: Store, session_id: str, starts: Sequence[ToolStartedEvent]) -> list[Record]:
    """Give the records to store with a log's rewind past these calls. This blocks."""
    records = []
    for kit, undo in _UNDO_BY_KIT.items():
        if its_own := [start for start in starts if start.kit == kit]:
            records += undo(store, session_id, its_own)
    return records
