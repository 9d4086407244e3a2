"""Logs that live as long as the process."""

import heapq
import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from attrs import define, field

from elsai.core.events import Event
from elsai.stores._store import (
    Claim,
    Commit,
    LogInfo,
    Store,
    busy,
    listed_status,
    out_of_step,
    read_cursor,
    taken_over,
)


@define
class _Log:
    generation: int
    events: list[Event] = field(factory=list)
    commits: list[tuple[int, int, int]] = field(factory=list)  # its number, and its slice of the events
    status: str = "idle"
    writer: Claim | None = None


class MemoryStore(Store):
    """The default store. Events are immutable, so it keeps them as they are."""

    blocking = False

    def __init__(self) -> None:
        self._logs: dict[str, _Log] = {}
        self._lock = threading.Lock()
        self._clock = 0  # numbers both commits and claims

    def read(self, session_id: str, after: int = 0) -> Iterator[Event]:
        log = self._logs.get(session_id)
        return iter(log.events[after:] if log else ())

    def logs(self) -> list[LogInfo]:
        with self._lock:
            written = [(name, log) for name, log in self._logs.items() if log.events]
            return [
                LogInfo(
                    name,
                    len(log.events),
                    listed_status(log.status, has_writer=log.writer is not None),
                    log.events[-1].time,
                )
                for name, log in sorted(written, key=lambda item: item[1].commits[-1], reverse=True)
            ]

    def commits(self, cursor: str | None = None, limit: int = 256) -> list[Commit]:
        [after] = read_cursor(cursor)

        def newer(log: _Log) -> Iterator[tuple[int, tuple[Event, ...]]]:
            first = bisect_right(log.commits, after, key=lambda commit: commit[0])
            return (
                (n, tuple(log.events[start:stop])) for n, start, stop in log.commits[first : first + limit]
            )

        with self._lock:
            merged = heapq.merge(*map(newer, self._logs.values()))
            return [Commit(str(number), events) for number, events in islice(merged, limit)]

    def claim(self, session_id: str, on_cancel: Callable[[], None], *, force: bool = False) -> Claim:
        with self._lock:
            log = self._logs.get(session_id) or self._logs.setdefault(session_id, _Log(self._clock))
            if log.writer is not None and not force:
                raise busy(session_id)
            self._clock += 1
            updated = log.events[-1].time if log.events else None
            log.writer = Claim(session_id, self._clock, len(log.events), updated, on_cancel)
            log.writer._generation = log.generation
            return log.writer

    def append(self, claim: Claim, events: Sequence[Event], status: str) -> None:
        with self._lock:
            log = self._logs.get(claim.session_id)
            if log is None or log.writer is not claim:
                raise taken_over(claim.session_id)
            last, first = len(log.events), events[0].seq
            if first != last + 1:
                if log.events[first - 1 :] == list(events):
                    return
                raise out_of_step(claim.session_id, first, last)
            self._clock += 1
            log.events += events
            log.commits.append((self._clock, last, len(log.events)))
            log.status = status

    def release(self, claim: Claim) -> None:
        with self._lock:
            log = self._logs.get(claim.session_id)
            if log is not None and log.writer is claim:
                log.writer = None
                if not log.events:
                    del self._logs[claim.session_id]

    def request_cancel(self, session_id: str) -> bool:
        log = self._logs.get(session_id)
        writer = log.writer if log else None
        if writer is not None:
            writer.on_cancel()
        return writer is not None

    def delete(self, session_id: str) -> None:
        with self._lock:
            if session_id in self._logs and self._logs[session_id].writer is not None:
                raise busy(session_id)
            self._logs.pop(session_id, None)

    def _generation(self, session_id: str) -> int | None:
        log = self._logs.get(session_id)
        return log.generation if log else None
