"""What a run produces and does not log: the reply that is being written, and its tools' progress."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from elsai._concurrency.threads import in_io_thread
from elsai.core import events as e
from elsai.core.data.frozen import escape_surrogates
from elsai.runtime.output.live_log import LiveRun
from elsai.server._conversations.following import Moment
from elsai.server._conversations.shown import Discarded, Piece, Said

_LEAST_REST_SECONDS = 0.05
_REST_PER_RENDERING = 5  # so that a long reply, which is rendered whole each time, cannot take up the server


class Draft:
    """Follows a run from the event `seq`, and tells how it stands as often as that is worth while.

    If the `run` is in this process, it begins with the progress that was reported before.
    """

    def __init__(self, seq: int, run: LiveRun | None) -> None:
        self._seq = seq
        self._reply_id = ""
        self._pieces: list[str] = []
        self._is_finished = False
        self._progress = {} if run is None else run.feed.progress.copy()
        self._has_news = asyncio.Event()
        self._has_news.set()

    async def states(self, moments: AsyncGenerator[Moment, None]) -> AsyncGenerator[dict[str, Any], None]:
        """Yield the `reply` so far, if any, and each call's latest `progress`, until the run rests."""
        following = asyncio.create_task(self._follow(moments))
        try:
            while not following.done() or self._has_news.is_set():
                await self._has_news.wait()
                self._has_news.clear()
                began = time.monotonic()
                state = await self._state()
                seconds = time.monotonic() - began
                yield state
                await asyncio.wait(
                    [following], timeout=max(_LEAST_REST_SECONDS, _REST_PER_RENDERING * seconds)
                )
            following.result()
        finally:
            following.cancel()

    async def _state(self) -> dict[str, Any]:
        from elsai.server._transcripts.markdown import html_of  # large, and only the console needs it

        progress = [{**report, "seq": seq} for seq, report in self._progress.values()]
        if not self._pieces:
            return {"reply": None, "progress": progress}
        reply = {"id": self._reply_id, "is_finished": self._is_finished}
        return {
            "reply": reply | {"html": await in_io_thread(html_of, "".join(self._pieces))},
            "progress": progress,
        }

    async def _follow(self, moments: AsyncGenerator[Moment, None]) -> None:
        try:
            async with aclosing(moments):
                async for moment in moments:
                    self._take(moment)
        finally:
            self._has_news.set()

    def _take(self, moment: Moment) -> None:
        progress = None if moment.item is None else moment.item.get("progress")
        if progress is not None:
            self._progress[progress["toolUseId"]] = (self._seq, progress)
            self._has_news.set()
        if moment.event is not None:
            self._seq = moment.event.seq
        if isinstance(moment.event, e.AfterToolsEvent):
            self._progress = {}
        for happening in moment.happenings:
            match happening:
                case Piece(reply_id, text):
                    if reply_id != self._reply_id:
                        self._pieces = []
                    self._reply_id = reply_id
                    self._pieces.append(escape_surrogates(text))  # as the log will
                    self._is_finished = False
                case Said(reply_id, text):
                    self._reply_id = reply_id
                    self._pieces = [text] if text.strip() else []
                    self._is_finished = True
                case Discarded():
                    self._pieces = []
                case _:
                    continue
            self._has_news.set()
