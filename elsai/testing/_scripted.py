"""A model that says what it is told to."""

import inspect
import re
import threading
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from typing import Any, Self

from elsai.core.data.frozen import to_json
from elsai.core.data.messages import is_service_tool
from elsai.core.data.model import (
    ModelRequest,
    ModelResponse,
    ReasoningDelta,
    ServiceToolDelta,
    TextDelta,
    ToolUseDelta,
    to_exception,
)
from elsai.core.events import AfterModelCallEvent
from elsai.core.loop.rewind import rewound_in
from elsai.errors import ConfigError, ModelError
from elsai.replay._read import Log, events_of


def tool_call(name: str, /, **arguments: Any) -> dict[str, Any]:
    """A call to a tool, for a script. The model gives it an id."""
    return {"toolUse": {"name": name, "input": arguments}}


class ScriptedModel:
    """Gives one reply of the script to each model call, and keeps the `requests` that it got.

    A reply is text, a `tool_call`, a list of those, a message, a `ModelResponse`, an exception to raise,
    or a function from the request to any of these. `usage` is what each reply costs, unless it says.
    """

    model_id = "scripted"

    def __init__(self, replies: Iterable[Any], *, usage: Mapping[str, int] | None = None) -> None:
        if isinstance(replies, str | dict) or not isinstance(replies, Iterable):
            raise ConfigError("A script is a list of replies, such as ScriptedModel(['Hello.']).")
        self.requests: list[ModelRequest] = []
        self._replies = deque(replies)
        self._usage = dict({"inputTokens": 10, "outputTokens": 5} if usage is None else usage)
        self._lock = threading.Lock()

    @classmethod
    def from_log(cls, log: Log) -> Self:
        """Make a script of the replies and errors in a log, without those that were rewound."""
        replies: list[Exception | ModelResponse] = []
        events = events_of(log)
        rewound = rewound_in(events)
        for event in (each for each in events if each.seq not in rewound):
            if not isinstance(event, AfterModelCallEvent) or event.stop_reason == "cancelled":
                continue
            if event.error:
                replies.append(to_exception(event.error))
            elif event.message:
                usage = dict(event.usage)
                replies.append(
                    ModelResponse(event.message, event.stop_reason, usage, event.model_id, event.cursor)
                )
        return cls(replies)

    @property
    def remaining(self) -> int:
        """How many replies have not been used."""
        return len(self._replies)

    async def stream(self, request: ModelRequest) -> AsyncIterator[Any]:
        """Keep the request, and stream the script's next reply."""
        with self._lock:
            self.requests.append(request)
            number = len(self.requests)
            if not self._replies:
                raise ModelError(f"The script has no reply for call {number}.")
            reply = self._replies.popleft()

        if callable(reply) and not isinstance(reply, type):
            reply = reply(request)
            if inspect.isawaitable(reply):
                reply = await reply
        if isinstance(reply, BaseException | type):
            raise reply

        response = reply if isinstance(reply, ModelResponse) else self._response(reply, number)
        for block in response.message["content"]:
            for delta in _deltas_of(block):
                yield delta
        yield response

    def _response(self, reply: Any, number: int) -> ModelResponse:
        """Make a whole response of the script's shorthand for one."""
        if isinstance(reply, dict) and "role" in reply:
            reply = reply["content"]
        parts = reply if isinstance(reply, list | tuple) else [reply]
        blocks = [_block_of(part, number, index) for index, part in enumerate(parts)]
        stop_reason = "tool_use" if any("toolUse" in block for block in blocks) else "end_turn"
        return ModelResponse({"role": "assistant", "content": blocks}, stop_reason, self._usage)


def _block_of(part: object, number: int, index: int) -> dict[str, Any]:
    """Make a content block of one part of a reply. A call with no id is named after its place."""
    if isinstance(part, str):
        return {"text": part}
    if not isinstance(part, dict):
        raise ConfigError(f"Reply {number} of the script holds {part!r:.60}, not text or a tool_call.")
    if "toolUse" in part:
        return {**part, "toolUse": {"toolUseId": f"call_{number}_{index}", **part["toolUse"]}}
    return part


def _deltas_of(block: Mapping[str, Any]) -> Iterator[object]:
    """Give what a real model would stream for a block. Text comes a word at a time."""
    for word in re.findall(r"\s*\S+|\s+", block.get("text", "")):
        yield TextDelta(word)
    if "reasoning" in block:
        yield ReasoningDelta(block["reasoning"])
    if is_service_tool(block):
        yield ServiceToolDelta()
    if use := block.get("toolUse"):
        arguments = use["input"] if isinstance(use["input"], str) else to_json(use["input"])
        yield ToolUseDelta(use.get("toolUseId", ""), use["name"], arguments)
