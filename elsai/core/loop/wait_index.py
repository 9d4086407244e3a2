"""What the open calls of a batch wait for, kept so that the next to end is found at once.

It follows from the calls, so no checkpoint has it.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

from msgspec import Struct, field

from elsai.core import events as e
from elsai.core.interrupt import Interrupt, interrupt_of

Opened: TypeAlias = e.InterruptEvent | e.WaitStartedEvent
"""The event that has opened a question or a wait."""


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


class OpenWaits(NamedTuple):
    """What one call has open, and whether its sub-agent is running."""

    interrupts: tuple[e.InterruptEvent, ...] = ()
    waits: tuple[e.WaitStartedEvent, ...] = ()
    is_running: bool = False

    @property
    def both(self) -> tuple[Opened, ...]:
        """Its questions, and then its waits."""
        return (*self.interrupts, *self.waits)


_NOTHING = OpenWaits()


class WaitIndex(Struct):
    """A batch's open questions and waits, by call. Each of its lists is sorted.

    Those lists leave out a call whose sub-agent is running, since nothing can be handed down to that.
    """

    calls: dict[int, OpenWaits] = field(default_factory=dict)
    questions: dict[int, dict[str, Interrupt]] = field(default_factory=dict)
    """Made once, since the result of every answer lists all the others."""
    sleepers: int = 0
    """How many wait for a time or a signal, and not only for their next try."""
    expiring_questions: int = 0
    backoffs: list[Deadline] = field(default_factory=list)
    timers: list[Deadline] = field(default_factory=list)
    """The waits that only time can end, backoffs among them."""
    expiries: list[Deadline] = field(default_factory=list)
    """The deadlines that an answer or a signal can beat."""
    listeners: dict[str, list[Listener]] = field(default_factory=dict)

    def follow(self, call: int, now: OpenWaits) -> None:
        """Take in any change to a call."""
        was = self.calls.get(call, _NOTHING)
        if was.interrupts is now.interrupts and was.waits is now.waits and was.is_running == now.is_running:
            return
        for ended in was.both:
            self.remove(ended, was)
        for opened in now.both:
            self.add(opened, now)
        self._note(call, now)

    def add(self, opened: Opened, now: OpenWaits) -> None:
        """Take in one more. A sub-agent's call may have thousands, which need not all be gone through."""
        self._note(opened.call, now)
        self._count(opened, 1)
        if isinstance(opened, e.InterruptEvent):
            self.questions.setdefault(opened.call, {})[opened.id] = interrupt_of(opened)
        if not now.is_running:
            for entries, entry in self._places_of(opened):
                insort(entries, entry)

    def remove(self, ended: Opened, now: OpenWaits) -> None:
        """Forget one."""
        self._note(ended.call, now)
        self._count(ended, -1)
        if not now.is_running:
            for entries, entry in self._places_of(ended):
                del entries[bisect_left(entries, entry)]
        if isinstance(ended, e.InterruptEvent):
            del self.questions[ended.call][ended.id]
            if not self.questions[ended.call]:
                del self.questions[ended.call]
        elif ended.signal is not None and not self.listeners.get(ended.signal):
            self.listeners.pop(ended.signal, None)

    def _note(self, call: int, now: OpenWaits) -> None:
        if now.interrupts or now.waits:
            self.calls[call] = now
        else:
            self.calls.pop(call, None)

    def _count(self, opened: Opened, change: int) -> None:
        if isinstance(opened, e.InterruptEvent):
            self.expiring_questions += 0 if opened.expires is None else change
        elif opened.error is None:
            self.sleepers += change

    def _places_of(self, opened: Opened) -> Iterator[tuple[list[Any], Deadline | Listener]]:
        """Give each list that it belongs in, with its entry there."""
        if isinstance(opened, e.InterruptEvent):
            if opened.expires is not None:
                yield self.expiries, Deadline(opened.expires, opened.call, opened.id)
            return
        if opened.signal is not None:
            yield self.listeners.setdefault(opened.signal, []), Listener(opened.call, opened.seq, opened)
        if opened.until is not None:
            deadline = Deadline(opened.until, opened.call, opened.id)
            yield (self.timers if opened.signal is None else self.expiries), deadline
            if opened.error is not None:
                yield self.backoffs, deadline


NO_WAITS = WaitIndex()
"""That of a batch in which no call waits. Nothing is ever added to it."""
