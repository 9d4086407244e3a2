"""Searches for requests, which never wait long for the store's index.

The first search of a large store has to make its index. That goes on in one thread of its own, whoever asks
and however many do. Meanwhile a request is refused, since an answer from half an index would be wrong.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from elsai._concurrency.threads import in_io_thread
from elsai.server._conversations.refusals import Refusal, shutting_down
from elsai.stores import Store

_PATIENCE_SECONDS = 1

T = TypeVar("T")


class Searches:
    """Runs whatever needs the index. Use it from one event loop."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._caught_up: asyncio.Future[None] | None = None
        self._is_indexing = False
        self._is_stopped = False

    async def run(self, search: Callable[..., T], *arguments: Any) -> T:
        """Make a search off the event loop, or raise a 503 if the index is far behind."""
        await self.catch_up()
        return await in_io_thread(search, *arguments)

    def stop(self) -> None:
        """Have the indexing end soon. What it has done is kept."""
        self._is_stopped = True

    async def catch_up(self) -> None:
        """Wait a moment for the index, and raise a 503 if it is far behind."""
        if not self._store.blocking:
            return
        if self._caught_up is None or self._caught_up.done():
            self._caught_up = self._begin()
        caught_up = self._caught_up
        while not caught_up.done():
            await asyncio.wait([caught_up], timeout=_PATIENCE_SECONDS)
            if self._is_indexing and not caught_up.done():  # else the store is only slow
                text = "The store's logs are being indexed, and cannot be listed yet. Try again soon."
                raise Refusal(503, text, {"Retry-After": "2"})
        caught_up.result()

    def _begin(self) -> asyncio.Future[None]:
        self._is_indexing = False
        done: Future[None] = Future()
        threading.Thread(target=self._index, args=(done,), name="elsai-index", daemon=True).start()
        caught_up = asyncio.wrap_future(done)
        caught_up.add_done_callback(asyncio.Future.exception)  # there may be nobody left to hear of a failure
        return caught_up

    def _index(self, done: Future[None]) -> None:
        try:
            self._store.index(self._on_progress)
        except Exception as error:
            done.set_exception(error)
        else:
            done.set_result(None)

    def _on_progress(self, doing: str, done: int, total: int) -> None:
        """Let go of the interpreter after each log. Else a request waits 5 ms for it, at every step."""
        self._is_indexing = not total or done < total
        if self._is_stopped and self._is_indexing:
            raise shutting_down()
        time.sleep(0)
