"""Following logs that other processes are writing.

One thread looks at a store for all the logs that are watched in it, and reads each new commit once, however
many watchers its log has.
"""

import threading
import time

from elsai._concurrency.fork import ForkSafeLock, reset_in_child
from elsai.core import events as e
from elsai.core.machine import DONE
from elsai.errors import StoreError
from elsai.runtime.output.feed import Feed
from elsai.runtime.output.live_log import LiveLog
from elsai.stores import Store
from elsai.stores._store import POLL_SECONDS
from elsai.stores._tail import Tail
from elsai.stores.contract import Head

_GLANCE_SECONDS = 0.02  # between looks at whether anything at all was written
_LIVENESS_SECONDS = 1  # between looks at every log, since a writer that dies writes nothing
_REST_PER_WORK = 30  # in a busy store, the thread rests this many times as long as a look has taken it


class _Followed:
    """A log that is watched, and the feed that its watchers read."""

    def __init__(self, live: LiveLog) -> None:
        with live.lock:
            state = live.reader.refresh()
            self.feed = Feed(state)
            self._tail = Tail(live.store, live.session_id, live.reader.position_of(state))
            self._has_been_under_way = state.phase is not DONE
        self.feed.may_be_about_to_open = not self._has_been_under_way
        self._lock = ForkSafeLock()

    def catch_up(self, head: Head) -> None:
        """Read what is new, and close the feed where the invocation ends, pauses or loses its writer."""
        with self._lock:
            is_outdated = head.log_id == self._tail.position.log_id and head.seq < self.feed.seq
            if not (self.feed.is_closed or is_outdated):
                self._catch_up(head)

    def _catch_up(self, head: Head) -> None:
        feed = self.feed
        events = []
        is_over = not head.has_writer
        for event in self._tail.read(head):
            if event.seq <= feed.seq:
                raise StoreError(f"Log {head.session_id!r} was deleted while it was being watched.")
            if isinstance(event, e.BeforeInvocationEvent) and self._has_been_under_way:
                is_over = True
                break
            self._has_been_under_way |= event.phase is not DONE
            events.append(event)
        if events:
            feed.add(events)
        if is_over:
            feed.close()


class _Poller:
    """The watched logs of one store. Its thread ends when there are none."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.followed: dict[str, _Followed] = {}
        self.has_newcomer = False
        self._last_work = 0.0

    def adopt(self, session_id: str, new: _Followed) -> _Followed:
        """Follow a log, unless another watcher has just had the same done. Give what is followed."""
        known = self.followed.get(session_id)
        if known is not None and not known.feed.is_closed:
            return known
        self.followed[session_id] = new
        self.has_newcomer = True
        return new

    def serve(self) -> None:
        """Look at the store until no log in it is watched."""
        while followed := self._still_watched():
            try:
                mark = self.store.change_mark()
                time.sleep(self._look_at(followed))
                self._wait_for_change(mark)
            except Exception as error:
                for each in followed.values():
                    _fail(each.feed, error)

    def _look_at(self, followed: dict[str, _Followed]) -> float:
        """Catch up with each log, and give the seconds to rest, which grow with the number of logs."""
        began = time.thread_time()
        heads = self.store.heads(followed)
        moved = [
            name for name, head in heads.items() if head.seq != followed[name].feed.seq or not head.has_writer
        ]
        work = time.thread_time() - began
        rest = _REST_PER_WORK * min(work, self._last_work)  # one slow look may be the garbage collector's
        self._last_work = work
        for session_id in moved:
            try:
                followed[session_id].catch_up(heads[session_id])
            except Exception as error:  # one log's damage is no concern of the others' watchers
                _fail(followed[session_id].feed, error)
        return min(max(rest, _GLANCE_SECONDS), _LIVENESS_SECONDS)

    def _wait_for_change(self, mark: object) -> None:
        if mark is None:
            time.sleep(POLL_SECONDS)
            return
        deadline = time.monotonic() + _LIVENESS_SECONDS
        while not self.has_newcomer and time.monotonic() < deadline:
            if self.store.change_mark() != mark:
                return
            time.sleep(_GLANCE_SECONDS)

    def _still_watched(self) -> dict[str, _Followed]:
        with _lock:
            self.has_newcomer = False
            self.followed = {
                session_id: each
                for session_id, each in self.followed.items()
                if each.feed.watchers and not each.feed.is_closed
            }
            if not self.followed:
                del _pollers[self.store.identity]
            return dict(self.followed)


_pollers: dict[object, _Poller] = {}
_lock = ForkSafeLock()
reset_in_child(_pollers.clear)


def join_stored_feed(live: LiveLog, watcher: object) -> Feed:
    """Add a watcher to a feed of what the store has and will have, and give that feed. This blocks."""
    followed = _followed_already(live)
    if followed is not None:  # its invocation may have ended since the last poll
        followed.catch_up(live.store.head(live.session_id))
    if followed is None or followed.feed.is_closed:
        followed = _Followed(live)
        followed.catch_up(live.store.head(live.session_id))
    with _lock:
        if not followed.feed.is_closed:
            followed = _poller_of(live.store).adopt(live.session_id, followed)
        followed.feed.watchers.add(watcher)
    return followed.feed


def _followed_already(live: LiveLog) -> _Followed | None:
    with _lock:
        poller = _pollers.get(live.store.identity)
        return None if poller is None else poller.followed.get(live.session_id)


def _poller_of(store: Store) -> _Poller:
    poller = _pollers.get(store.identity)
    if poller is None:
        poller = _pollers[store.identity] = _Poller(store)
        threading.Thread(target=poller.serve, name="elsai-watch", daemon=True).start()
    return poller


def _fail(feed: Feed, error: Exception) -> None:
    feed.error = error
    feed.close()
