"""Watching a store for logs that fall due.

A backlog is worked from both ends: the log that has waited longest and the one that fell due last take turns.
So whatever comes after a backlog need not wait for it, and nothing starves, since the oldest get half of the
turns. The store knows only due times, so this holds whether timers made the backlog or prompts did.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from elsai._concurrency.threads import in_io_thread
from elsai.stores import Store
from elsai.stores.contract import Due

_LOOK_SECONDS = 1.0  # at the latest, since a writer that dies tells nobody
_CUT_OFF_SECONDS = -10 * 365 * 86_400  # the plan of a worker's run has it due long before that

logger = logging.getLogger("elsai")


class DueNow(NamedTuple):
    """Runs that a crash has `cut_off`, which go first, and the `oldest` of the other logs that are due.

    In a backlog it has the `latest` too, from the other end. No log is listed twice.
    """

    cut_off: list[Due]
    oldest: list[Due]
    latest: list[Due]


class Lookout:
    """Has its owner look whenever the store may have something new, but `rest` seconds apart at the least."""

    def __init__(self, store: Store, rest: float) -> None:
        self.is_stopped = False
        self._store = store
        self._rest = rest
        self._news = asyncio.Event()
        self._next_look = 0.0  # by the monotonic clock

    async def watch(self, look: Callable[[], Awaitable[None]], *, may_fail: bool = False) -> None:
        """Call `look` again and again, until `stop`. Unless it `may_fail`, it outlasts any error."""
        loop = asyncio.get_running_loop()

        def on_hint() -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self._news.set)

        with self._store.listen(on_hint):
            while not self.is_stopped:
                self._news.clear()
                self._next_look = time.monotonic() + _LOOK_SECONDS
                try:
                    await look()
                except Exception as error:
                    if may_fail:
                        raise
                    logger.warning("Could not look for logs that are due. %s", error)
                await asyncio.sleep(self._rest)
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._next_look - time.monotonic()):
                        await self._news.wait()

    async def due_now(self, agents: Collection[str], limit: int) -> DueNow:
        """List up to `limit` of these agents' due logs from each end. It looks again when the next is due."""
        logs = await in_io_thread(self._store.due_logs, agents, limit)
        now = time.monotonic()
        self._next_look = min([self._next_look, *(now + due.seconds for due in logs if due.seconds > 0)])
        cut_off = [due for due in logs if due.seconds < _CUT_OFF_SECONDS]
        oldest = [due for due in logs if _CUT_OFF_SECONDS <= due.seconds <= 0]
        is_a_backlog = len(cut_off) + len(oldest) == limit
        if not is_a_backlog:
            return DueNow(cut_off, oldest, [])
        latest = await in_io_thread(partial(self._store.due_logs, agents, limit, latest=True))
        listed = {due.session_id for due in logs}
        return DueNow(cut_off, oldest, [due for due in latest if due.session_id not in listed])

    def look_soon(self) -> None:
        """Have it look again, with no hint from the store."""
        self._news.set()

    def stop(self) -> None:
        """Have `watch` return."""
        self.is_stopped = True
        self._news.set()
