"""What a client gives for a call to a tool of its own.

It comes as the signal that the call waits for, and has either a "result" or an "error".
"""

from typing import Any

from elsai.core.data.frozen import FrozenDict, freeze, to_json

CLIENT_RESULT_SCHEMA: FrozenDict = freeze(
    {
        "type": "object",
        "properties": {"result": {}, "error": {"type": "string"}},
        "additionalProperties": False,
        "minProperties": 1,
        "maxProperties": 1,
    }
)


def result_in(given: Any) -> Any:
    """Give the client's result. Ask `error_in` first, since it may have none."""
    return given["result"]


def error_in(given: Any) -> str | None:
    """Give the client's error, if it has no result. A redacted log may have a value of any form."""
    if isinstance(given, dict) and "result" in given:
        return None
    error = given.get("error") if isinstance(given, dict) else given
    return error if isinstance(error, str) and error.strip() else f"The client failed: {to_json(error)}"
