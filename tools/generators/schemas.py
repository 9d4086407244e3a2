"""JSON Schemas, from the attrs classes that cattrs reads."""

import inspect
import json
from collections.abc import Sequence
from datetime import datetime
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import attrs

from elsai.core.codec import VERSION
from elsai.core.data.durations import WRITTEN_DURATION
from elsai.core.data.header import HEADER
from elsai.core.data.verdicts import Verdict
from elsai.core.events import Event
from elsai.core.machine import TABLE
from elsai.spec._shape import AgentFile, Duration, key_of
from elsai.spec._variables import VARIABLE

SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}
PAYLOADS = {
    "LoggedMessage": ["role", "content"],
    "ToolUse": ["toolUseId", "name", "input"],
    "ToolResult": ["toolUseId", "content"],
}


def events() -> str:
    walker = Walker(closed=False)  # a later release may add fields
    return walker.document({"title": "An elsai event", "oneOf": [walker.schema(kind) for kind in TABLE]})


def agent_file() -> str:
    walker = Walker(closed=True)
    walker.schema(AgentFile)
    root = walker.definitions.pop("AgentFile")
    root["properties"]["$schema"] = {"type": "string"}
    return walker.document({"title": "An elsai agent file", **root})


class Walker:
    def __init__(self, *, closed: bool) -> None:
        self.closed, self.definitions = closed, {}
        self.begun = set()

    def document(self, root: dict) -> str:
        head = {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "$comment": "Written by tools/generate.",
        }
        return json.dumps({**head, **root, "$defs": self.definitions}, indent=1) + "\n"

    def schema(self, kind: Any) -> dict:
        origin, arguments = get_origin(kind), get_args(kind)
        if kind is Any:
            return {}
        if kind is Duration:
            return {"type": ["number", "string"], "pattern": f"^(?:{WRITTEN_DURATION}|{VARIABLE})$"}
        if self.closed and kind in (int, float, bool):  # in an agent file, a variable may stand for one
            return {"type": [SCALARS[kind], "string"], "pattern": f"^{VARIABLE}$"}
        if kind in SCALARS:
            return {"type": SCALARS[kind]}
        if origin in (Union, UnionType):
            return {"anyOf": [self.schema(option) for option in arguments]}
        if origin is Literal or (isinstance(kind, type) and issubclass(kind, Enum)):
            return {"enum": list(arguments or kind)}
        if origin is tuple and arguments[-1] is not ...:
            return {"type": "array", "prefixItems": [self.schema(item) for item in arguments], "items": False}
        if origin in (tuple, list, Sequence):
            return {"type": "array", "items": self.schema(arguments[0])}
        if origin is dict:
            return {"type": "object", "additionalProperties": self.schema(arguments[1])}
        if kind is datetime:
            return {"type": "string", "format": "date-time"}
        if attrs.has(kind):
            if kind.__name__ not in self.begun:  # since a step can hold steps
                self.begun.add(kind.__name__)
                self.definitions[kind.__name__] = self._object(kind)
            return {"$ref": f"#/$defs/{kind.__name__}"}
        assert issubclass(getattr(kind, "__supertype__", kind), dict), kind
        return {"type": "object"} | (
            {"required": PAYLOADS[kind.__name__]} if kind.__name__ in PAYLOADS else {}
        )

    def _object(self, kind: type) -> dict:
        tags = {"v": VERSION} if issubclass(kind, Event) else {}
        tags |= {"type": kind.__name__} if tags or kind in get_args(Verdict) else {}
        fields = attrs.fields(kind)
        required = [
            key_of(f) for f in fields if f.default is attrs.NOTHING or ("v" in tags and f.name in HEADER)
        ]
        return {
            "description": inspect.getdoc(kind),
            "type": "object",
            "properties": {k: {"const": v} for k, v in tags.items()}
            | {key_of(f): self.schema(f.type) for f in fields},
            "required": [*tags, *required],
        } | ({"additionalProperties": False} if self.closed else {})
