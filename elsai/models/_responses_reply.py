"""OpenAI's Responses API: the reply. Deltas are only shown; the message is built from finished items."""

from collections.abc import Iterator
from typing import Any

from elsai.core.model import ModelResponse, ReasoningDelta, TextDelta, ToolUseDelta
from elsai.errors import ModelTransientError
from elsai.models._classify import classify
from elsai.models._history import History
from elsai.models._reply import Reply, ended_early, stop_reason_of, usage_of


class ResponsesReply(Reply):
    def __init__(self, history: History, cap: int | None, *, stateful: bool) -> None:
        self._history, self._cap, self._stateful = history, cap, stateful
        self._done: list[tuple[int, dict[str, Any]]] = []
        self._calls: dict[str | None, tuple[str, str]] = {}  # by item id; None is the latest
        self._text: list[str] = []
        self._thought = False
        self._response: dict[str, Any] = {}

    def take(self, frame: Any) -> Iterator[object]:
        if frame is None:
            return
        match frame.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self._text.append(frame["delta"])
                yield TextDelta(frame["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._thought = True
                yield ReasoningDelta(frame["delta"])
            case "response.reasoning_summary_part.added" if frame.get("summary_index") and self._thought:
                yield ReasoningDelta("\n\n")
            case "response.output_item.added" if (item := frame["item"])["type"] == "function_call":
                call = item["call_id"], item["name"]
                self._calls[None] = self._calls[item.get("id") or item["call_id"]] = call
                yield ToolUseDelta(*call)
            case "response.function_call_arguments.delta" if self._calls:
                call_id, name = self._calls.get(frame.get("item_id"), self._calls[None])
                yield ToolUseDelta(call_id, name, frame["delta"])
            case "response.output_item.done":
                self._done.append((frame.get("output_index", len(self._done)), frame["item"]))
            case "response.completed" | "response.incomplete" | "response.failed" | "response.done":
                status = {"status": frame["type"].removeprefix("response.")}
                self._response, self.ended = status | frame["response"], True
            case None if frame.get("object") == "response":  # a server that does not stream
                self._response, self.ended = frame, True
            case kind if kind == "error" or frame.get("error"):
                raise classify(frame)
        if self._response.get("error") or self._response.get("status") in ("failed", "cancelled"):
            raise classify({"error": self._response.get("error") or "The response failed."})

    def finish(self) -> ModelResponse:
        if not self.ended:
            raise ended_early()
        response, items = self._response, [item for _, item in sorted(self._done, key=lambda done: done[0])]
        if len(listed := response.get("output") or ()) > len(items):  # some items were never announced
            done = {item.get("call_id") or item.get("id"): item for item in items}
            items = [done.get(item.get("call_id") or item.get("id") or "", item) for item in listed]
        content = [self._block(item) for item in items]
        if self._text and not any("text" in block for block in content):
            content.append({"text": "".join(self._text)})
        counts = response.get("usage") or {}
        cache = counts.get("input_tokens_details") or {}
        read, written, total = (counts.get(f"{kind}_tokens") for kind in ("input", "output", "total"))
        usage = usage_of(read, written, total, cache.get("cached_tokens"), cache.get("cache_write_tokens"))
        stop_reason = stop_reason_of(self._stop(items, usage["outputTokens"]), content)
        cursor = response.get("id") if self._stateful and response.get("store") is not False else None
        return ModelResponse(
            {"role": "assistant", "content": content}, stop_reason, usage, response.get("model"), cursor
        )

    def _stop(self, items: list[dict[str, Any]], written: int) -> str | None:
        if self._response.get("status") == "incomplete":
            reason = (self._response.get("incomplete_details") or {}).get("reason")
            if reason not in ("max_output_tokens", "content_filter"):
                raise ModelTransientError(f"The response is incomplete ({reason}).")
            return str(reason)
        if any(part.get("type") == "refusal" for item in items for part in item.get("content") or ()):
            return "refusal"
        return "max_tokens" if self._cap and written == self._cap else None  # llama.cpp says "completed"

    def _block(self, item: dict[str, Any]) -> dict[str, Any]:
        slot = self._history.slot
        marks = {key: item[key] for key in ("id", "phase", "namespace", "caller") if item.get(key)}
        match item["type"]:
            case "message":
                parts = [part.get("text") or part.get("refusal") or "" for part in item["content"]]
                return {"text": "".join(parts)} | ({"provider": slot(marks)} if marks else {})
            case "function_call":
                use = {"toolUseId": item.get("call_id"), "name": item["name"], "input": item.get("arguments")}
                return self._history.call_block(use, marks)
            case "reasoning":
                text = "\n\n".join(part["text"] for part in item.get("summary") or item.get("content") or ())
                thought = {key: item[key] for key in ("content", "encrypted_content") if item.get(key)}
                kept = {"type": "reasoning", "summary": item.get("summary") or [], **marks, **thought}
                return {"reasoning": text} | ({"provider": slot(kept)} if thought else {})
        return {"provider": slot(item)}
