"""An open question, as users see it."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from attrs import frozen

from elsai.core.data.by_fields import ByFields
from elsai.core.events import InterruptEvent


@frozen(eq=False, repr=False)
class Interrupt(ByFields):
    """A tool call that waits for a person.

    `kind` is "approval", "crash" when its outcome is unknown, or "question" for a workflow's `ask`.
    It is denied unless it is answered before it `expires`, if it does.
    """

    id: str
    kind: str
    tool_use: Mapping[str, Any]
    reason: str
    expires: datetime | None = None


def interrupt_of(asked: InterruptEvent) -> Interrupt:
    """Give a question as users see it."""
    return Interrupt(asked.id, asked.kind, asked.tool_use, asked.reason, asked.expires)
