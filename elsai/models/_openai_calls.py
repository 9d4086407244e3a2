"""Chat Completions: calls, from their fragments.

Indexes may be missing or all zero, and ids missing, repeated, shared or new on each fragment. Gateways
also announce a call with `{}`, and send its arguments again. Only such repeats are ever taken out, so
arguments that are broken stay broken.
"""

import os
from typing import Any

from attrs import define, field

from elsai.core.frozen import to_json
from elsai.core.model import ToolUseDelta
from elsai.models._reply import joined
from elsai.models._sse import parse_body


@define
class _Call:
    index: int | None
    id: str = ""
    name: str = ""
    pieces: list[str] = field(factory=list)
    extra: dict[str, Any] | None = None
    spare_id: str = field(factory=lambda: os.urandom(5).hex()[:9])


class Calls:
    def __init__(self) -> None:
        self._calls: list[_Call] = []

    def add(self, fragment: dict[str, Any]) -> ToolUseDelta:
        function = fragment.get("function") or {}
        name, arguments = function.get("name") or "", function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else to_json(arguments)
        call_id = "" if fragment.get("id") in (None, "null") else fragment["id"]
        call = self._call_of(fragment.get("index"), call_id, name, arguments)
        call.id, call.name = call.id or call_id, call.name or name
        if arguments:
            call.pieces.append(arguments)
        if extra := fragment.get("extra_content"):
            call.extra = {"extra_content": extra}
        return ToolUseDelta(call.id or call.spare_id, call.name, arguments)

    def sign(self, extra: object) -> None:
        """Gemini's signature may come beside the calls, and belongs to the first."""
        for call in self._calls[:1]:
            call.extra = call.extra or {"extra_content": extra}

    def finish(self) -> list[tuple[dict[str, Any], dict[str, Any] | None]]:
        """Each call, and the data that must go back with it."""
        kept: list[_Call] = []
        for call in self._calls:
            if kept and _is_sent_again(kept[-1], call):
                if _input(call) != {}:
                    kept[-1].pieces = call.pieces
                kept[-1].extra = kept[-1].extra or call.extra
            elif call.name or call.pieces:
                kept.append(call)
        return [
            ({"toolUseId": c.id or c.spare_id, "name": c.name, "input": _arguments(c.pieces)}, c.extra)
            for c in kept
        ]

    def _call_of(self, index: int | None, call_id: str, name: str, arguments: str) -> _Call:
        placed = [call for call in reversed(self._calls) if index is None or call.index == index]
        call = next((call for call in placed if call_id and call.id == call_id), next(iter(placed), None))
        if call is None and not name and self._calls:  # a continuation, whose index is not to be trusted
            call = next((call for call in self._calls if call_id and call.id == call_id), None)
            call = call or (self._calls[-1] if self._calls[-1].index is None and not call_id else None)
        elif call is not None and name and call.name:
            another = (call_id and call.id and call_id != call.id) or name != call.name
            if another or (arguments.lstrip().startswith("{") and _is_whole("".join(call.pieces))):
                call = None
        elif call is not None and call_id and call.id and call_id != call.id and not arguments:
            call = None  # a new call whose name comes later
        if call is None:
            self._calls.append(call := _Call(index))
        return call


def _arguments(pieces: list[str]) -> str:
    text = joined(pieces)
    if len(pieces) < 2 or _is_whole(text) or _is_whole(text + "}"):  # whole, or merely cut off
        return text
    *earlier, last = pieces[1:] if pieces[0] == "{}" else pieces
    repeats = parse_body(joined(earlier)) == parse_body(last) or all(map(last.startswith, earlier))
    candidate = joined([last] if repeats else [*earlier, last])
    return candidate if _is_whole(candidate) else text


def _is_sent_again(call: _Call, following: _Call) -> bool:
    if not call.id or following.id not in ("", call.id):
        return False
    if (call.index, call.name) != (following.index, following.name):
        return False
    return {} in (_input(call), _input(following)) or _input(call) == _input(following)


def _input(call: _Call) -> Any:
    return parse_body(_arguments(call.pieces))


def _is_whole(arguments: str) -> bool:
    return isinstance(parse_body(arguments), dict)
