"""One request that has passed the gate, with what its route needs."""

import asyncio
import time
from collections.abc import AsyncGenerator, Coroutine, Mapping
from contextlib import aclosing
from typing import Any, NamedTuple, TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from elsai.server._conversations.people import Person
from elsai.server._conversations.refusals import Refusal, shutting_down
from elsai.server._conversations.service import Service
from elsai.server._conversations.session import ServedSession
from elsai.server._conversations.sight import Sight
from elsai.server._http.access import Gate
from elsai.server._http.responses import (
    EventStream,
    decoded,
    read_body,
    wait_for_disconnect,
    without_lone_surrogates,
)

T = TypeVar("T")
Body = TypeVar("Body", bound=msgspec.Struct)

_MAX_KEY = 255
_TRUSTED_SECONDS = 1  # so that `authenticate` is not asked about each word of a reply
CUT_SHORT = "The stream was cut short, and the run goes on. Reconnect to follow it."


class Exchange(NamedTuple):
    """`closing` is set once the server has suspended its runs, and its streams are to end."""

    request: Request
    person: Person
    service: Service
    max_body_bytes: int
    max_history_bytes: int
    closing: "asyncio.Future[None]"
    gate: Gate

    async def body(self, shape: type[Body]) -> Body:
        """Read the request's JSON."""
        return decoded(await self.raw_body(), shape)

    async def raw_body(self) -> bytearray:
        """Read it undecoded, for a protocol that has its own errors for bad JSON."""
        return await self._read(self.max_body_bytes)

    async def chat_body(self) -> bytearray:
        """Read what a chat client posts, which has all its earlier messages again."""
        return await self._read(self.max_body_bytes + self.max_history_bytes)

    def require_room_for(self, what: str, size: int) -> None:
        """Hold what is new in a chat client's body to the limit of any other body."""
        if size > self.max_body_bytes:
            raise Refusal(413, f"{what} is over the limit of {self.max_body_bytes:,} bytes.")

    async def _read(self, max_bytes: int) -> bytearray:
        """A sender that stalls does not hold up a shutdown."""
        reading = asyncio.create_task(read_body(self.request, max_bytes))
        endings: list[asyncio.Future[Any]] = [reading, self.closing]
        try:
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            if not reading.done():
                raise shutting_down()
            return without_lone_surrogates(reading.result())
        finally:
            reading.cancel()

    async def session(self, name: str | None = None, *, agent: str | None = None) -> ServedSession:
        """Give a session of an agent. Whichever of the two is not named here is in the path."""
        path = self.request.path_params
        return await ServedSession.find(
            self.service, self.person, agent or path["agent"], path["session"] if name is None else name
        )

    @property
    def sight(self) -> Sight:
        """Which logs the person may see."""
        return Sight(self.service.store, self.person)

    @property
    def key(self) -> str | None:
        """The request's Idempotency-Key."""
        key = self.request.headers.get("idempotency-key")
        if key is not None and not (0 < len(key) <= _MAX_KEY and key.isprintable()):
            raise Refusal(400, f"An Idempotency-Key is 1 to {_MAX_KEY} printable characters.")
        return key

    def stream(
        self,
        frames: AsyncGenerator[bytes, None],
        cut_short: bytes = b"",
        headers: Mapping[str, str] | None = None,
    ) -> Response:
        """Give frames as server-sent events."""
        if self.person.operator is not None:
            frames = self._while_logged_in(frames, cut_short)
        return EventStream(frames, self.closing, cut_short, headers)

    async def _while_logged_in(
        self, frames: AsyncGenerator[bytes, None], cut_short: bytes
    ) -> AsyncGenerator[bytes, None]:
        """An operator's pages stay open for days, so a stream ends once their login gives other labels."""
        checked_at = time.monotonic()
        async with aclosing(frames):
            async for frame in frames:
                if time.monotonic() >= checked_at + _TRUSTED_SECONDS:
                    now = await self.gate.identify(self.request)
                    if now is None or (now.account, now.labels) != (self.person.account, self.person.labels):
                        yield cut_short
                        return
                    checked_at = time.monotonic()
                yield frame

    async def unless_abandoned(self, work: Coroutine[Any, Any, T]) -> T:
        """Wait for something, but not for longer than the client and the server stay."""
        working = asyncio.create_task(work)
        leaving = asyncio.create_task(wait_for_disconnect(self.request.receive))
        endings: list[asyncio.Future[Any]] = [working, leaving, self.closing]
        try:
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            if not working.done():
                raise shutting_down("This server is shutting down, and the run goes on.")
            return working.result()
        finally:
            working.cancel()
            leaving.cancel()
