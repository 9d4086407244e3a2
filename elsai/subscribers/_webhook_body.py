"""What a webhook says of an event.

Without `content`, that is only what elsai or the agent's code has chosen. People, models and tools write the
rest, and that goes for more than messages: a reason, an error, a signal's name or a step's, which is also its
`toolUseId`, can all quote them. So fields are listed by type of event, and a new one is left out.
"""

from typing import Any

import msgspec

from elsai.core import events as e
from elsai.runtime.delivery.context import DeliveryContext

_PLAIN_FIELDS: dict[type[e.Event], tuple[str, ...]] = {
    e.AfterInvocationEvent: ("stop_reason",),
    e.BeforeToolCallEvent: ("call",),
    e.ToolStartedEvent: ("call", "child"),
    e.AfterToolCallEvent: ("call", "child", "outcome"),
    e.InterruptEvent: ("call", "child", "id", "kind", "expires"),
    e.AnswerEvent: ("call", "id", "expired"),
    e.WaitStartedEvent: ("call", "child", "id", "until"),
    e.WaitEndedEvent: ("call", "id", "by"),
    e.FilesChangedEvent: ("cause", "count", "tool"),
}
_MAY_NAME_NO_TOOL = ("invalid", "skipped")  # the model may have made the name up


def body_for(event: e.Event, context: DeliveryContext, *, content: bool) -> bytes:
    """Give the JSON that is posted. It is the same on every try."""
    data: dict[str, Any] = {
        "session_id": event.session_id,
        "invocation": event.invocation,
        "seq": event.seq,
        "parent": context.parent,
        "labels": dict(context.labels),
    }
    data |= {name: getattr(event, name) for name in _PLAIN_FIELDS.get(type(event), ())}
    if "call" in data:
        data["tool"] = _tool_of(event)
    if isinstance(event, e.AfterToolCallEvent):
        data["status"] = "error" if event.result.get("status") == "error" else "success"
    if content:
        data["event"] = event.to_dict()
    return msgspec.json.encode({"type": e.type_name(event), "timestamp": event.time, "data": data})


def _tool_of(event: Any) -> str | None:
    may_be_made_up = isinstance(event, e.AfterToolCallEvent) and event.outcome in _MAY_NAME_NO_TOOL
    return None if may_be_made_up else str(event.tool_use["name"])
