"""What a run has just produced, for any number of watchers in any thread.

The run only appends, and never waits. Each watcher keeps its own place, and one that falls too far behind
finds its entries gone, and reads the log.
"""

from collections.abc import Sequence
from typing import Any

from elsai._concurrency.waiters import Waiters
from elsai.core import events as e
from elsai.core.result import AgentResult
from elsai.core.state import State
from elsai.runtime.output.items import Entry, Item, ends_the_reply

_KEPT_ENTRIES = 2048  # for watchers that are behind, besides the reply in flight
_FEW_ENTRIES = 64  # while there is no watcher
_KEPT_REPORTS = 256


class Feed:
    """The entries of one run, which goes on from this state."""

    def __init__(self, state: State) -> None:
        self.seq = state.seq
        self.start = max(state.current.opening.seq - 1, 0)
        """The `seq` just before the latest invocation."""
        self.may_be_about_to_open = False
        """Whether another process has claimed the log, and has yet to show if it begins an invocation."""
        self.entry_point = (0, state.seq)
        """Where a watcher joins: before the first piece of the reply in flight, or else at the end.

        It is that entry's number, and the `seq` of the last event before it.
        """
        self.progress: dict[str, tuple[int, Item]] = {}
        """The latest report of each call by its id, and the `seq` by then, for whoever joins after it."""
        self.watchers: set[object] = set()
        self.is_closed = False
        self.result: AgentResult[Any] | None = None
        """How the run ended, if it had watchers then."""
        self.error: Exception | None = None
        """Why a feed that reads the store could not go on."""
        self._invocation = state.invocation
        self._entries: list[Entry] = []
        self._window = (0, self._entries)  # the number of the first entry, and the entries, read as one
        self._has_open_reply = False
        self._waiters = Waiters()

    # For the run

    def add_piece(self, piece: Entry) -> None:
        """Add a piece of the reply in flight."""
        self._has_open_reply = True
        self._entries.append(piece)
        if self._waiters:
            self._waiters.wake()

    def add(self, entries: Sequence[Entry]) -> None:
        """Add the events of a commit, or any other entries that are no piece of a reply."""
        last = entries[-1]
        if isinstance(last, e.Event):
            if last.invocation != self._invocation:
                self._note_opening(entries)
            self.seq = last.seq
        if self._has_open_reply and any(map(ends_the_reply, entries)):
            self._has_open_reply = False
        self._entries += entries
        if not self._has_open_reply:
            first, _ = self._window
            self.entry_point = (first + len(self._entries), self.seq)
            if len(self._entries) > (2 * _KEPT_ENTRIES if self.watchers else _FEW_ENTRIES):
                self._drop_old_entries()
        if self._waiters:
            self._waiters.wake()

    def keep_progress(self, progress: Item) -> None:
        """Keep a call's report in place of its last, and forget the call that is longest silent."""
        self.progress.pop(progress["toolUseId"], None)
        self.progress[progress["toolUseId"]] = (self.seq, progress)
        if len(self.progress) > _KEPT_REPORTS:
            del self.progress[next(iter(self.progress))]

    def close(self) -> None:
        """Say that there will be no more."""
        self.is_closed = True
        if self._waiters:
            self._waiters.wake()

    def _note_opening(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            if isinstance(entry, e.BeforeInvocationEvent):
                self.start = entry.seq - 1
                self.may_be_about_to_open = False
                self._invocation = entry.invocation

    def _drop_old_entries(self) -> None:
        end, _ = self.entry_point
        self._entries = self._entries[-_KEPT_ENTRIES:] if self.watchers else []
        self._window = (end - len(self._entries), self._entries)

    # For watchers

    def entries_from(self, index: int) -> list[Entry] | None:
        """Give the entries from this number on, or `None` if they are gone."""
        first, entries = self._window
        return None if index < first else entries[index - first :]

    async def wait_for_opening(self) -> None:
        """Wait until `start` is known to be that of the invocation which this feed has."""
        await self._waiters.until(lambda: self.is_closed or not self.may_be_about_to_open)

    async def wait_for(self, index: int) -> None:
        """Wait until there is an entry of this number, or there never will be."""
        await self._waiters.until(lambda: self.is_closed or index < self._entry_count())

    async def wait_past(self, seq: int) -> None:
        """Wait until there is an event past this one, or there never will be."""
        await self._waiters.until(lambda: self.is_closed or self.seq > seq)

    def _entry_count(self) -> int:
        first, entries = self._window
        return first + len(entries)
