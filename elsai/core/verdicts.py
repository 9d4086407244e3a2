"""What a hook, or a person's answer, may decide."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from attrs import frozen


@frozen
class Replace:
    """Use this input, reply, tool input or tool result in place of the event's."""

    value: Any


@frozen
class Stop:
    """End the invocation, with `text` as the last assistant message."""

    text: str = ""


@frozen(kw_only=True)
class Configure:
    """Use another system prompt, or only the named tools, for this one model call."""

    system_prompt: str | None = None
    tools: Sequence[str] | None = None


@frozen
class Retry:
    """Discard the reply and ask again, with `feedback` as a user message."""

    feedback: str = ""


@frozen
class Respond:
    """Give this result without running the tool."""

    result: Any


@frozen
class Deny:
    """Refuse the call, and tell the model why."""

    reason: str = ""


@frozen
class Ask:
    """Pause the call until a person answers."""

    reason: str = ""


@frozen
class UnknownVerdict:
    """A verdict or an answer from a newer release, kept as it was logged."""

    type: str
    data: Any


Verdict: TypeAlias = Replace | Stop | Configure | Retry | Respond | Deny | Ask
Answer: TypeAlias = bool | Deny | Replace | Respond


@frozen
class Ruling:
    """A verdict, and the name of the hook that gave it."""

    hook: str
    verdict: Verdict
