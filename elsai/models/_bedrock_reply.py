"""Amazon Bedrock's ConverseStream: the reply. Only calls announce their block, and usage comes last."""

from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from attrs import define, field

from elsai.core.model import ModelResponse, ReasoningDelta, TextDelta, ToolUseDelta
from elsai.models._history import History
from elsai.models._reply import Reply, ended_early, joined, stop_reason_of, usage_of


@define
class _Block:
    call: dict[str, str] | None = None
    pieces: list[str] = field(factory=list)
    signature: str = ""
    redacted: bytes = b""


class ConverseReply(Reply):
    def __init__(self, history: History) -> None:
        self._history = history
        self._blocks: defaultdict[tuple[int, str], _Block] = defaultdict(_Block)
        self._calls: dict[int, dict[str, str]] = {}
        self._stop: str | None = None
        self._usage: dict[str, int] | None = None

    def take(self, frame: Any) -> Iterator[object]:
        kind, event = frame
        index, delta = event.get("contentBlockIndex", 0), event.get("delta", {})
        if kind == "contentBlockStart" and (use := event["start"].get("toolUse")):
            if use.get("type") != "server_tool_use":  # which the service runs itself
                self._calls[index] = {"toolUseId": use["toolUseId"], "name": use["name"]}
                self._blocks[index, "toolUse"].call = self._calls[index]
                yield ToolUseDelta(use["toolUseId"], use["name"])
        elif text := delta.get("text"):
            self._blocks[index, "text"].pieces.append(text)
            yield TextDelta(text)
        elif (use := delta.get("toolUse")) and (call := self._calls.get(index)):
            self._blocks[index, "toolUse"].pieces.append(use["input"])
            yield ToolUseDelta(call["toolUseId"], call["name"], use["input"])
        elif thought := delta.get("reasoningContent"):
            block = self._blocks[index, "reasoning"]
            block.signature += thought.get("signature", "")
            block.redacted += b64decode(thought.get("redactedContent", ""))
            if text := thought.get("text"):
                block.pieces.append(text)
                yield ReasoningDelta(text)
        elif kind == "messageStop":
            self._stop = event["stopReason"]
        elif kind == "metadata":
            self._usage = event.get("usage", {})
        self.ended = self._stop is not None and self._usage is not None

    def finish(self) -> ModelResponse:
        if self._stop is None:
            raise ended_early()
        content = [self._content(kind, block) for (_, kind), block in self._blocks.items()]
        counts = self._usage or {}
        cached, written = counts.get("cacheReadInputTokens", 0), counts.get("cacheWriteInputTokens", 0)
        read = counts.get("inputTokens", 0) + cached + written
        usage = usage_of(read, counts.get("outputTokens"), None, cached, written)
        message = {"role": "assistant", "content": content}
        return ModelResponse(message, stop_reason_of(self._stop, content), usage)

    def _content(self, kind: str, block: _Block) -> dict[str, Any]:
        text = joined(block.pieces)
        if block.call is not None:
            return self._history.call_block({**block.call, "input": text})
        if not (block.signature or block.redacted):
            return {kind: text}
        redacted = b64encode(block.redacted).decode()
        data = {"redactedContent": redacted} if redacted else {"signature": block.signature}
        return {kind: text, "provider": self._history.slot(data, signed=True)}
