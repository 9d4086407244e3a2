"""What is going on with one log in this process, whichever agent it goes through.

Watchers and senders need not hold the very agent that runs the log, so they find its run here.
"""

import threading
from collections.abc import Mapping
from weakref import WeakValueDictionary

from msgspec import Struct

from elsai._concurrency.fork import ForkSafeLock, reset_in_child
from elsai._concurrency.waiters import Waiters
from elsai.core.state import State
from elsai.runtime.log.loader import StateLoader
from elsai.runtime.output.feed import Feed
from elsai.stores import Store
from elsai.stores.contract import Settlement


class LiveRun(Struct, frozen=True):
    """A run in this process that has claimed its log."""

    state: State
    feed: Feed
    settled: Mapping[str, Settlement]
    """The orders that it has logged, by id. Each is here before the feed has its commit."""


class Activity:
    """Who is running one log in this process, through whichever object for its store."""

    def __init__(self) -> None:
        self.run: LiveRun | None = None
        self.claimants: set[object] = set()
        """A token for each run that is about to claim the log, holds it, or is letting go of it."""
        self.sender_lock = threading.RLock()
        """Held by a sender that has claimed the log for a moment, and looked at `claimants` first."""
        self._watchers = Waiters()

    @property
    def has_sender(self) -> bool:
        """Whether `wait_for_sender` would have to wait."""
        if not self.sender_lock.acquire(blocking=False):
            return True
        self.sender_lock.release()
        return False

    def wait_for_sender(self) -> None:
        """As one of the `claimants`, wait for a sender that came first. No later one will claim the log."""
        with self.sender_lock:
            return

    def show(self, run: LiveRun) -> None:
        """Let watchers join a claimant's run."""
        self.run = run
        if self._watchers:
            self._watchers.wake()

    def leave(self, claimant: object) -> None:
        """Stop being one of the `claimants`."""
        self.claimants.discard(claimant)
        if self._watchers:
            self._watchers.wake()

    async def next_run(self) -> LiveRun:
        """Give the run, once there is one."""
        while (run := self.run) is None or run.feed.is_closed:
            await self._watchers.until(lambda: self.run is not run)
        return run

    async def settled_run(self) -> LiveRun | None:
        """Give the run, if there is one, once nobody is between claiming the log and running it."""
        await self._watchers.until(lambda: self.run is not None or not self.claimants)
        return self.run


class LiveLog:
    """A log as one store object reaches it: its activity, and a reader that watchers and senders share."""

    def __init__(self, store: Store, session_id: str, activity: Activity) -> None:
        self.store = store
        self.session_id = session_id
        self.activity = activity
        self.lock = threading.RLock()
        """Held to use `reader`, and the state that it gives."""
        self.reader = StateLoader(store, session_id)

    def show(self, run: LiveRun) -> None:
        """Let watchers join a run. A state of no events is no use to the reader from now on, so that goes."""
        self.activity.show(run)
        if (state := self.reader.loaded) is not None and not state.seq:
            self.reader.forget()

    def latest_state(self) -> State:
        """Give the state of the run that is under way here, or else the stored one. This may block."""
        if (run := self.activity.run) is not None:
            return run.state
        with self.lock:
            return self.reader.refresh()


_activities: WeakValueDictionary[tuple[object, str], Activity] = WeakValueDictionary()
_live_logs: WeakValueDictionary[tuple[int, str], LiveLog] = WeakValueDictionary()
_lock = ForkSafeLock()


def live_log_of(store: Store, session_id: str) -> LiveLog:
    """Give the one `LiveLog` of a log in this store object. It lasts for as long as anyone holds it."""
    with _lock:
        live = _live_logs.get((id(store), session_id))
        if live is None:
            activity = _activities.setdefault((store.identity, session_id), Activity())
            live = _live_logs[id(store), session_id] = LiveLog(store, session_id, activity)
        return live


def _forget_parents_runs() -> None:
    """Drop the runs that `os.fork` has left behind, and the locks that their threads may have held."""
    for live in list(_live_logs.values()):
        live.lock = threading.RLock()
        live.activity.sender_lock = threading.RLock()
        live.activity.run = None
        live.activity.claimants = set()
        live.reader.forget()


reset_in_child(_forget_parents_runs)
