"""One writer per log, in a database that many processes share.

A claim writes this process's token into the log's row and raises its epoch. How a token is known to be
alive is the database's own business. A cancel request stays in the row until the invocation has ended.
"""

import asyncio
import atexit
import os
import threading
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cache, partial
from typing import Any
from weakref import WeakSet

from elsai.core.checkpoint import to_checkpoint
from elsai.core.events import Event
from elsai.core.frozen import MAX_BYTES
from elsai.core.state import State
from elsai.errors import ElsaiError, StoreError
from elsai.stores._checkpoints import CheckpointedStore
from elsai.stores._rows import from_micros
from elsai.stores._sql import Head, Query, SqlClaim, name_of
from elsai.stores._store import UNFINISHED, Claim, LogInfo, busy, listed_status
from elsai.stores._writer import Job, Writer

_stores: WeakSet["SharedStore"] = WeakSet()


class SharedStore(CheckpointedStore):
    def __init__(self, place: str) -> None:
        self._place = place
        self._start_afresh()
        _stores.add(self)

    @abstractmethod
    def _transaction(self) -> AbstractContextManager[Query]: ...

    @abstractmethod
    def _token(self, query: Query) -> str:
        """This process's token, made and kept alive from now until `_rest`."""

    @abstractmethod
    def _is_alive(self, query: Query, token: str) -> bool: ...

    @abstractmethod
    def _rest(self) -> None:
        """Let go of the token and of the connection that writes."""

    def _start_afresh(self) -> None:
        self._own: str | None = None
        self._held: dict[int, SqlClaim] = {}
        self._unreleased: list[SqlClaim] = []
        self._writer = Writer(self._transaction, self._worth_another_try, self._tick, self._rest)

    def _worth_another_try(self, error: Exception, waited: float) -> bool:
        return False

    def _poll(self, sql: str, values: Sequence[Any]) -> list[Any]:
        return self._query(sql, values)

    def _forget(self, query: Query, session_id: str) -> None:
        """Delete whatever else the database keeps for this log."""

    def _write(self, sql: str, values: Sequence[Any]) -> None:
        self._writer.run(Job(lambda query: query(sql, values), partial(self._failure, "write")))

    def _before_fork(self) -> None:
        pass

    def _after_fork(self, *, child: bool) -> None:
        if child:
            self._start_afresh()

    def logs(self) -> list[LogInfo]:
        sql = (
            "SELECT name, seq, status, updated, writer FROM elsai_logs "
            "WHERE seq > 0 ORDER BY updated DESC, id DESC"
        )
        alive = cache(lambda token: token is not None and self._is_alive(self._query, token))
        return [
            LogInfo(name.decode(), seq, listed_status(status, has_writer=alive(writer)), from_micros(updated))
            for name, seq, status, updated, writer in self._query(sql, ())
        ]

    def claim(self, session_id: str, on_cancel: Callable[[], None], *, force: bool = False) -> Claim:
        made: list[SqlClaim] = []

        def work(query: Query) -> bool:
            self._own = self._token(query)
            while (head := self._head(query, session_id, self._LOCK_ROW)) is None:
                query(
                    "INSERT INTO elsai_logs (name) VALUES (?) ON CONFLICT DO NOTHING", [name_of(session_id)]
                )
            if not force and self._has_writer(query, head):
                raise busy(session_id)
            cancel = bool(head.cancel) and head.status in UNFINISHED
            made.append(claim := self._claim_of(session_id, head, on_cancel))
            self._unreleased = [other for other in self._unreleased if other.log != head.log]
            sql = "UPDATE elsai_logs SET epoch = ?, writer = ?, cancel = ? WHERE id = ?"
            query(sql, [claim.epoch, self._own, cancel, head.log])
            self._held[head.log] = claim
            return cancel

        def failed(error: Exception) -> Exception:
            while made:
                self._give_up(made.pop())
            return self._failure(f"write to log {session_id!r}", error)

        if self._writer.run(Job(work, failed)):
            on_cancel()
        return made[-1]

    def append(self, claim: Claim, events: Sequence[Event], status: str) -> None:
        self._writer.run(self._appending(claim, events, status))

    def append_async(self, claim: Claim, events: Sequence[Event], status: str) -> asyncio.Future[None]:
        return self._writer.run_async(self._appending(claim, events, status))

    def release(self, claim: Claim) -> None:
        def failed(error: Exception) -> Exception:
            self._give_up(claim)
            return self._failure(f"release log {claim.session_id!r}", error)

        if isinstance(claim, SqlClaim):
            self._writer.run(Job(partial(self._release, claim), failed))

    def request_cancel(self, session_id: str) -> bool:
        def work(query: Query) -> tuple[bool, Claim | None]:
            head = self._head(query, session_id, self._LOCK_ROW)
            if head is None or not self._has_writer(query, head):
                return False, None
            query("UPDATE elsai_logs SET cancel = ? WHERE id = ?", [True, head.log])
            return True, self._held.get(head.log) if head.writer == self._own else None

        head = self._head(self._query, session_id)
        if head is None or head.writer is None:
            return False
        stored, mine = self._writer.run(Job(work, partial(self._failure, f"cancel log {session_id!r}")))
        if mine is not None:
            mine.on_cancel()
        return bool(stored)

    def delete(self, session_id: str) -> None:
        def work(query: Query) -> None:
            if (head := self._head(query, session_id, self._LOCK_ROW)) is not None:
                if self._has_writer(query, head):
                    raise busy(session_id)
                query("DELETE FROM elsai_commits WHERE log = ?", [head.log])
                query("DELETE FROM elsai_checkpoints WHERE log = ?", [head.log])
                query("DELETE FROM elsai_logs WHERE id = ?", [head.log])
                self._forget(query, session_id)

        if self._head(self._query, session_id) is not None:
            self._writer.run(Job(work, partial(self._failure, f"delete log {session_id!r}")))

    def close(self) -> None:
        self._writer.stop()

    def _keep_checkpoint(self, claim: Claim, state: State) -> None:
        data = to_checkpoint(state)
        if isinstance(claim, SqlClaim) and len(data) <= MAX_BYTES:
            work = partial(self._replace_checkpoint, claim, state.seq, data)
            self._writer.run(Job(work, partial(self._failure, f"keep a checkpoint of {claim.session_id!r}")))

    def _appending(self, claim: Claim, events: Sequence[Event], status: str) -> Job:
        def failed(error: Exception) -> Exception:
            if isinstance(claim, SqlClaim):
                claim.rows = None
            return self._failure(f"store event {events[0].seq} of log {claim.session_id!r}", error)

        return Job(lambda query: self._append(query, claim, events, status), failed)

    def _release(self, claim: SqlClaim, query: Query) -> None:
        if self._held.get(claim.log) is claim:
            del self._held[claim.log]
        mine = [claim.log, claim.epoch]
        query("DELETE FROM elsai_logs WHERE id = ? AND epoch = ? AND seq = 0", mine)
        query("UPDATE elsai_logs SET writer = NULL WHERE id = ? AND epoch = ?", mine)

    def _give_up(self, claim: Claim) -> None:
        """Other processes think that the claim is still held, so `_tick` keeps trying to release it."""
        if isinstance(claim, SqlClaim):
            self._unreleased.append(claim)
            if self._held.get(claim.log) is claim:
                del self._held[claim.log]

    def _has_writer(self, query: Query, head: Head) -> bool:
        if head.writer is not None and head.writer == self._own:
            return head.log in self._held
        return head.writer is not None and self._is_alive(query, head.writer)

    def _tick(self) -> bool:
        with suppress(Exception):  # the database is away, and the next tick tries again
            if self._unreleased:
                with self._transaction() as query:
                    for claim in self._unreleased:
                        query(
                            "UPDATE elsai_logs SET writer = NULL WHERE id = ? AND epoch = ? AND writer = ?",
                            [claim.log, claim.epoch, self._own],
                        )
                self._unreleased.clear()
            if self._held:
                for (log,) in self._poll(
                    "SELECT id FROM elsai_logs WHERE cancel AND writer = ?", [self._own]
                ):
                    if log in self._held:
                        self._held[log].on_cancel()
        return bool(self._held)

    def _failure(self, doing: str, error: Exception) -> Exception:
        if isinstance(error, ElsaiError):
            return error
        return StoreError(f"Could not {doing} in {self._place}: {self._cause(error)}.")

    def _cause(self, error: Exception) -> str:
        return " ".join(str(error).split()).rstrip(".") or type(error).__name__


_forking: list[SharedStore] = []
_fork_lock = threading.Lock()


def _before_fork() -> None:
    _fork_lock.acquire()
    _forking[:] = _stores
    for store in _forking:
        store._before_fork()


def _after_fork(*, child: bool) -> None:
    while _forking:
        _forking.pop()._after_fork(child=child)
    _fork_lock.release()


@atexit.register
def _close_all() -> None:
    for store in list(_stores):
        store.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=partial(_after_fork, child=False),
        after_in_child=partial(_after_fork, child=True),
    )
