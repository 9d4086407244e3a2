"""Reading a log from its end, so that the latest part of a long conversation costs what a short one does."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

from elsai.core import events as e
from elsai.core.data.messages import text_of
from elsai.core.data.rewound_spans import RewoundSpan
from elsai.errors import StoreError
from elsai.stores import Store

_EVENTS_IN_THE_FIRST_READ = 128
_GROWTH = 4
_EVENTS_PER_PAGE = 240
_CHARACTERS_PER_PAGE = 20_000  # of replies, since rendering those takes the most time


class Stretches:
    """A log's events up to `last_seq`, without those in the `rewound` spans. Its methods block."""

    def __init__(self, store: Store, log: str, last_seq: int, rewound: Sequence[RewoundSpan]) -> None:
        self._store = store
        self._log = log
        self._last_seq = last_seq
        self._rewound = rewound

    def event_at(self, seq: int) -> e.Event:
        """Give one event, even if it was rewound."""
        for event in self._store.read(self._log, seq - 1):
            return event
        raise StoreError(f"Log {self._log!r} was deleted while it was being read.")

    def onwards(self, seq: int) -> Iterator[e.Event]:
        """Yield the events from this one on, even those that were rewound."""
        return takewhile(lambda event: event.seq <= self._last_seq, self._store.read(self._log, seq - 1))

    def backwards(self, seq: int) -> Iterator[e.Event]:
        """Yield the events that stand, from this one back to the first.

        Each read goes further than the last, since a store decodes a turn from its start for any part of it.
        """
        count = _EVENTS_IN_THE_FIRST_READ
        while seq > 0:
            begun = bisect_right(self._rewound, seq, key=lambda span: span.since)
            span = self._rewound[begun - 1] if begun else None
            if span is not None and seq < span.until:
                seq = span.since - 1
                continue
            after = max(seq - count, 0 if span is None else span.until - 1)
            yield from reversed(list(islice(self._store.read(self._log, after), seq - after)))
            seq = after
            count *= _GROWTH

    def page(self, before: int | None, seen: int) -> list[e.Event]:
        """Give whole turns, up to the first that begins at or past `before`, or else up to the log's end.

        It goes no further back than the turn of the event `seen`, since the earlier ones never change.
        """
        last = self._last_seq
        if before is not None and before <= last:
            last = next((event.seq - 1 for event in self.onwards(before) if begins_a_turn(event)), last)
        events = []
        characters = 0
        for event in self.backwards(last):
            events.append(event)
            if isinstance(event, e.MessageAddedEvent):
                characters += len(text_of(event.message))
            is_full = len(events) >= _EVENTS_PER_PAGE or characters >= _CHARACTERS_PER_PAGE
            if begins_a_turn(event) and (is_full or event.seq <= seen):
                break
        return events[::-1]

    def speaker_at(self, seq: int) -> str | None:
        """Name the agent that answers at an event."""
        for event in self.backwards(seq):
            if isinstance(event, e.HandoffEvent):
                return event.to
            if isinstance(event, e.BeforeInvocationEvent):
                return event.active or event.agent_name
        return None

    def prompt_of(self, run: int, begun_by: int) -> e.BeforeInvocationEvent | None:
        """Give the opening that has a run's prompt, which for a retry is that of an earlier run."""
        while True:
            before = bisect_left(range(1, begun_by), run, key=lambda seq: self.event_at(seq).invocation)
            opening = self.event_at(before + 1)
            if not isinstance(opening, e.BeforeInvocationEvent):
                return None
            if not opening.goes_on:
                return opening
            endings = (each for each in self.backwards(before) if isinstance(each, e.AfterInvocationEvent))
            run = next((ending.invocation for ending in endings), 0)
            begun_by = before


def begins_a_turn(event: e.Event) -> bool:
    """Whether a conversation can be read from this event on, with none before it."""
    if isinstance(event, e.BeforeModelCallEvent):
        return event.attempt == 1
    return isinstance(event, e.BeforeInvocationEvent | e.StepsRequestedEvent)
