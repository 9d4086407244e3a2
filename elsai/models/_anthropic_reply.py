"""Anthropic's Messages API: the reply. Blocks are kept by index, because some servers overlap them."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from elsai.core.model import ModelResponse, ReasoningDelta, TextDelta, ToolUseDelta
from elsai.models._classify import classify
from elsai.models._history import History
from elsai.models._reply import Reply, ended_early, joined, stop_reason_of, usage_of

CONTAINER = "container"  # where the service's own code waits for the turn to go on; no block on the wire


class MessagesReply(Reply):
    def __init__(self, history: History) -> None:
        self._history = history
        self._blocks: dict[int, dict[str, Any]] = {}
        self._pieces: defaultdict[int, list[str]] = defaultdict(list)
        self._usage: dict[str, Any] = {}
        self._stop: str | None = None
        self._model: str | None = None
        self._container: dict[str, Any] | None = None

    def take(self, frame: Any) -> Iterator[object]:
        if frame is None:
            return
        if frame.get("type") == "error" or frame.get("error"):
            raise classify(frame)
        match frame.get("type"):
            case "message_start" | "message":  # either may hold a whole reply
                message, self.ended = frame.get("message", frame), frame["type"] == "message"
                self._model, self._stop = message.get("model"), message.get("stop_reason")
                self._container = message.get("container")
                self._count(message.get("usage"))
                for index, block in enumerate(message.get("content") or ()):
                    yield from self._open(index, block)
            case "content_block_start":
                yield from self._open(frame["index"], frame["content_block"])
            case "content_block_delta":
                yield from self._add(frame["index"], frame["delta"])
            case "message_delta":
                self._stop = frame["delta"].get("stop_reason") or self._stop
                self._container = frame["delta"].get("container") or self._container
                self._count(frame.get("usage"))
            case "message_stop":
                self.ended = True

    def _open(self, index: int, block: dict[str, Any]) -> Iterator[object]:
        self._blocks[index] = block
        if block["type"] == "tool_use":
            yield ToolUseDelta(block["id"], block["name"])
        elif block["type"] in ("text", "thinking") and block.get(block["type"]):
            yield from self._add(index, {block["type"]: block[block["type"]]})

    def _add(self, index: int, delta: dict[str, Any]) -> Iterator[object]:
        block = self._blocks[index]
        if text := delta.get("text"):
            self._pieces[index].append(text)
            yield TextDelta(text)
        elif thought := delta.get("thinking"):
            self._pieces[index].append(thought)
            yield ReasoningDelta(thought)
        elif arguments := delta.get("partial_json"):
            self._pieces[index].append(arguments)
            if block["type"] == "tool_use":
                yield ToolUseDelta(block["id"], block["name"], arguments)
        elif signature := delta.get("signature"):
            block["signature"] = (block.get("signature") or "") + signature
        elif citation := delta.get("citation"):
            block["citations"] = [*(block.get("citations") or ()), citation]
        elif delta.get("type") == "compaction_delta":
            block |= {key: value for key, value in delta.items() if key != "type"}

    def _count(self, usage: dict[str, Any] | None) -> None:
        """Counts only grow, and some gateways send a later 0 for those that they do not know."""
        self._usage |= {key: value for key, value in (usage or {}).items() if value}

    def finish(self) -> ModelResponse:
        if not self.ended:
            raise ended_early()
        content = [block for index in sorted(self._blocks) if (block := self._block(index)) is not None]
        stop_reason = stop_reason_of(self._stop, content)
        if self._container and stop_reason in ("tool_use", "pause_turn"):
            content.append({"provider": self._history.slot({"type": CONTAINER, "id": self._container["id"]})})
        message = {"role": "assistant", "content": content}
        return ModelResponse(message, stop_reason, self._counts(), self._model)

    def _counts(self) -> dict[str, int]:
        """The service leaves what a compaction cost out of its totals."""
        steps = self._usage.get("iterations", ())
        parts = [self._usage, *(step for step in steps if step.get("type") == "compaction")]
        fresh, cached, written, output = (
            sum(part.get(f"{kind}_tokens") or 0 for part in parts)
            for kind in ("input", "cache_read_input", "cache_creation_input", "output")
        )
        return usage_of(fresh + cached + written, output, None, cached, written)

    def _block(self, index: int) -> dict[str, Any] | None:
        block, text, slot = self._blocks[index], joined(self._pieces[index]), self._history.slot
        match block["type"]:
            case "text":
                cited = (
                    {"provider": slot({"citations": block["citations"]})} if block.get("citations") else {}
                )
                return {"text": text, **cited}
            case "thinking":
                signature = {"type": "thinking", "signature": block.get("signature")}
                return {"reasoning": text} | (
                    {"provider": slot(signature, signed=True)} if signature["signature"] else {}
                )
            case "redacted_thinking":
                return {"reasoning": "", "provider": slot(block, signed=True)}
            case "tool_use":
                use = {"toolUseId": block["id"], "name": block["name"], "input": text or block.get("input")}
                direct = (block.get("caller") or {}).get("type", "direct") == "direct"
                return self._history.call_block(use, None if direct else {"caller": block["caller"]})
        try:
            return {"provider": slot(block | ({"input": json.loads(text)} if text else {}))}
        except ValueError:  # a server tool's call that the token cap cut short
            return None
