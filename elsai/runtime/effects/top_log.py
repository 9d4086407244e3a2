"""A top-level log while it runs, as its kits have it, and those of its sub-agents.

All of a workspace's changes are events of that log. So a call at any depth leaves them with its run, and
waits for the commit.
"""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from msgspec import Struct

from elsai.core.state import State
from elsai.errors import StoreError
from elsai.runtime.definition.kit import Addition, Closable, Kit

T = TypeVar("T", bound=Closable)


class TopRunIsOverError(StoreError):
    """A sub-agent's call has outlived the run that was to log its work. It is left as a crash would."""


class Waiting(Struct, frozen=True):
    """What a call wants logged, and what it awaits meanwhile."""

    additions: Sequence[Addition]
    stored: asyncio.Future[None]


class RunningTopLog:
    """Only a log's own run may append to it. So calls leave their events here, and that run is woken.

    It is waiting for a call whenever one runs, at any depth.
    """

    def __init__(self, state: State, kits: Sequence[Kit]) -> None:
        self.state = state
        self.kits = kits
        self.waiting: list[Waiting] = []
        self.on_waiting: Callable[[], None] | None = None
        self.opened: dict[Hashable, Any] = {}
        self._is_over = False

    async def record(self, additions: Sequence[Addition]) -> None:
        """Have events logged, and wait until they are stored. A cancel takes them back if it still can."""
        self.require_running()
        if not additions:
            return
        waiting = Waiting(additions, asyncio.get_running_loop().create_future())
        self.waiting.append(waiting)
        if self.on_waiting is not None:
            self.on_waiting()
        try:
            await waiting.stored
        finally:
            if waiting in self.waiting:
                self.waiting.remove(waiting)

    def require_running(self) -> None:
        """Raise if nothing more can be logged."""
        if self._is_over:
            raise self._error()

    def end(self) -> None:
        """Tell the calls that still wait, as after a commit has failed, that they do so in vain."""
        self._is_over = True
        for waiting in self.waiting:
            if not waiting.stored.done():
                waiting.stored.set_exception(self._error())

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """Give the one thing of this key, which is made at its first use and closed with the run."""
        if key not in self.opened:
            self.opened[key] = make()
        found: T = self.opened[key]
        return found

    def _error(self) -> TopRunIsOverError:
        return TopRunIsOverError(f"The run of log {self.state.session_id!r} has ended.")
