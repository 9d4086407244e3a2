"""Chat Completions: the reply. Servers disagree on nearly every field, so each is read where it turns up."""

import os
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from attrs import define, field

from elsai.core.frozen import to_json
from elsai.core.model import ModelResponse, ReasoningDelta, TextDelta, ToolUseDelta
from elsai.models._classify import classify
from elsai.models._history import History
from elsai.models._reply import Reply, ended_early, joined, stop_reason_of, usage_of
from elsai.models._sse import parse_body


@define
class _Call:
    index: int | None
    id: str = ""
    name: str = ""
    arguments: list[str] = field(factory=list)
    extra: dict[str, Any] | None = None
    spare_id: str = field(factory=lambda: os.urandom(5).hex()[:9])


class ChatReply(Reply):
    def __init__(self, history: History) -> None:
        self._history = history
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._reasoning_field = ""
        self._details: list[dict[str, Any]] = []
        self._calls: list[_Call] = []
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
            self._usage |= {key: value for key, value in usage.items() if value is not None}
        for choice in frame.get("choices") or ():
            if choice.get("error"):
                raise classify(choice)
            self._finish = choice.get("finish_reason") or self._finish
            if delta := choice.get("delta") or (None if "delta" in choice else choice.get("message")):
                yield from self._delta(delta)

    def _delta(self, delta: dict[str, Any]) -> Iterator[object]:
        if thought := delta.get("reasoning_content"):
            yield self._think(thought, "reasoning_content")
        elif thought := delta.get("reasoning"):
            yield self._think(thought, "reasoning")
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
            if not thought and (text := detail.get("text") or detail.get("summary")):
                yield self._think(text, "reasoning")
        content = delta.get("content")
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
            yield self._add_fragment(fragment)
        if (extra := delta.get("extra_content")) and self._calls:
            self._calls[0].extra = self._calls[0].extra or {"extra_content": extra}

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

    def _add_fragment(self, fragment: dict[str, Any]) -> ToolUseDelta:
        function = fragment.get("function") or {}
        name, arguments = function.get("name") or "", function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else to_json(arguments)
        call = self._call_of(fragment.get("index"), fragment.get("id") or "", name, arguments)
        call.id, call.name = call.id or fragment.get("id") or "", call.name or name
        call.arguments.append(arguments)
        if extra := fragment.get("extra_content"):
            call.extra = {"extra_content": extra}
        return ToolUseDelta(call.id or call.spare_id, call.name, arguments)

    def _call_of(self, index: int | None, call_id: str, name: str, arguments: str) -> _Call:
        """Indexes may be missing or all zero, and ids missing, repeated, shared or new on each fragment."""
        placed = [call for call in reversed(self._calls) if index is None or call.index == index]
        call = next(
            (call for call in placed if call_id and call.id == call_id), placed[0] if placed else None
        )
        if call is None and not name and self._calls:  # a continuation, whose index is not to be trusted
            call = next((call for call in self._calls if call_id and call.id == call_id), None)
            call = call or (self._calls[-1] if self._calls[-1].index is None and not call_id else None)
        elif call is not None and name and call.name:
            another = (call_id and call.id and call_id != call.id) or name != call.name
            if another or (arguments.lstrip().startswith("{") and _is_whole("".join(call.arguments))):
                call = None
        elif call is not None and call_id and call.id and call_id != call.id and not arguments:
            call = None  # a new call whose name comes later
        if call is None:
            self._calls.append(call := _Call(index))
        return call

    def finish(self) -> ModelResponse:
        content = self._content()
        if not self._finish and not (self.ended and content):
            raise ended_early()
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
        for call, following in zip_longest(self._calls, self._calls[1:]):
            if (call.name or any(call.arguments)) and not _is_sent_again(call, following):
                use = {
                    "toolUseId": call.id or call.spare_id,
                    "name": call.name,
                    "input": joined(call.arguments),
                }
                content.append(
                    {"toolUse": use} | ({"provider": history.slot(call.extra)} if call.extra else {})
                )
        return content

    def _by_anthropic(self) -> bool:
        return any("anthropic" in str(detail.get("format")) for detail in self._details)

    def _counts(self) -> dict[str, int]:
        usage, details = self._usage, self._usage.get("prompt_tokens_details") or {}
        cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
        read, written, total = (usage.get(f"{kind}_tokens") for kind in ("prompt", "completion", "total"))
        return usage_of(read, written, total, cached, details.get("cache_write_tokens")) if usage else {}


def _is_sent_again(call: _Call, following: _Call | None) -> bool:
    """Some gateways announce a call with `{}`, or repeat it whole at the end."""
    if not (
        following
        and call.id
        and (call.id, call.index, call.name) == (following.id, following.index, following.name)
    ):
        return False
    return parse_body("".join(call.arguments)) in ({}, parse_body("".join(following.arguments)))


def _is_whole(arguments: str) -> bool:
    return isinstance(parse_body(arguments), dict)
