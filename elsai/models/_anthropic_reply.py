"""Anthropic's Messages API: the reply. Blocks are kept by index, because some servers overlap them."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from elsai.core.model import ModelResponse, ReasoningDelta, TextDelta, ToolUseDelta
from elsai.models._classify import classify
from elsai.models._history import History
from elsai.models._reply import ReplyParser, cut_off_error, join_pieces, stop_reason_of, usage_of

CONTAINER = "container"  # where the service's own code waits for the turn to go on; no block on the wire


class MessagesParser(ReplyParser):
    """Gathers the events of a Messages stream."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._blocks: dict[int, dict[str, Any]] = {}
        self._pieces: defaultdict[int, list[str]] = defaultdict(list)
        self._usage: dict[str, Any] = {}
        self._stop_reason: str | None = None
        self._model: str | None = None
        self._container: dict[str, Any] | None = None

    def feed(self, frame: Any) -> Iterator[object]:
        """Take in one event, and yield the deltas in it."""
        if frame is None:
            return
        if frame.get("type") == "error" or frame.get("error"):
            raise classify(frame)
        match frame.get("type"):
            case "message_start" | "message":  # either may hold a whole reply
                self.ended = frame["type"] == "message"
                yield from self._start_message(frame.get("message", frame))
            case "content_block_start":
                yield from self._start_block(frame["index"], frame["content_block"])
            case "content_block_delta":
                yield from self._add_delta(frame["index"], frame["delta"])
            case "message_delta":
                self._stop_reason = frame["delta"].get("stop_reason") or self._stop_reason
                self._container = frame["delta"].get("container") or self._container
                self._update_usage(frame.get("usage"))
            case "message_stop":
                self.ended = True

    def _start_message(self, message: dict[str, Any]) -> Iterator[object]:
        self._model = message.get("model")
        self._stop_reason = message.get("stop_reason")
        self._container = message.get("container")
        self._update_usage(message.get("usage"))
        for index, block in enumerate(message.get("content") or ()):
            yield from self._start_block(index, block)

    def _start_block(self, index: int, block: dict[str, Any]) -> Iterator[object]:
        """Open a block. Text that it already holds counts as its first delta."""
        self._blocks[index] = block
        kind = block["type"]
        if kind == "tool_use":
            yield ToolUseDelta(block["id"], block["name"])
        elif kind in ("text", "thinking") and block.get(kind):
            yield from self._add_delta(index, {kind: block[kind]})

    def _add_delta(self, index: int, delta: dict[str, Any]) -> Iterator[object]:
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

    def _update_usage(self, usage: dict[str, Any] | None) -> None:
        """Keep the latest counts, but no zeros.

        Counts only grow, and some gateways send a later 0 for those that they do not know.
        """
        if usage:
            self._usage |= {key: value for key, value in usage.items() if value}

    def finish(self) -> ModelResponse:
        """Give the whole reply. One whose turn goes on also notes its container, for the next request."""
        if not self.ended:
            raise cut_off_error()
        blocks = [self._content_block(index) for index in sorted(self._blocks)]
        content = [block for block in blocks if block is not None]
        stop_reason = stop_reason_of(self._stop_reason, content)
        if self._container and stop_reason in ("tool_use", "pause_turn"):
            container = {"type": CONTAINER, "id": self._container["id"]}
            content.append({"provider": self._history.provider_slot(container)})
        message = {"role": "assistant", "content": content}
        return ModelResponse(message, stop_reason, self._total_usage(), self._model)

    def _total_usage(self) -> dict[str, int]:
        """Add up the reply's tokens. The service leaves what a compaction cost out of its totals."""
        steps = self._usage.get("iterations", ())
        compactions = [step for step in steps if step.get("type") == "compaction"]

        def total(key: str) -> int:
            return sum(counts.get(key) or 0 for counts in (self._usage, *compactions))

        uncached = total("input_tokens")
        cache_reads = total("cache_read_input_tokens")
        cache_writes = total("cache_creation_input_tokens")
        return usage_of(
            input_tokens=uncached + cache_reads + cache_writes,
            output_tokens=total("output_tokens"),
            cache_reads=cache_reads,
            cache_writes=cache_writes,
        )

    def _content_block(self, index: int) -> dict[str, Any] | None:
        """Give a finished block in elsai's form, or `None` for one that cannot be sent back."""
        block = self._blocks[index]
        text = join_pieces(self._pieces[index])
        slot = self._history.provider_slot
        match block["type"]:
            case "text" if block.get("citations"):
                return {"text": text, "provider": slot({"citations": block["citations"]})}
            case "text":
                return {"text": text}
            case "thinking" if block.get("signature"):
                signature = {"type": "thinking", "signature": block["signature"]}
                return {"reasoning": text, "provider": slot(signature, signed=True)}
            case "thinking":
                return {"reasoning": text}
            case "redacted_thinking":
                return {"reasoning": "", "provider": slot(block, signed=True)}
            case "tool_use":
                return self._call_block(block, text)
            case _:
                return self._opaque_block(block, text)

    def _call_block(self, block: dict[str, Any], arguments: str) -> dict[str, Any]:
        """Give a call to one of the agent's tools. If the service's own code made it, note the caller."""
        use = {"toolUseId": block["id"], "name": block["name"], "input": arguments or block.get("input")}
        caller = block.get("caller") or {}
        is_direct = caller.get("type", "direct") == "direct"
        return self._history.call_block(use, None if is_direct else {"caller": caller})

    def _opaque_block(self, block: dict[str, Any], arguments: str) -> dict[str, Any] | None:
        """Keep a block that only the service understands, such as a server tool's call or result."""
        if arguments:
            try:
                block = block | {"input": json.loads(arguments)}
            except ValueError:  # a server tool's call that the token cap cut short
                return None
        return {"provider": self._history.provider_slot(block)}
