"""A store as users hold it: its own methods, and what elsai builds on them."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from elsai._concurrency.threads import in_io_thread
from elsai.core.events import Event
from elsai.errors import LogFormatError
from elsai.stores._tail import Position, Tail
from elsai.stores._types import Commit, LogInfo, busy_error, check_session_id
from elsai.stores.contract import Storage

if TYPE_CHECKING:
    from elsai.stores._deliveries import Delivery
    from elsai.stores._notes.records import Note
    from elsai.stores._run_types import RunInfo, Stats

POLL_SECONDS = 0.1

_LEFT_OUT: Any = object()  # a filter's default. It is not `None`, which is what a lookup gives when it fails.


class Store(Storage):
    """A home for logs. Its methods may be called from any thread, and raise `StoreError` when they fail."""

    def delete(self, session_id: str, *, force: bool = False) -> None:
        """Remove a log, if it exists. While a writer lives, raise `ConcurrencyError`.

        While deliveries of it wait, raise `UndeliveredError`, unless forced.
        """
        from elsai.stores._deliveries import require_delivered
        from elsai.stores._notes.managing import erase_notes_of

        seen = self.head(session_id)  # first, so that nothing can come to be owed after the check
        if seen.has_writer:
            raise busy_error(session_id)
        if not force:
            require_delivered(self, [session_id])
        erase_notes_of(self, [session_id])
        self.delete_all({session_id: None if force else seen})

    def find(
        self,
        *,
        labels: Mapping[str, str] = _LEFT_OUT,
        agent: str = _LEFT_OUT,
        status: str = _LEFT_OUT,
        tool: str = _LEFT_OUT,
        errors: bool | None = None,
        text: str = _LEFT_OUT,
        since: datetime | timedelta = _LEFT_OUT,
        before: datetime | timedelta = _LEFT_OUT,
        children: bool = False,
        limit: int | None = None,
        cursor: LogInfo | None = None,
    ) -> list[LogInfo]:
        """The logs that pass every filter that is given, the most recently created first.

        `since` and `before` test `last_active`, and a timedelta is that long ago. `text` is looked for in
        what was said, in any case. `children` lets in sub-agents' logs. `cursor` is the last of a page.

        A filter that is empty or `None` raises `ConfigError`, so that a missing value never finds every log.

        `agent` is that of the latest invocation, or a team's first. `tool` passes a denied call too. `text`
        covers signals and what waits for the log, but no system prompt. `before` leaves out a log for which
        something waits that came, or is due, after that time. The SQL stores answer from an index, which each
        search first catches up. It is only a cache, so dropping its tables loses nothing.
        """
        from elsai.stores._query.catalog import find_logs  # a program that never searches loads none of it
        from elsai.stores._query.filter import LogFilter

        filters: dict[str, Any] = {
            "labels": labels,
            "agent": agent,
            "status": status,
            "tool": tool,
            "text": text,
            "since": since,
            "before": before,
        }
        wanted = LogFilter.of(filters, _LEFT_OUT, errors=errors, children=children)
        return find_logs(self, wanted, limit=limit, cursor=cursor)

    def runs(
        self,
        *,
        labels: Mapping[str, str] = _LEFT_OUT,
        agent: str = _LEFT_OUT,
        status: str = _LEFT_OUT,
        tool: str = _LEFT_OUT,
        errors: bool | None = None,
        text: str = _LEFT_OUT,
        since: datetime | timedelta = _LEFT_OUT,
        before: datetime | timedelta = _LEFT_OUT,
        max_score: float = _LEFT_OUT,
        children: bool = False,
        forks: bool = False,
        limit: int | None = None,
        cursor: "RunInfo | None" = None,
    ) -> "list[RunInfo]":
        """The invocations that pass every filter that is given, the latest to start first.

        The filters are those of `find`, but each tests the run itself: `since` and `before` test its start.
        `max_score` passes one with feedback that low. `forks` lets in the runs of forks and of evals.
        """
        from elsai.stores._query.filter import LogFilter
        from elsai.stores._query.runs import find_runs

        filters: dict[str, Any] = {
            "labels": labels,
            "agent": agent,
            "status": status,
            "tool": tool,
            "text": text,
            "since": since,
            "before": before,
            "max_score": max_score,
        }
        wanted = LogFilter.of(filters, _LEFT_OUT, errors=errors, children=children, forks=forks)
        return find_runs(self, wanted, limit=limit, cursor=cursor)

    def stats(
        self,
        *,
        by: str = "agent",
        labels: Mapping[str, str] = _LEFT_OUT,
        agent: str = _LEFT_OUT,
        status: str = _LEFT_OUT,
        tool: str = _LEFT_OUT,
        errors: bool | None = None,
        text: str = _LEFT_OUT,
        since: datetime | timedelta = _LEFT_OUT,
        before: datetime | timedelta = _LEFT_OUT,
        max_score: float = _LEFT_OUT,
        children: bool = False,
        forks: bool = False,
    ) -> "Stats":
        """Count what `runs` gives for these filters, by "agent", "model", "tool", "day" or "label:KEY".

        By model or by tool, it is the calls of those runs and of their sub-agents that are counted.

        By agent, a sub-agent has a row of its own, whose runs the total leaves out. A run has failed if it
        ended in "error", and its day is the UTC day on which it started. A retry is a new run, and one that
        was rewound keeps its cost.
        """
        from elsai.stores._query.filter import LogFilter
        from elsai.stores._query.stats import statistics_of

        filters: dict[str, Any] = {
            "labels": labels,
            "agent": agent,
            "status": status,
            "tool": tool,
            "text": text,
            "since": since,
            "before": before,
            "max_score": max_score,
        }
        wanted = LogFilter.of(filters, _LEFT_OUT, errors=errors, children=children, forks=forks)
        return statistics_of(self, wanted, by)

    def info(self, session_id: str) -> LogInfo | None:
        """What `find` would give for one log, or `None` if there is no such log."""
        from elsai.stores._query.catalog import catalog_of

        entry = catalog_of(self).entry(check_session_id(session_id))
        return None if entry is None else entry.info

    def erase(self, session_id: str, *, force: bool = False) -> list[str]:
        """Delete a log, with its sub-agents' logs and its forks at any depth, and give their ids.

        What evals made from them goes too, in this store and in `.elsai/evals.db`.
        If one is running, raise `ConcurrencyError`. If it is refused or killed, repeat it to finish the job.
        While deliveries of one wait, raise `UndeliveredError` and delete nothing, unless forced.

        Names get used again, so a log that only claims to belong to this one is left, with a warning. If a
        long reader keeps SQLite from overwriting the text, it warns: erase again once that reader is gone.
        """
        from elsai.stores._query.erase import erase_log

        return erase_log(self, session_id, force=force)

    def deliveries(
        self,
        session_id: str = _LEFT_OUT,
        *,
        subscriber: str = _LEFT_OUT,
        agent: str = _LEFT_OUT,
        limit: int | None = 100,
    ) -> "list[Delivery]":
        """What durable subscribers have yet to get, of one log or of all.

        Those that are set aside come first, then those that have failed, and then the longest due. A filter
        that is empty or `None` raises `ConfigError`.
        """
        from elsai.stores._deliveries import find_deliveries

        filters = {"session_id": session_id, "subscriber": subscriber, "agent": agent}
        given = {name: value for name, value in filters.items() if value is not _LEFT_OUT}
        return find_deliveries(self, given, limit)

    def retry_deliveries(self, deliveries: "Iterable[Delivery]") -> "list[Delivery]":
        """Make those that have failed due now, with three more days of tries, and give them."""
        from elsai.stores._deliveries import retry

        return retry(self, deliveries)

    def skip_deliveries(self, deliveries: "Iterable[Delivery]") -> "list[Delivery]":
        """Discard the event `seq` of each, so that the later ones can follow.

        Give those that it was done for. One that is being sent, or has arrived meanwhile, is left alone.
        """
        from elsai.stores._deliveries import skip

        return skip(self, deliveries)

    def drop_deliveries(self, deliveries: "Iterable[Delivery]") -> "list[Delivery]":
        """As `skip_deliveries`, but discard all up to `last_seq`. What was logged since is still owed."""
        from elsai.stores._deliveries import drop

        return drop(self, deliveries)

    def spending(
        self,
        *,
        per: str = _LEFT_OUT,
        name: str = _LEFT_OUT,
        since: datetime | timedelta = _LEFT_OUT,
        before: datetime | timedelta = _LEFT_OUT,
    ) -> dict[str, float]:
        """The dollars that budgets `per` a label have counted, by its value. Erasing a log refunds nothing.

        Without `per`, give those of the budgets that go by no label, by their names. With `name`, only the
        budgets of that name count. The ledger goes by minutes, and one that `since` or `before` cuts counts
        whole. A filter that is empty or `None` raises `ConfigError`.
        """
        from elsai.stores._query.filter import given_filters
        from elsai.stores._query.spending import spending

        filters: dict[str, Any] = {"per": per, "name": name, "since": since, "before": before}
        return spending(self, given_filters(filters, _LEFT_OUT))

    async def spending_async(self, **filters: Any) -> dict[str, float]:
        """`spending`, off the event loop."""
        return await in_io_thread(partial(self.spending, **filters))

    def notes(self, *, labels: Mapping[str, str] = _LEFT_OUT) -> "list[Note]":
        """The notes that agents have written in logs with these fixed labels, or in all, the oldest first.

        Those of forks, imports and trials are left out. Labels that are empty or `None` are refused.
        """
        from elsai.stores._notes.managing import find_notes
        from elsai.stores._query.filter import LogFilter

        wanted = LogFilter.of({"labels": labels}, _LEFT_OUT)
        return find_notes(self, wanted.labels or {})

    def forget_notes(self, notes: "Iterable[Note]") -> None:
        """Delete these notes for good. No rewind brings them back, nor those that they have replaced."""
        from elsai.stores._notes.managing import forget_notes

        forget_notes(self, notes)

    async def find_async(self, **filters: Any) -> list[LogInfo]:
        """`find`, off the event loop."""
        return await in_io_thread(partial(self.find, **filters))

    async def runs_async(self, **filters: Any) -> "list[RunInfo]":
        """`runs`, off the event loop."""
        return await in_io_thread(partial(self.runs, **filters))

    async def stats_async(self, **filters: Any) -> "Stats":
        """`stats`, off the event loop."""
        return await in_io_thread(partial(self.stats, **filters))

    async def info_async(self, session_id: str) -> LogInfo | None:
        """`info`, off the event loop."""
        return await in_io_thread(self.info, session_id)

    async def erase_async(self, session_id: str, *, force: bool = False) -> list[str]:
        """`erase`, off the event loop."""
        return await in_io_thread(partial(self.erase, session_id, force=force))

    async def deliveries_async(self, session_id: str = _LEFT_OUT, **filters: Any) -> "list[Delivery]":
        """`deliveries`, off the event loop."""
        return await in_io_thread(partial(self.deliveries, session_id, **filters))

    async def retry_deliveries_async(self, deliveries: "Iterable[Delivery]") -> "list[Delivery]":
        """`retry_deliveries`, off the event loop."""
        return await in_io_thread(self.retry_deliveries, deliveries)

    async def skip_deliveries_async(self, deliveries: "Iterable[Delivery]") -> "list[Delivery]":
        """`skip_deliveries`, off the event loop."""
        return await in_io_thread(self.skip_deliveries, deliveries)

    async def drop_deliveries_async(self, deliveries: "Iterable[Delivery]") -> "list[Delivery]":
        """`drop_deliveries`, off the event loop."""
        return await in_io_thread(self.drop_deliveries, deliveries)

    async def notes_async(self, *, labels: Mapping[str, str] = _LEFT_OUT) -> "list[Note]":
        """`notes`, off the event loop."""
        return await in_io_thread(partial(self.notes, labels=labels))

    async def forget_notes_async(self, notes: "Iterable[Note]") -> None:
        """`forget_notes`, off the event loop."""
        await in_io_thread(self.forget_notes, notes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def follow(self, session_id: str, after: int = 0) -> AsyncIterator[Event]:
        """A log's events past that `seq`, and then each new one, for ever.

        If the log is deleted and begun again, or put back from a backup, it starts over at event 1.
        """
        tail = Tail(self, session_id, Position(after))
        while True:
            events, damage = await in_io_thread(_read_up_to_damage, tail)
            for event in events:
                yield event
            if damage is not None:
                raise damage
            await asyncio.sleep(POLL_SECONDS)

    async def follow_all(self, cursor: str | None = None) -> AsyncIterator[Commit]:
        """The commits to all logs after `cursor`, and then each new one, for ever."""
        while True:
            commits = await in_io_thread(self.commits, cursor)
            for commit in commits:
                cursor = commit.cursor
                yield commit
            if not commits:
                await asyncio.sleep(POLL_SECONDS)


def _read_up_to_damage(tail: Tail) -> tuple[list[Event], LogFormatError | None]:
    events: list[Event] = []
    try:
        for event in tail.read():
            events.append(event)
    except LogFormatError as damage:
        return events, damage
    return events, None
