"""What a hook, or a person's answer, may decide."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from attrs import field, frozen

from elsai.core.data.by_fields import ByFields
from elsai.core.data.durations import Duration, optional_seconds
from elsai.core.data.value import Value
from elsai.errors import ConfigError


def _timeout_in_seconds(timeout: Duration | None) -> float | None:
    return optional_seconds("timeout", timeout)


@frozen(eq=False, repr=False)
class Replace(ByFields):
    """Use this input, reply, tool input or tool result in place of the event's.

    `once` marks a conversion of a tool's input, which is not made again when another guard changes it.
    """

    value: Any
    once: bool = field(default=False, kw_only=True)


@frozen(eq=False, repr=False)
class Stop(ByFields):
    """End the invocation, with `text` as the last assistant message.

    `keep` says whether the judged reply, or the refused prompt, stays in the history. Left out, neither does.
    """

    text: str = ""
    keep: bool | None = field(default=None, kw_only=True)


@frozen(kw_only=True, eq=False, repr=False)
class Configure(ByFields):
    """Change this one model call: use another `system_prompt`, or only the named `tools`.

    `add_prompt` goes after the system prompt, and `hide_tools` are taken away: both add up across hooks.
    `tool_choice` is "required", "none" or a tool's name.

    Hiding wins over the rest, and of the other fields the last hook's counts. `tools` must name
    `search_tools` and the like to keep them. A hook that always says "required" never lets the run end. Some
    models refuse to be forced, and Ollama ignores it.
    """

    system_prompt: str | None = None
    tools: Sequence[str] | None = None
    add_prompt: str | None = None
    hide_tools: Sequence[str] = ()
    tool_choice: str | None = None


@frozen(eq=False, repr=False)
class Retry(ByFields):
    """Ask again, with `feedback` as a user message. With `keep`, the reply stays in the history.

    Hooks may do that three times in a row.
    """

    feedback: str = ""
    keep: bool | None = field(default=None, kw_only=True)


@frozen(eq=False, repr=False)
class Respond(ByFields):
    """Give this result without running the tool.

    `Deny` outranks `Ask`, which outranks this. After this or `Deny`, the tool's `approval` asks nobody.
    """

    result: Any


@frozen(eq=False, repr=False)
class Deny(ByFields):
    """Refuse a tool call or a sent message. The model is told why a tool call was refused."""

    reason: str = ""


@frozen(eq=False, repr=False)
class Ask(ByFields):
    """Pause the tool call until a person answers. If nobody has after `timeout`, it is denied.

    Of several timeouts, the shortest holds. A sub-agent's question can be answered only once its other calls
    have ended or wait, so its time counts from then.
    """

    reason: str = ""
    timeout: float | None = field(default=None, kw_only=True, converter=_timeout_in_seconds)


@frozen(kw_only=True, eq=False, repr=False)
class Approve(ByFields):
    """An answer that approves a call, and for the rest of the session that tool with that "input".

    With `always="tool"`, any input will do. A guard's `Ask`, and a crash, still ask.

    It also answers the calls that already wait. It is for one agent's tool, or one workflow's step, and not
    for others of that name. Calls that it lets through have the question's id as `approved_by`.
    """

    always: Literal["input", "tool"]

    def __attrs_post_init__(self) -> None:
        if self.always not in ("input", "tool"):
            raise ConfigError(f"always is 'input' or 'tool', not {self.always!r:.60}.")


Verdict: TypeAlias = Replace | Stop | Configure | Retry | Respond | Deny | Ask
Answer: TypeAlias = bool | Approve | Deny | Replace | Respond


class Ruling(Value, frozen=True):
    """A verdict, and the name of the hook that gave it.

    An `add_prompt` that the log has had lately is left out of its verdict. `repeats` is then its number
    among all the added texts that the log stores. An `inherited` hook is a calling agent's.
    """

    hook: str
    verdict: Verdict
    repeats: int | None = None
    inherited: bool = False
