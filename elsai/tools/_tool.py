"""What the loop needs of a tool."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, get_args

from attrs import define, field

from elsai.core.events import Parent
from elsai.core.frozen import FrozenDict, admit, clean
from elsai.core.model import NO_USAGE, ToolSpec, Usage
from elsai.core.options import check_seconds
from elsai.core.result import Interrupt
from elsai.core.steps import OnCrash
from elsai.core.values import AgentState
from elsai.core.verdicts import Answer
from elsai.errors import ConfigError

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # valid for every provider


@define
class Delegation:
    """What passes between a call and the sub-agent that it runs, besides the prompt and the answer."""

    store: Any
    log: str
    parent: Parent
    limits: dict[str, int]
    answers: dict[str, Answer]
    budget_is_spent: Callable[[], bool]  # counting what the sub-agents beside it have used so far
    child: str | None = None
    usage: Usage = NO_USAGE
    interrupts: tuple[Interrupt, ...] = ()
    suspend: bool = False  # asked for by the caller; it stays true only if the sub-agent was suspended
    steer: Callable[[bool], None] | None = None  # cancels the running sub-agent, or if false suspends it


@define(eq=False)
class ToolContext:
    """Annotate a tool's parameter with this to get it. The model does not see that parameter.

    `idempotency_key` is the same when a call is run again after a crash. `cancelled` turns true when
    nobody waits for the result any more; a thread cannot be stopped, so a long sync tool should check it.
    """

    idempotency_key: str
    session_id: str
    state: AgentState
    invocation_state: dict[str, Any]
    cancelled: bool = False
    _delegation: Delegation | None = field(default=None, init=False, repr=False)


class Tool(ABC):
    """A tool with its options. `tool` makes one from a function, and `Agent.as_tool` from an agent."""

    _delegates = False

    def __init__(
        self,
        name: str,
        description: str,
        input_schema: dict[str, Any],
        *,
        timeout: float | None = None,
        approval: bool = False,
        on_crash: OnCrash = "report",
    ) -> None:
        if not (isinstance(name, str) and NAME.fullmatch(name)):
            raise ConfigError(
                f"{name!r} cannot name a tool: use up to 64 letters, digits, '_' and '-', starting with a "
                "letter or '_'. Pass name=... to choose another."
            )
        if timeout is not None:
            check_seconds(f"The timeout of {name}", timeout)
        if not isinstance(approval, bool):
            raise ConfigError(f"approval for {name} must be True or False. For a condition, use a hook.")
        if on_crash not in get_args(OnCrash):
            raise ConfigError(f"on_crash for {name} must be 'report', 'rerun' or 'ask', not {on_crash!r}.")
        self.name, self.timeout, self.approval, self.on_crash = name, timeout, approval, on_crash
        self.spec = ToolSpec(name, clean(description), admit(input_schema, f"The schema of {name}"))

    @abstractmethod
    def _check(self, arguments: FrozenDict) -> FrozenDict:
        """The arguments as the tool will understand them, so that guards see the same. Else `ValueError`."""

    @abstractmethod
    async def _run(self, arguments: FrozenDict, context: ToolContext) -> object: ...

    async def _close(self) -> None:  # noqa: B027 (most tools hold nothing)
        """Let go of whatever the tool keeps open."""

    def __repr__(self) -> str:
        return f"<tool {self.name}>"


class Toolset(ABC):
    """Tools that are known only once something has been connected to."""

    @abstractmethod
    async def _tools(self) -> Sequence[Tool]: ...

    @abstractmethod
    def close(self) -> None:
        """Disconnect. The next use connects again."""
