"""Events as structured log lines."""

from typing import Any

import structlog

from elsai.core import events as e
from elsai.runtime import labels_at

_PLAIN_FIELDS = (
    "attempt",
    "by",
    "call",
    "child",
    "cost",
    "delay",
    "duration_ms",
    "latency_ms",
    "model_id",
    "outcome",
    "signal",
    "stop_reason",
    "to",
)


class StructlogSubscriber:
    """Logs each event under its type's name.

    Prompts, replies, arguments, results and error messages are left out unless `content` is true.
    """

    def __init__(self, logger: Any = None, *, content: bool = False) -> None:
        self._logger = structlog.get_logger("elsai") if logger is None else logger
        self._content = content

    def __call__(self, event: e.Event) -> None:
        """Log one line: an error if the invocation failed, and a warning if a step did."""
        fields = _fields_without_content(event)
        if labels := labels_at(event):
            fields["labels"] = dict(labels)
        if self._content:
            fields["content"] = event.to_dict()

        has_error = "error_type" in fields
        if has_error and isinstance(event, e.AfterInvocationEvent):
            self._logger.error(e.type_name(event), **fields)
        elif has_error or fields.get("status") == "error":
            self._logger.warning(e.type_name(event), **fields)
        else:
            self._logger.info(e.type_name(event), **fields)


def _fields_without_content(event: e.Event) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "session_id": event.session_id,
        "seq": event.seq,
        "phase": event.phase.value,
        "invocation": event.invocation,
    }
    for name in _PLAIN_FIELDS:
        value = getattr(event, name, None)
        if value is not None:
            fields[name] = value
    for name in ("until", "expires"):
        if moment := getattr(event, name, None):
            fields[name] = moment.isoformat()
    if getattr(event, "expired", False):
        fields["expired"] = True
    if isinstance(event, e.SignalReceivedEvent):
        fields["signal"] = event.name
    fields |= getattr(event, "usage", {})
    if use := getattr(event, "tool_use", None):
        fields["tool"] = use["name"]
        if "step" in use:
            fields["step"] = use["step"]
    if result := getattr(event, "result", None):
        fields["status"] = result.get("status", "success")
    if rulings := getattr(event, "rulings", None):
        fields["verdicts"] = [f"{ruling.hook}: {type(ruling.verdict).__name__}" for ruling in rulings]
    if error := getattr(event, "error", None):
        fields["error_type"] = error.type
    return fields
