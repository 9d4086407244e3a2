"""Events as structured log lines."""

from typing import Any

import structlog

from elsai.core import events as e

_PLAIN = (
    "attempt",
    "call",
    "child",
    "delay",
    "duration_ms",
    "latency_ms",
    "model_id",
    "outcome",
    "stop_reason",
)


class StructlogSubscriber:
    """Logs each event under its type's name. Prompts, replies, arguments, results and error messages are
    left out unless `content` is true.
    """

    def __init__(self, logger: Any = None, *, content: bool = False) -> None:
        self._logger = structlog.get_logger("elsai") if logger is None else logger
        self._content = content

    def __call__(self, event: e.Event) -> None:
        fields: dict[str, Any] = {
            "session_id": event.session_id,
            "seq": event.seq,
            "phase": event.phase.value,
        }
        fields["invocation"] = event.invocation
        fields |= {name: value for name in _PLAIN if (value := getattr(event, name, None)) is not None}
        fields |= getattr(event, "usage", {})
        if use := getattr(event, "tool_use", None):
            fields["tool"] = use["name"]
        if result := getattr(event, "result", None):
            fields["status"] = result.get("status", "success")
        if rulings := getattr(event, "rulings", None):
            fields["verdicts"] = [f"{ruling.hook}: {type(ruling.verdict).__name__}" for ruling in rulings]
        if error := getattr(event, "error", None):
            fields["error_type"] = error.type
        if self._content:
            fields["content"] = event.to_dict()
        if error and isinstance(event, e.AfterInvocationEvent):
            log = self._logger.error
        else:
            log = self._logger.warning if error or fields.get("status") == "error" else self._logger.info
        log(e.type_name(event), **fields)
