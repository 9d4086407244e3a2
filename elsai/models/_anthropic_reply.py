"""Anthropic's Messages API: the reply. Blocks are kept by index, because some servers overlap them."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from elsai.core.model import ModelResponse, ReasoningDelta, TextDelta, ToolUseDelta
from elsai.models._classify import classify
from elsai.models._history import History
from elsai.models._reply import Reply, ended_early, joined, stop_reason_of, usage_of


class MessagesReply(Reply):
    def __init__(self, history: History) -> None:
        self._history = history
        self._blocks: dict[int, dict[str, Any]] = {}
        self._pieces: defaultdict[int, list[str]] = defaultdict(list)
        self._usage: dict[str, Any] = {}
        self._stop: str | None = None
        self._model: str | None = None

    def take(self, frame: Any) -> Iterator[object]:
        if frame is None:
            return
        if frame.get("type") == "error" or frame.get("error"):
            raise classify(frame)
        match frame.get("type"):
            case "message_start" | "message":  # either may hold a whole reply
                message, self.ended = frame.get("message", frame), frame["type"] == "message"
                self._model, self._stop = message.get("model"), message.get("stop_reason")
                self._count(message.get("usage"))
                for index, block in enumerate(message.get("content") or ()):
                    yield from self._open(index, block)
            case "content_block_start":
                yield from self._open(frame["index"], frame["content_block"])
            case "content_block_delta":
                yield from self._add(frame["index"], frame["delta"])
            case "message_delta":
                self._stop = frame["delta"].get("stop_reason") or self._stop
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
        self._usage |= {key: value for key, value in (usage or {}).items() if value is not None}

    def finish(self) -> ModelResponse:
        if not self.ended:
            raise ended_early()
        content = [block for index in sorted(self._blocks) if (block := self._block(index)) is not None]
        cached, written = (self._usage.get(f"cache_{how}_input_tokens", 0) for how in ("read", "creation"))
        read = self._usage.get("input_tokens", 0) + cached + written
        usage = usage_of(read, self._usage.get("output_tokens"), None, cached, written)
        message = {"role": "assistant", "content": content}
        return ModelResponse(message, stop_reason_of(self._stop, content), usage, self._model)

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
                return {"toolUse": use} | ({} if direct else {"provider": slot({"caller": block["caller"]})})
        try:
            return {"provider": slot(block | ({"input": json.loads(text)} if text else {}))}
        except ValueError:  # a server tool's call that the token cap cut short
            return None
