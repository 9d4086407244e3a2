"""The one stream that tells a page what has changed. It says only what to load again, and holds no content.

It rests on the store alone, so it tells of what any server or worker does. Nothing runs while none is open.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Mapping
from functools import lru_cache
from typing import Annotated

import msgspec
from starlette.responses import Response

from elsai._concurrency.threads import in_io_thread
from elsai.core.child_names import parent_of
from elsai.errors import ConfigError, LogFormatError
from elsai.server._conversations.refusals import Refusal
from elsai.server._conversations.service import Service
from elsai.server._http.exchange import Exchange
from elsai.server._http.openapi import EVENTS, Endpoint
from elsai.server._http.responses import frame
from elsai.server._protocols.console import automation
from elsai.server._protocols.console.routes import route
from elsai.stores._types import check_session_id
from elsai.stores.contract import Head

TOPICS: Mapping[str, Callable[[Exchange], object]] = {**automation.TOPICS}
"""What is kept beside the logs. Each function blocks, and gives what this operator would be shown of it."""

_LOOK_SECONDS = 0.1
_REST_FACTOR = 10  # so that a stream takes about a tenth of a core at most, however busy the store is
_TOPIC_SECONDS = 1
_IDLE_TOPIC_SECONDS = 10  # time alone makes a delivery overdue, or begins a budget's period
_MAX_COMMITS = 256
_MAX_LOOKS_BEHIND = 10  # then the stream ends, and the page opens another and loads everything again
_KNOWN_LOGS = 4096
_LONGEST_SECONDS = 300  # then the page opens another, so even an idle one learns that its login was revoked


class _Subject(msgspec.Struct, forbid_unknown_fields=True):
    """What a page watches besides new events, and for how long."""

    logs: Annotated[list[str], msgspec.Meta(max_length=1000)] = []
    topics: list[str] = []
    seconds: Annotated[float, msgspec.Meta(ge=0, le=_LONGEST_SECONDS)] = _LONGEST_SECONDS


class _Change(msgspec.Struct):
    """A log that has got events of these types. `parents` are the logs that called it."""

    id: str
    status: str
    parents: list[str]
    events: list[str]


class _News(msgspec.Struct):
    """With `is_first`, anything may have changed. `logs` and `topics` are among those that are watched."""

    is_first: bool = False
    changes: list[_Change] = []
    logs: list[str] = []
    topics: list[str] = []


def endpoints(service: Service) -> list[Endpoint]:
    """List the routes."""
    return [route("POST", "/console/changes", changes, {200: EVENTS}, _Subject)]


async def changes(exchange: Exchange) -> Response:
    """Tell of each log in sight that gets events, and of any change to the `logs` and `topics` named."""
    subject = await exchange.body(_Subject)
    for topic in subject.topics:
        if topic not in TOPICS:
            raise Refusal(400, f"There is no topic {topic!r:.60}. There are {', '.join(TOPICS)}.")
    if subject.topics:  # some of which search
        await exchange.service.searches.catch_up()
    return exchange.stream(_frames(await in_io_thread(_Watch, exchange, subject), subject.seconds))


async def _frames(watch: "_Watch", seconds: float) -> AsyncGenerator[bytes, None]:
    ends = time.monotonic() + seconds
    yield frame(_News(is_first=True))
    while time.monotonic() < ends and not watch.is_far_behind:
        news, cpu_seconds = await in_io_thread(watch.timed_look)
        if news != _News():
            yield frame(news)
        await asyncio.sleep(max(_LOOK_SECONDS, _REST_FACTOR * cpu_seconds))


class _Watch:
    """What one stream has seen so far. All its methods block."""

    def __init__(self, exchange: Exchange, subject: _Subject) -> None:
        self._exchange = exchange
        self._store = exchange.service.store
        self._lineage_of = lru_cache(_KNOWN_LOGS)(self._read_lineage)
        self._mark = self._store.change_mark()
        self._cursor = self._store.newest_cursor()
        self._looks_behind = 0
        self._heads = self._heads_in_sight([name for name in subject.logs if _may_name_a_log(name)])
        self._topics = {topic: TOPICS[topic](exchange) for topic in subject.topics}
        self._topics_mark = self._mark
        self._topics_read_at = time.monotonic()

    @property
    def is_far_behind(self) -> bool:
        """Whether commits keep coming faster than it reads them."""
        return self._looks_behind >= _MAX_LOOKS_BEHIND

    def timed_look(self) -> tuple[_News, float]:
        """Give what is new since the last look, and how much work that was."""
        began = time.thread_time()
        mark = self._store.change_mark()
        was_written = mark is None or mark != self._mark
        self._mark = mark
        news = self._new_events() if was_written or self._looks_behind else _News()
        may_have_lost_a_writer = any(head.has_writer for head in self._heads.values())
        if was_written or may_have_lost_a_writer:
            news.logs = self._changed_logs()
        news.topics = self._changed_topics()
        return news, time.thread_time() - began

    def _new_events(self) -> _News:
        types_by_log: dict[str, set[str]] = {}
        commits = self._store.commits(self._cursor, _MAX_COMMITS)
        for commit in commits:
            self._cursor = commit.cursor
            for event in commit.events:
                types_by_log.setdefault(event.session_id, set()).add(type(event).__name__)
        self._looks_behind = self._looks_behind + 1 if len(commits) == _MAX_COMMITS else 0
        changes = []
        for name, head in self._store.heads(types_by_log).items():
            if head.exists and (lineage := self._lineage_of(name, head.log_id)):
                changes.append(_Change(name, head.listed_status, lineage[1:], sorted(types_by_log[name])))
        return _News(changes=changes)

    def _read_lineage(self, name: str, log_id: int | None) -> list[str]:
        """Give a log's name and then its callers', as far as they are in sight. The id is for the cache."""
        lineage: list[str] = []
        log: str | None = name
        while log is not None and log not in lineage and self._exchange.sight.includes(log):
            lineage.append(log)
            try:
                log = parent_of(self._store.read(log))
            except LogFormatError:
                break
        return lineage

    def _heads_in_sight(self, names: list[str]) -> dict[str, Head]:
        heads = self._store.heads(names)
        return {
            name: head if head.exists and self._lineage_of(name, head.log_id) else Head(name)
            for name, head in heads.items()
        }

    def _changed_logs(self) -> list[str]:
        before, self._heads = self._heads, self._heads_in_sight(list(self._heads))
        return [name for name, head in self._heads.items() if head != before[name]]

    def _changed_topics(self) -> list[str]:
        was_written = self._mark is None or self._mark != self._topics_mark
        rest = _TOPIC_SECONDS if was_written else _IDLE_TOPIC_SECONDS
        if time.monotonic() < self._topics_read_at + rest:
            return []
        before, self._topics = self._topics, {topic: TOPICS[topic](self._exchange) for topic in self._topics}
        self._topics_mark = self._mark
        self._topics_read_at = time.monotonic()
        return [topic for topic, shown in self._topics.items() if shown != before[topic]]


def _may_name_a_log(name: str) -> bool:
    """A mistyped address must not take the whole stream down."""
    try:
        check_session_id(name)
    except ConfigError:
        return False
    return True
