"""What elsai notes in the metadata of a call, beside the user's own, and in the id of a message."""

from collections.abc import Mapping
from typing import Any

from elsai.core.data.frozen import FrozenDict

COMMAND_KEY = "elsai.command"
"""The idempotency key of what was submitted."""
BY_KEY = "elsai.by"
"""Who gave a prompt or an answer to a server: "operator", or "operator:" or "caller:" and their name."""
LOCAL_KEY = "elsai.local"
"""True if that caller has started the server's process, and is the only one."""
MESSAGE_KEY = "elsai.message"
"""The id that a chat client has given its message."""
REQUEST_KEY = "elsai.request"
"""What tells a chat client's request, if that comes again, from another about the same message."""
QUEUED_KEY = "elsai.queued"
"""True if a chat client's message has had to wait for an earlier run."""
DUE_KEY = "elsai.due"
"""The time that a schedule has fired for."""
SKIPPED_KEY = "elsai.skipped_from"
"""The first of the times that this schedule has passed over since it last fired."""

CALLERS_MAIL = "caller-"
"""What the id of a sent message begins with, if a server's caller has sent it."""


def without_marks(metadata: Mapping[str, Any]) -> FrozenDict:
    """Give a call's metadata for another call, which nobody has submitted."""
    return FrozenDict({key: value for key, value in metadata.items() if not key.startswith("elsai.")})


def is_for_an_outsider(metadata: Mapping[str, Any], labels: Mapping[str, str]) -> bool:
    """Whether a server has a run for one of its callers or tenants, by its metadata and its log's labels."""
    if BY_KEY not in metadata or LOCAL_KEY in metadata:
        return False
    return metadata[BY_KEY] != "operator" or "caller" in labels


def with_key(metadata: dict[str, Any], key: str | None) -> dict[str, Any]:
    """Add the idempotency key that something was submitted under, if it had one."""
    return metadata if key is None else metadata | {COMMAND_KEY: key}
