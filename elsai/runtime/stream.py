"""The buffer between a run and the reader of `stream_async`.

Deltas pile up before the run waits, because handing over one at a time costs ten times more. The run also
waits for the reader before each effect, so a reader who cancels on seeing a call stops it.
"""

import asyncio
from collections import deque
from collections.abc import Iterable
from typing import Any

from elsai.core import events as e
from elsai.core.verdicts import Replace, Retry, Stop

MAX_BUFFERED_ITEMS = 128


class Stream:
    """The items that a reader has yet to take. With `with_events`, the log's events are among them."""

    def __init__(self, *, with_events: bool) -> None:
        self.items: deque[dict[str, Any]] = deque()
        self._with_events = with_events
        self._has_open_reply = False  # deltas have been sent whose reply is not yet in the history
        self._is_closed = False
        self._waiting_reader: asyncio.Future[None] | None = None
        self._waiting_run: asyncio.Future[None] | None = None

    def put_delta(self, item: dict[str, Any]) -> None:
        """Add a piece of a reply that may yet be taken back."""
        self._has_open_reply = True
        self.items.append(item)
        if self._waiting_reader is not None:
            self._wake_reader()

    def reset(self) -> None:
        """Tell the reader to drop the deltas since the last message, if there are any."""
        if self._has_open_reply:
            self._has_open_reply = False
            self._put({"reset": True})

    def publish(self, events: Iterable[e.Event]) -> None:
        """Add the items that the events of a commit stand for."""
        for event in events:
            if self._with_events:
                self._put({"event": event})
            if isinstance(event, e.MessageAddedEvent):
                self._has_open_reply = False
                self._put({"message": event.message})
            elif _takes_back_the_reply(event):
                self.reset()

    async def wait_for_reader(self) -> None:
        """Wait until the reader has taken everything and asks for more."""
        if self._waiting_reader is None and not self._is_closed:
            self._waiting_run = asyncio.get_running_loop().create_future()
            await self._waiting_run

    async def wait_for_items(self) -> bool:
        """Wait until there are items, and give false when there will be none."""
        if not self._is_closed:
            _wake(self._waiting_run)
            self._waiting_reader = asyncio.get_running_loop().create_future()
            await self._waiting_reader
        return bool(self.items)

    def close(self) -> None:
        """Tell the reader that the run has ended."""
        self._is_closed = True
        self._wake_reader()

    def _put(self, item: dict[str, Any]) -> None:
        self.items.append(item)
        self._wake_reader()

    def _wake_reader(self) -> None:
        _wake(self._waiting_reader)
        self._waiting_reader = None


def _wake(waiting: asyncio.Future[None] | None) -> None:
    if waiting is not None and not waiting.done():
        waiting.set_result(None)


def _takes_back_the_reply(event: e.Event) -> bool:
    if isinstance(event, e.AfterModelCallEvent):
        return event.error is not None
    if isinstance(event, e.VerdictEvent):
        is_overruled = any(isinstance(ruling.verdict, Replace | Retry | Stop) for ruling in event.rulings)
        return is_overruled or event.error is not None
    return False
