"""The buffer between a run and the reader of `stream_async`.

Deltas pile up to `LIMIT` before the run waits, because handing over one at a time costs ten times more.
The run also waits for the reader before each effect, so a reader who cancels on seeing a call stops it.
"""

import asyncio
from collections import deque
from collections.abc import Iterable
from typing import Any

from elsai.core import events as e
from elsai.core.verdicts import Replace, Retry, Stop

LIMIT = 128


class Stream:
    def __init__(self, *, events: bool) -> None:
        self.items: deque[dict[str, Any]] = deque()
        self.provisional = False  # deltas have been sent whose reply is not yet in the history
        self._events = events
        self._closed = False
        self._reader: asyncio.Future[None] | None = None
        self._writer: asyncio.Future[None] | None = None

    def put(self, item: dict[str, Any]) -> None:
        self.items.append(item)
        if self._reader is not None:
            self._wake_reader()

    def reset(self) -> None:
        if self.provisional:
            self.provisional = False
            self.put({"reset": True})

    def publish(self, events: Iterable[e.Event]) -> None:
        for event in events:
            if self._events:
                self.put({"event": event})
            match event:
                case e.MessageAddedEvent():
                    self.provisional = False
                    self.put({"message": event.message})
                case e.AfterModelCallEvent(error=error) if error is not None:
                    self.reset()
                case e.VerdictEvent(error=error, rulings=rulings):
                    if error or any(isinstance(r.verdict, Replace | Retry | Stop) for r in rulings):
                        self.reset()

    async def drained(self) -> None:
        """Wait until the reader has taken everything and asks for more."""
        if self._reader is None and not self._closed:
            self._writer = asyncio.get_running_loop().create_future()
            await self._writer

    async def more(self) -> bool:
        """Wait for items. False when there will be none."""
        if not self._closed:
            if self._writer is not None and not self._writer.done():
                self._writer.set_result(None)
            self._reader = asyncio.get_running_loop().create_future()
            await self._reader
        return bool(self.items)

    def close(self, *_: object) -> None:
        self._closed = True
        self._wake_reader()

    def _wake_reader(self) -> None:
        reader, self._reader = self._reader, None
        if reader is not None and not reader.done():
            reader.set_result(None)
