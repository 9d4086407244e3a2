"""What the open calls of a batch wait for, kept so that the next to end is found at once.

It follows from the calls, so no checkpoint has it.
"""

from bisect import bisect_left, insort
from datetime import datetime
from typing import Any, NamedTuple

from msgspec import Struct, field

from elsai.core import events as e
from elsai.core.interrupt import Interrupt, interrupt_of


class Deadline(NamedTuple):
    """The wait or the question `id`, of the call at this position, ends at `time`."""

    time: datetime
    call: int
    id: str


class Listener(NamedTuple):
    """A wait for a signal. Several for one signal sort in request order."""

    call: int
    seq: int
    wait: e.WaitStartedEvent


class WaitIndex(Struct):
    """A batch's open questions and waits, by call. Each of its lists is sorted.

    Those lists leave out a call whose sub-agent is running, since nothing can be handed down to that.
    """

    questions: dict[int, list[Interrupt]] = field(default_factory=dict)
    """Made once, since the result of every answer lists all the others."""
    sleepers: set[int] = field(default_factory=set)
    """The calls that wait for a time or a signal, and not only for their next try."""
    waits: dict[int, tuple[e.WaitStartedEvent, ...]] = field(default_factory=dict)
    backoffs: list[Deadline] = field(default_factory=list)
    timers: list[Deadline] = field(default_factory=list)
    """The waits that only time can end, backoffs among them."""
    expiries: list[Deadline] = field(default_factory=list)
    """The deadlines that an answer or a signal can beat."""
    listeners: dict[str, list[Listener]] = field(default_factory=dict)
    _entries: dict[int, list[tuple[list[Any], Deadline | Listener]]] = field(default_factory=dict)

    @property
    def is_empty(self) -> bool:
        """Whether no call waits for anything."""
        return not (self.questions or self.waits)

    def add(
        self,
        call: int,
        interrupts: tuple[e.InterruptEvent, ...],
        waits: tuple[e.WaitStartedEvent, ...],
        *,
        is_running: bool,
    ) -> None:
        """Note what a call waits for."""
        if interrupts:
            self.questions[call] = [interrupt_of(asked) for asked in interrupts]
        if waits:
            self.waits[call] = waits
        if any(wait.error is None for wait in waits):
            self.sleepers.add(call)
        if is_running:
            return
        for asked in interrupts:
            if asked.expires is not None:
                self._insert(self.expiries, Deadline(asked.expires, call, asked.id))
        for wait in waits:
            self._add_wait(call, wait)

    def remove(self, call: int) -> None:
        """Forget what a call waits for, if anything."""
        self.questions.pop(call, None)
        self.sleepers.discard(call)
        for entries, entry in self._entries.pop(call, ()):
            del entries[bisect_left(entries, entry)]
        for wait in self.waits.pop(call, ()):
            if wait.signal is not None and not self.listeners.get(wait.signal):
                self.listeners.pop(wait.signal, None)

    def _add_wait(self, call: int, wait: e.WaitStartedEvent) -> None:
        if wait.signal is not None:
            self._insert(self.listeners.setdefault(wait.signal, []), Listener(call, wait.seq, wait))
        if wait.until is None:
            return
        deadline = Deadline(wait.until, call, wait.id)
        self._insert(self.timers if wait.signal is None else self.expiries, deadline)
        if wait.error is not None:
            self._insert(self.backoffs, deadline)

    def _insert(self, entries: list[Any], entry: Deadline | Listener) -> None:
        insort(entries, entry)
        self._entries.setdefault(entry.call, []).append((entries, entry))


NO_WAITS = WaitIndex()
"""That of a batch in which no call waits. Nothing is ever added to it."""
