"""What a person types in a chat while the agent is at work."""

import asyncio
import os
import select
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from elsai.agent import Agent
from elsai.cli._app import note
from elsai.errors import ElsaiError

_LEAVING = ("/exit", "/quit")
_COMMANDS = (*_LEAVING, "/help", "/diff", "/undo", "/undo --no-files")

# A tool or a hook may be asking the person something, and this is its time to read the answer first.
_LOOK_SECONDS = 0.05


class Typing:
    """Sends each line that is typed during a turn. What cannot be sent is `held` for the next prompt."""

    def __init__(self, *, is_on: bool) -> None:
        self.held: deque[str] = deque()
        self._is_on = is_on

    @contextmanager
    def sent_to(self, agent: Agent[Any]) -> Iterator[None]:
        """Send what is typed during the block, which runs on an event loop."""
        listening = asyncio.create_task(self._listen(agent)) if self._is_on else None
        try:
            yield
        finally:
            if listening is not None:
                listening.cancel()

    async def _listen(self, agent: Agent[Any]) -> None:
        while set(self.held).isdisjoint(_LEAVING):
            was_waiting = _is_a_line_waiting()
            await asyncio.sleep(_LOOK_SECONDS)
            if was_waiting and (text := _read_waiting_lines()):
                self._send(agent, text)

    def _send(self, agent: Agent[Any], text: str) -> None:
        """This blocks for one commit, so that the turn cannot end with the line neither sent nor held."""
        if text in _COMMANDS:
            self.held.append(text)
            return
        try:
            agent.send(text)
        except ElsaiError as error:
            note(f"(That will be your next prompt. {error})")
            self.held.append(text)


def _is_a_line_waiting() -> bool:
    readable, _, _ = select.select([sys.stdin], [], [], 0)
    return bool(readable)


def _read_waiting_lines() -> str:
    """Read them as one text, since lines that come at once were pasted. Ctrl-D gives "/exit"."""
    data = b""
    while _is_a_line_waiting():
        line = os.read(sys.stdin.fileno(), 65536)
        if not line:
            data = data or b"/exit"
            break
        data += line
    return data.decode(sys.stdin.encoding, "replace").strip()
