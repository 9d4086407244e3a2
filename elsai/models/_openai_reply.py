"""Chat Completions: the reply. Servers disagree on nearly every field, so each is read where it turns up."""

from collections.abc import Iterator
from typing import Any

from elsai.core.frozen import to_json
from elsai.core.model import ModelResponse, ReasoningDelta, TextDelta
from elsai.errors import ModelTransientError
from elsai.models._classify import classify
from elsai.models._history import History
from elsai.models._openai_calls import Calls
from elsai.models._reply import Reply, ended_early, joined, stop_reason_of, usage_of


class ChatReply(Reply):
    def __init__(self, history: History) -> None:
        self._history = history
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._reasoning_field = ""
        self._details: list[dict[str, Any]] = []
        self._calls = Calls()
        self._usage: dict[str, Any] = {}
        self._finish = self._model = ""
        self._refused = False

    def take(self, frame: Any) -> Iterator[object]:
        if frame is None:
            self.ended = True
            return
        if isinstance(frame, list) or frame.get("error") or frame.get("object") == "error":
            raise classify(frame)
        if (frame.get("x_groq") or {}).get("error"):
            raise classify(frame["x_groq"])
        self._model = frame.get("model") or self._model
        if usage := frame.get("usage") or (frame.get("x_groq") or {}).get("usage"):
            self._count(usage)
        for choice in frame.get("choices") or ():
            if choice.get("error"):
                raise classify(choice)
            self._count(choice.get("usage") or {})
            self._finish = choice.get("finish_reason") or self._finish
            if str(native := choice.get("native_finish_reason")).startswith("MALFORMED"):
                self._finish = native
            if delta := choice.get("delta") or (None if "delta" in choice else choice.get("message")):
                yield from self._delta(delta)

    def _count(self, usage: dict[str, Any]) -> None:
        self._usage |= {key: value for key, value in usage.items() if value is not None}

    def _delta(self, delta: dict[str, Any]) -> Iterator[object]:
        if thought := delta.get("reasoning_content"):
            yield self._think(thought, "reasoning_content")
        elif thought := delta.get("reasoning"):
            yield self._think(thought, "reasoning")
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
            if not thought and (text := detail.get("text") or detail.get("summary")):
                yield self._think(text, "reasoning")
        content: Any = delta.get("content")
        if isinstance(content, int | float):  # Cloudflare sends a token that looks like a number as one
            content = to_json(content)
        if refusal := delta.get("refusal"):
            content, self._refused = refusal, True
        for part in content if isinstance(content, list) else [{"text": content}]:
            if text := part.get("text"):
                self._text.append(text)
                yield TextDelta(text)
            for piece in part.get("thinking") or ():
                yield self._think(piece.get("text", ""), "thinking")
        legacy = [{"function": delta["function_call"]}] if delta.get("function_call") else ()
        for fragment in delta.get("tool_calls") or legacy:
            yield self._calls.add(fragment)
        if extra := delta.get("extra_content"):
            self._calls.sign(extra)

    def _think(self, text: str, where: str) -> ReasoningDelta:
        self._reasoning.append(text)
        self._reasoning_field = where
        return ReasoningDelta(text)

    def _add_detail(self, detail: dict[str, Any]) -> None:
        last = self._details[-1] if self._details else {}
        same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if not same or "data" in detail or last.get("signature"):
            self._details.append(dict(detail))
            return
        for key, value in detail.items():
            if value:
                last[key] = (last.get(key) or "") + value if key in ("text", "summary") else value

    def finish(self) -> ModelResponse:
        content = self._content()
        if not self._finish and not (self.ended and content):
            raise ended_early()
        if self._finish == "tool_calls" and all("reasoning" in block for block in content):
            raise ModelTransientError("The reply says that it calls a tool, and holds no call.")
        stop_reason = stop_reason_of("refusal" if self._refused else self._finish, content)
        message = {"role": "assistant", "content": content}
        return ModelResponse(message, stop_reason, self._counts(), self._model or None)

    def _content(self) -> list[dict[str, Any]]:
        history, content = self._history, list[dict[str, Any]]()
        if self._details:
            content.append(
                {
                    "reasoning": joined(self._reasoning),
                    "provider": history.slot(self._details, signed=self._by_anthropic()),
                }
            )
        elif self._reasoning:
            slot = (
                {}
                if self._reasoning_field == "reasoning"
                else {"provider": history.slot(self._reasoning_field)}
            )
            content.append({"reasoning": joined(self._reasoning), **slot})
        if self._text:
            content.append({"text": joined(self._text)})
        content += [history.call_block(use, extra) for use, extra in self._calls.finish()]
        return content

    def _by_anthropic(self) -> bool:
        return any("anthropic" in str(detail.get("format")) for detail in self._details)

    def _counts(self) -> dict[str, int]:
        usage, details = self._usage, self._usage.get("prompt_tokens_details") or {}
        cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
        read, written, total = (usage.get(f"{kind}_tokens") for kind in ("prompt", "completion", "total"))
        return usage_of(read, written, total, cached, details.get("cache_write_tokens")) if usage else {}
