"""What a worker does about a log that it cannot run. None of this reads the log, and all of it blocks."""

import logging
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from elsai.core.data.frozen import fingerprint
from elsai.core.state import State
from elsai.errors import ElsaiError, LogFormatError, needs_upgrade
from elsai.runtime import MAX_TAKEOVERS, count_resumes_in_vain
from elsai.stores import Store
from elsai.stores._types import moved_on_error
from elsai.stores.contract import Change, Head, NewOrderError, Plan, Record, Settlement

_NEXT_TRY = timedelta(seconds=30)
_LAST_OBSTACLE = "obstacle"  # a kind of record, whose value is a time

logger = logging.getLogger("elsai")


def commit_if_unchanged(store: Store, seen: Head, change: Change) -> None:
    """Commit a change with no events. Raise `ConflictError` if the log has had an event or order since."""
    claim = store.claim(seen.session_id, lambda _: None)
    try:
        if (claim.head.log_id, claim.head.seq) != (seen.log_id, seen.seq):
            raise moved_on_error(seen.session_id)
        store.append(claim, replace(change, unless_order_after=seen.last_order))
    except NewOrderError:
        raise moved_on_error(seen.session_id) from None
    finally:
        store.release(claim)


def leave_stuck(store: Store, seen: Head, reason: str, *, may_pass: bool) -> datetime | None:
    """Note why a log cannot go on. If that may pass by itself, say when it is tried again."""
    now = datetime.now(UTC)
    plan = Plan(None, now + _NEXT_TRY if may_pass else None, reason)
    when = Record(_LAST_OBSTACLE, fingerprint(seen.session_id), now.isoformat().encode(), seen.session_id)
    commit_if_unchanged(store, seen, Change((), seen.status, plan, records=[when]))
    return plan.wake_at


def leave_unread(store: Store, session_id: str, error: LogFormatError) -> datetime | None:
    """Leave a newer release's log to a newer worker. A damaged log refuses its orders."""
    head = store.head(session_id)
    if needs_upgrade(error):
        logger.warning(
            "Log %r is a newer release's, and must wait for a worker that is upgraded.", session_id
        )
    else:
        logger.error("Log %r is stuck. %s", session_id, error)
        for order in store.waiting(session_id, "urgent") + store.waiting(session_id, "queued"):
            store.settle(session_id, order.id, Settlement(refusal=str(error)))
    return leave_stuck(store, head, str(error), may_pass=needs_upgrade(error))


def brings_workers_down(state: State, store: Store) -> bool:
    """Whether a run has been taken up so often with no progress that it must be the cause.

    A worker that met an obstacle and said so was not brought down, so only the resumes since then count.
    """
    if len(state.current.resumed_at) < MAX_TAKEOVERS:  # then nothing more need be read
        return False
    records = store.records(_LAST_OBSTACLE, fingerprint(state.session_id))
    times = [datetime.fromisoformat(record.value.decode()) for record in records if record.value]
    return count_resumes_in_vain(state, store, since=max(times, default=None)) >= MAX_TAKEOVERS


def reason_for(error: Exception) -> str:
    """Say why a run could not begin. The text of another's exception may hold a secret."""
    if isinstance(error, ElsaiError):
        return str(error)
    return f"It could not begin: {type(error).__name__}. See the worker's log."
