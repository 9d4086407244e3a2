"""What the contract's tests share."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

from elsai.core.data.frozen import FrozenDict
from elsai.core.data.header import Phase
from elsai.core.events import Event, LabelledEvent
from elsai.stores import Claim, Commit, Store
from elsai.stores.contract import Change, Order

WIDE_ID = "".join(chr(0x1F000 + number * 7919 % 4093) for number in range(1024))
AWKWARD_IDS = ["a", "A", "a ", "../a", "%", "_", "a'; DROP TABLE logs; --", "\0", "é", "e\u0301", WIDE_ID]
PATIENCE = 30  # seconds, for what should come at once


def in_hours(hours: float) -> datetime:
    """Give a time so far from now that no store's clock is off by as much."""
    return datetime.now(UTC) + timedelta(hours=hours)


def any_event(seq: int, session_id: str = "log") -> Event:
    """Give an event that any log could have."""
    labels = FrozenDict(seq=str(seq))
    return LabelledEvent(
        labels=labels, seq=seq, time=datetime.now(UTC), phase=Phase.DONE, session_id=session_id, invocation=0
    )


def claim_of(store: Store, session_id: str = "log", *, force: bool = False) -> Claim:
    """Claim a log, for a writer that heeds no orders."""
    return store.claim(session_id, lambda order: None, force=force)


@contextmanager
def writing(store: Store, session_id: str = "log") -> Iterator[Claim]:
    """Hold a claim within this block."""
    claim = claim_of(store, session_id)
    try:
        yield claim
    finally:
        store.release(claim)


def write(store: Store, session_id: str = "log", status: str = "idle", **parts: Any) -> None:
    """Append one event, with these other parts of a change."""
    with writing(store, session_id) as claim:
        store.append(claim, Change([any_event(claim.head.seq + 1, session_id)], status, **parts))


def order(order_id: str, lane: Any = "queued", **fields: Any) -> Order:
    """Give an order for the agent `clerk`."""
    return Order(order_id, "test", lane, b"\0 content", agent="clerk")._replace(**fields)


def put(store: Store, order_id: str, lane: Any = "queued", session_id: str = "log", **fields: Any) -> Order:
    """Put such an order."""
    return store.put(order(order_id, lane, **fields), store.head(session_id))


def waiting_ids(store: Store, lane: Any = "queued", session_id: str = "log") -> list[str]:
    """Name the orders that wait in a lane."""
    return [each.id for each in store.waiting(session_id, lane)]


def wait_for_commits(store: Store, cursor: str | None, count: int) -> list[Commit]:
    """A store may hold commits back for a while, until it is sure that none can come before them."""
    deadline = time.monotonic() + PATIENCE
    while sum(len(commit.events) for commit in store.commits(cursor)) < count and time.monotonic() < deadline:
        time.sleep(0.01)
    return store.commits(cursor)
