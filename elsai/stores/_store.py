"""What a store is."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from datetime import datetime
from typing import ClassVar, Self

from attrs import define, field, frozen

from elsai.core.events import Event
from elsai.core.state import State
from elsai.errors import ConcurrencyError, ConfigError, ConflictError

POLL_SECONDS = 0.1
MAX_SESSION_ID = 1024


@define(eq=False)
class Claim:
    """The right to append to a log, whose last event had this `seq` and time when it was claimed."""

    session_id: str
    epoch: int
    seq: int
    updated: datetime | None
    on_cancel: Callable[[], None]
    _generation: int | None = field(default=None, init=False, repr=False)


@frozen
class LogInfo:
    """One line of a listing. `status` is running, paused, abandoned, idle, or the last stop reason."""

    session_id: str
    seq: int
    status: str
    updated: datetime


@frozen
class Commit:
    """Events that were appended together. Pass `cursor` back to get what came after them."""

    cursor: str
    events: tuple[Event, ...]


class Store(ABC):
    """A home for logs. Its methods may be called from any thread, and raise `StoreError` when they fail."""

    blocking: ClassVar[bool] = True
    """Whether its methods wait for I/O, and so must be kept off the event loop."""

    @abstractmethod
    def read(self, session_id: str, after: int = 0) -> Iterator[Event]:
        """A log's events past that `seq`. An unknown log is empty."""

    @abstractmethod
    def logs(self) -> list[LogInfo]:
        """Every log that has events, the most recently written first."""

    @abstractmethod
    def commits(self, cursor: str | None = None, limit: int = 256) -> list[Commit]:
        """The commits to all logs after `cursor`. Going on from the last one's cursor skips none."""

    @abstractmethod
    def claim(self, session_id: str, on_cancel: Callable[[], None], *, force: bool = False) -> Claim:
        """Become the log's one writer. While another lives, raise `ConcurrencyError`, unless forced."""

    @abstractmethod
    def append(self, claim: Claim, events: Sequence[Event], status: str) -> None:
        """Add events, all or none, durably. Repeating the last append does nothing.

        Raise `ConflictError` when the claim is stale or the first `seq` is not the next one. `status`
        is the log's after these events; a listing turns "unfinished" into running or abandoned.
        """

    @abstractmethod
    def release(self, claim: Claim) -> None:
        """Give up the claim. A stale one changes nothing."""

    @abstractmethod
    def request_cancel(self, session_id: str) -> bool:
        """Have the live writer's `on_cancel` called within a second. False when there is no such writer."""

    @abstractmethod
    def delete(self, session_id: str) -> None:
        """Remove a log, if it exists. While a writer lives, raise `ConcurrencyError`."""

    def append_async(self, claim: Claim, events: Sequence[Event], status: str) -> asyncio.Future[None]:
        """`append`, off the event loop. Override it to group concurrent commits."""
        return asyncio.get_running_loop().run_in_executor(None, self.append, claim, events, status)

    def close(self) -> None:  # noqa: B027 (a store may hold nothing)
        """Let go of idle connections. The store opens them again when it is next used."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def follow(self, session_id: str, after: int = 0) -> AsyncIterator[Event]:
        """A log's events past that `seq`, and then each new one, for ever."""
        while True:
            for event in await asyncio.to_thread(self._read_all, session_id, after):
                after = event.seq
                yield event
            await asyncio.sleep(POLL_SECONDS)

    async def follow_all(self, cursor: str | None = None) -> AsyncIterator[Commit]:
        """The commits to all logs after `cursor`, and then each new one, for ever."""
        while True:
            commits = await asyncio.to_thread(self.commits, cursor)
            for commit in commits:
                cursor = commit.cursor
                yield commit
            if not commits:
                await asyncio.sleep(POLL_SECONDS)

    def _generation(self, session_id: str) -> int | None:
        """A number that changes when the log is deleted and made again, if the store has one."""
        return None

    def _checkpoint(self, session_id: str) -> State | None:
        """What the log's first events add up to, if the store has kept that."""
        return None

    def _keep_checkpoint(self, claim: Claim, state: State) -> None:  # noqa: B027 (it is only a cache)
        """Offered between invocations, with the state of the whole log."""

    def _read_all(self, session_id: str, after: int) -> list[Event]:
        return list(self.read(session_id, after))


def check_session_id(session_id: object) -> str:
    if not isinstance(session_id, str) or not 0 < len(session_id) <= MAX_SESSION_ID:
        raise ConfigError(
            f"A session id is text of 1 to {MAX_SESSION_ID} characters, not {session_id!r:.60}."
        )
    try:
        session_id.encode()
    except UnicodeEncodeError:
        raise ConfigError(f"The session id {session_id!r} is not valid Unicode.") from None
    return session_id


def read_cursor(cursor: str | None, parts: int = 1) -> list[int]:
    numbers = ["0"] * parts if cursor is None else str(cursor).split(":")
    if len(numbers) != parts or not all(n.isascii() and n.isdigit() and len(n) < 19 for n in numbers):
        raise ConfigError(f"{cursor!r} is not a cursor of this store.")
    return [int(number) for number in numbers]


UNFINISHED = ("unfinished", "paused")


def listed_status(status: str, *, has_writer: bool) -> str:
    if status == "unfinished" or (status == "paused" and has_writer):
        return "running" if has_writer else "abandoned"
    return status


def busy(session_id: str) -> ConcurrencyError:
    return ConcurrencyError(
        f"Log {session_id!r} is being written by another agent or process. Wait for it, or cancel it. "
        "If it is frozen, take over with resume(force=True) or `elsai resume --force`."
    )


def taken_over(session_id: str) -> ConflictError:
    return ConflictError(f"Another writer took over log {session_id!r}, so this one has stopped.")


def out_of_step(session_id: str, seq: int, last: int) -> ConflictError:
    return ConflictError(f"Log {session_id!r} ends at event {last}, so event {seq} cannot be appended.")
