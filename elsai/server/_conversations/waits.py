"""What a run waits for besides people, and until when."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

from elsai.core.events import WaitStartedEvent
from elsai.core.interrupt import Interrupt
from elsai.server._conversations.shown import Conversation


class Waits(NamedTuple):
    """The `open` waits of a run. The rest is as in its result."""

    open: tuple[WaitStartedEvent, ...] = ()
    wake_at: datetime | None = None
    needs_resume: bool = False

    def in_full(self) -> dict[str, Any]:
        """Give them as JSON, for the operator."""
        waits = list(map(_wait_data, self.open))
        return {"waits": waits, "wake_at": self.wake_at, "needs_resume": self.needs_resume}

    def as_seen_in(self, conversation: Conversation, interrupts: Iterable[Interrupt]) -> dict[str, Any]:
        """Give them as JSON. A time may tell of a call's input, so a caller gets only those that they see."""
        if conversation.person.is_operator:
            in_full = [
                _wait_data(wait) | {"call_id": conversation.call_that_shows(wait)} | _for_a_client(wait)
                for wait in self.open
            ]
            return self.in_full() | {"waits": in_full}
        waits: list[dict[str, Any]] = [
            {"id": wait.id, "call_id": call_id, "until": wait.until} | _for_a_client(wait)
            for wait in self.open
            if (call_id := conversation.call_that_shows(wait)) is not None
        ]
        expiries = [asked.expires for asked in interrupts if asked.id in conversation.call_ids]
        deadlines = [*expiries, *(wait["until"] for wait in waits)]
        return {"waits": waits, "wake_at": min(filter(None, deadlines), default=None)}


def _for_a_client(wait: WaitStartedEvent) -> dict[str, Any]:
    """Give what a client needs to run the call, if it is one of its own."""
    use = wait.tool_use
    return {"client": True, "name": use["name"], "input": use["input"]} if wait.client else {}


def _wait_data(wait: WaitStartedEvent) -> dict[str, Any]:
    return {
        "id": wait.id,
        "name": wait.tool_use.get("step", wait.tool_use["name"]),
        "until": wait.until,
        "signal": wait.signal,
        "error": None if wait.error is None else str(wait.error),
    }
