"""What is going on with one log in this process, whichever agent it goes through.

Watchers and senders need not hold the very agent that runs the log, so they find its run here.
"""

from typing import NamedTuple
from weakref import WeakValueDictionary

from elsai._threads import ForkSafeLock, after_fork_in_child
from elsai.core.state import State
from elsai.runtime.committer import Committer
from elsai.runtime.feed import Feed
from elsai.runtime.loading import StateLoader
from elsai.stores import Store
from elsai.stores._store import extras_of


class LiveRun(NamedTuple):
    """A run in this process that has claimed its log."""

    state: State
    feed: Feed
    committer: Committer


class LiveLog:
    """One log's run in this process, if it has one, and a reader that its watchers and senders share."""

    def __init__(self, store: Store, session_id: str) -> None:
        self.store = store
        self.session_id = session_id
        self.run: LiveRun | None = None
        self.claimants: set[object] = set()
        """The runs that are about to claim the log, hold it, or are letting go of it."""
        self.lock = ForkSafeLock()
        """Held to use `reader`."""
        self.sender_lock = ForkSafeLock()
        """Held by a sender that has claimed the log for a moment, and looked at `claimants` first."""
        self.reader = StateLoader(store, session_id)

    def wait_for_sender(self) -> None:
        """As one of the `claimants`, wait for a sender that came first. No later one will claim the log."""
        with self.sender_lock:
            return

    def forget_runs(self) -> None:
        """Drop the runs that `os.fork` has left behind."""
        self.run = None
        self.claimants = set()
        self.reader.forget()


_live_logs: WeakValueDictionary[tuple[object, str], LiveLog] = WeakValueDictionary()
_lock = ForkSafeLock()


def live_log_of(store: Store, session_id: str) -> LiveLog:
    """Give the one `LiveLog` of a log. It lasts for as long as anyone holds it."""
    key = (extras_of(store).identity() or id(store), session_id)
    with _lock:
        live = _live_logs.get(key)
        if live is None:
            live = _live_logs[key] = LiveLog(store, session_id)
        return live


def _forget_parents_runs() -> None:
    for live in list(_live_logs.values()):
        live.forget_runs()


after_fork_in_child(_forget_parents_runs)
