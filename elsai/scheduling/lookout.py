"""Watching a store for logs that fall due, and saying whose turn it is.

A backlog is worked from both ends: the log that has waited longest and the one that fell due last take turns.
So whatever comes after a backlog need not wait for it, and nothing starves, since the oldest get half of the
turns. The store knows only due times, so this holds whether timers made the backlog or prompts did.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Container
from contextlib import suppress
from functools import partial
from itertools import chain, zip_longest

from elsai._concurrency.threads import in_io_thread
from elsai.stores import Due, Store

_LOOK_SECONDS = 1.0  # at the latest, since a writer that dies tells nobody
_CUT_OFF_SECONDS = -10 * 365 * 86_400  # the plan of a worker's run has it due long before that

logger = logging.getLogger("elsai")


class Lookout:
    """Has its owner look whenever the store may have something new, but `rest` seconds apart at the least."""

    def __init__(self, store: Store, rest: float) -> None:
        self.is_stopped = False
        self._store = store
        self._rest = rest
        self._news = asyncio.Event()
        self._next_look = 0.0  # by the monotonic clock
        self._is_the_latests_turn = False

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

    async def due_now(
        self, agents: Collection[str], limit: int, apart_from: Container[str] = ()
    ) -> list[Due]:
        """List these agents' logs that are due, in their turn. It will look again when the next one is.

        If `limit` or more are due, that is a backlog, and up to so many are listed from each of its ends.
        """
        logs = await in_io_thread(self._store.due_logs, agents, limit)
        now = time.monotonic()
        self._next_look = min([self._next_look, *(now + due.seconds for due in logs if due.seconds > 0)])
        oldest = [due for due in logs if due.seconds <= 0]
        is_a_backlog = len(oldest) == limit
        oldest = [due for due in oldest if due.session_id not in apart_from]
        if not is_a_backlog:
            return oldest
        latest = await in_io_thread(partial(self._store.due_logs, agents, limit, latest=True))
        return self._in_turn(oldest, [due for due in latest if due.session_id not in apart_from])

    def look_soon(self) -> None:
        """Have it look again, with no hint from the store."""
        self._news.set()

    def stop(self) -> None:
        """Have `watch` return."""
        self.is_stopped = True
        self._news.set()

    def _in_turn(self, oldest: list[Due], latest: list[Due]) -> list[Due]:
        """Runs that were cut off go first. The ends also take turns to lead, as there may be room for one."""
        cut_off = [due for due in oldest if due.seconds < _CUT_OFF_SECONDS]
        waiting = oldest[len(cut_off) :]
        ends = (latest, waiting) if self._is_the_latests_turn else (waiting, latest)
        self._is_the_latests_turn = not self._is_the_latests_turn
        by_turns = filter(None, chain(cut_off, *zip_longest(*ends)))
        return list({due.session_id: due for due in by_turns}.values())  # once each, where the ends meet
