"""What the loop needs of a tool.

`Tool` and `Toolset` are what users see. The loop's side of a tool is in the subclasses, so that it adds no
name to the public surface.
"""

import inspect
import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from numbers import Integral, Real
from typing import Any, TypeAlias, TypedDict, Unpack, get_args

from attrs import define, field
from msgspec import Struct

from elsai._concurrency.own_threads import in_own_thread
from elsai._util.json_schema import properties_of
from elsai.core.data.durations import Duration, optional_seconds
from elsai.core.data.frozen import FrozenDict, escape_surrogates, thaw, validate_and_freeze
from elsai.core.data.model import ToolSpec
from elsai.core.data.options import Mode, check_seconds, check_switch
from elsai.core.data.policy import OnCrash, ToolRules
from elsai.core.data.retry import ToolRetryStrategy
from elsai.core.data.tool_names import as_tool_name
from elsai.core.data.user_state import AgentState
from elsai.core.signatures import innermost
from elsai.errors import ConfigError
from elsai.tools._schema.defaults import NO_DEFAULTS, Defaults
from elsai.tools._schema.shape import SchemaShape

_CLIENTS_SECONDS = 3600

logger = logging.getLogger("elsai")


@define(eq=False)
class ToolContext:
    """Annotate a tool's parameter with this to get it. The model does not see that parameter.

    `idempotency_key` is the same whenever a tool call is run again, as after a crash. `cancelled` is true if
    nobody waits for the result any more; a thread cannot be stopped, so a long sync tool should check it.
    `labels` are the log's, and `metadata` is what the invocation began with. `mode` is "live", or
    "eval" or "verify" in a run that is not meant to act on the world.
    """

    idempotency_key: str
    session_id: str
    state: AgentState
    invocation_state: dict[str, Any]
    cancelled: bool = False
    labels: Mapping[str, str] = field(default=FrozenDict(), kw_only=True)
    metadata: Mapping[str, Any] = field(default=FrozenDict(), kw_only=True)
    mode: Mode = field(default="live", kw_only=True)
    _report: Callable[[dict[str, Any]], None] | None = field(
        default=None, kw_only=True, repr=False, alias="_report"
    )

    def progress(self, message: str = "", done: float | None = None, total: float | None = None) -> None:
        """Tell those who stream or watch the run how far the tool has got. It is not logged."""
        counts = [count for count in (done, total) if count is not None]
        are_numbers = all(isinstance(count, Real) and math.isfinite(count) for count in counts)
        if not (isinstance(message, str) and are_numbers):
            raise ConfigError("progress takes a message as text, and done and total as numbers.")
        if self._report is not None:
            self._report(
                {"message": escape_surrogates(message), "done": _plain(done), "total": _plain(total)}
            )


def _plain(count: float | None) -> float | None:
    """NumPy's numbers are not JSON."""
    if count is None:
        return None
    return int(count) if isinstance(count, Integral) else float(count)


ApprovalCondition: TypeAlias = Callable[[Mapping[str, Any]], bool]
"""Says whether a call with this input needs approval."""


def check_approval(what: str, approval: object) -> None:
    """Refuse anything but a bool or a sync function."""
    if not (isinstance(approval, bool) or callable(approval)) or inspect.iscoroutinefunction(approval):
        raise ConfigError(f"{what} must be True or False, or a function of the input that is not async.")


class RunOptions(TypedDict, total=False):
    """How a tool's calls are run."""

    timeout: float | None
    approval: bool | ApprovalCondition
    approval_timeout: Duration | None
    retry_strategy: ToolRetryStrategy | None
    on_crash: OnCrash
    read_only: bool
    defer: bool


class Tool:
    """A tool with its options. `tool` makes one from a function, and `Agent.as_tool` from an agent."""

    def __init__(
        self,
        name: str,
        description: str,
        input_schema: dict[str, Any],
        *,
        timeout: float | None = None,
        approval: bool | ApprovalCondition = False,
        approval_timeout: Duration | None = None,
        retry_strategy: ToolRetryStrategy | None = None,
        on_crash: OnCrash | None = None,
        read_only: bool = False,
        defer: bool = False,
    ) -> None:
        if not (isinstance(name, str) and as_tool_name(name) == name):
            raise ConfigError(
                f"{name!r} cannot name a tool: use up to 64 letters, digits, '_' and '-', starting with a "
                "letter or '_'. Pass name=... to choose another."
            )
        if timeout is not None:
            check_seconds(f"The timeout of {name}", timeout)
        check_approval(f"approval for {name}", approval)
        if approval_timeout is not None and approval is False:
            raise ConfigError(f"{name} has an approval_timeout, but needs no approval.")
        if not isinstance(retry_strategy, ToolRetryStrategy | None):
            raise ConfigError(
                f"retry_strategy for {name} is a ToolRetryStrategy, not {retry_strategy!r:.60}."
            )
        check_switch(f"read_only for {name}", read_only)
        if on_crash is None:
            on_crash = "rerun" if read_only or retry_strategy is not None else "report"
        if on_crash not in get_args(OnCrash):
            raise ConfigError(f"on_crash for {name} must be 'report', 'rerun' or 'ask', not {on_crash!r}.")
        if not isinstance(defer, bool):
            raise ConfigError(f"defer for {name} must be True or False, not {defer!r:.60}.")
        self.name = name
        self.defer = defer
        self.read_only = read_only
        self.timeout = timeout
        self.approval = approval is not False
        self._approval_when = approval if callable(approval) else None
        self.approval_timeout = optional_seconds(f"The approval_timeout of {name}", approval_timeout)
        self.retry_strategy = retry_strategy
        self.on_crash = on_crash
        schema = validate_and_freeze(input_schema, f"The schema of {name}")
        self.spec = ToolSpec(name, escape_surrogates(description), schema)

    @staticmethod
    def from_schema(
        name: str,
        description: str,
        schema: Mapping[str, Any],
        function: Callable[..., Any] | None = None,
        *,
        client: bool = False,
        **options: Unpack[RunOptions],
    ) -> "Tool":
        """Make a tool from a JSON Schema. `function` gets the arguments as keywords, defaults included.

        With `client=True` it has none. Its call waits for the caller's client to give the result, for as
        long as `timeout`, which is an hour unless it is given.
        """
        check_switch(f"client for {name}", client)
        if client and function is None:
            return ClientTool(name, description, schema, **options)
        if client or not callable(function):
            raise ConfigError(f"The tool {name} needs either a function or client=True.")
        return SchemaTool(name, description, schema, function, **options)

    def __repr__(self) -> str:
        return f"<tool {self.name}>"


class Origin(Struct, frozen=True):
    """What a tool runs. Tools differ if their `code` does, and are one if their `instance` is equal too."""

    code: object
    instance: object

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Origin":
        """Give a function's. The closures of one factory share their code, as do the methods of one class."""
        inner = innermost(function)
        return cls(getattr(inner, "__code__", type(inner)), function)


class BaseTool(Tool, ABC):
    """What the loop asks of every tool before it runs a call."""

    defaults: Defaults = NO_DEFAULTS
    may_have_validators: bool = False
    """Whether reading its arguments may run a user's code, which may change them or make defaults."""
    instructions: str | None = None
    """Text that it adds to the system prompt."""
    handoff: str | None = None
    """The agent that a call to it transfers to."""
    is_run_by_a_client: bool = False
    """Whether a caller's client runs it."""
    kit_name: str | None = None
    """The kit that it is part of."""
    timing: str | None = None
    """The key in a step's input that says how long it waits. Once logged, that holds whatever code says."""

    @abstractmethod
    def validate(self, arguments: FrozenDict) -> FrozenDict:
        """Give the arguments as the tool will understand them, or raise `ValueError`."""

    def unvalidate(self, arguments: FrozenDict, asked: FrozenDict) -> FrozenDict:
        """Undo what `validate` did to the arguments that were `asked` for, so that it is not done twice."""
        return arguments

    def rules(self) -> ToolRules:
        """Give its options as `decide` needs them."""
        when = None if self._approval_when is None else self._needs_approval_for
        return ToolRules(
            needs_approval=self.approval,
            approval_when=when,
            approval_timeout=self.approval_timeout,
            on_crash=self.on_crash,
            read_only=self.read_only,
            handoff=self.handoff,
        )

    def _origin(self) -> Origin:
        return Origin(type(self), self)

    def _needs_approval_for(self, arguments: Mapping[str, Any]) -> bool:
        """Ask the condition. Only a plain `False` lets a call through, so that a faulty one fails closed."""
        assert self._approval_when is not None
        try:
            needs_approval: object = self._approval_when(thaw(self._with_null_defaults(arguments)))
        except Exception:
            logger.warning("A person is asked, since approval= of %s has failed.", self.name, exc_info=True)
            return True
        if inspect.iscoroutine(needs_approval):
            needs_approval.close()
        if not isinstance(needs_approval, bool):
            logger.warning("A person is asked, since approval= of %s gave neither True nor False.", self.name)
        return needs_approval is not False

    def _with_null_defaults(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """A logged input has every default but `None`, which the condition is to see as well."""
        properties = properties_of(self.spec.input_schema).items()
        nulls = {
            name: None
            for name, part in properties
            if isinstance(part, dict) and part.get("default", 0) is None
        }
        return {**nulls, **arguments}

    async def aclose(self) -> None:
        """Let go of whatever the tool keeps open. Most keep nothing."""


class RunnableTool(BaseTool):
    """A tool whose call is one step, with no log of its own."""

    @abstractmethod
    async def run(self, arguments: FrozenDict, context: ToolContext, on_return: Callable[[], None]) -> object:
        """Run one call, and give what it returned.

        A tool that works in a thread calls `on_return` there as it finishes, since the event loop may
        hear of that only after another call has begun.
        """


class _ToolOfASchema(RunnableTool):
    """What `Tool.from_schema` gives."""

    def __init__(
        self, name: str, description: str, schema: Mapping[str, Any], **options: Unpack[RunOptions]
    ) -> None:
        check_options(options, RunOptions)
        if not isinstance(description, str):
            raise ConfigError(f"The tool {name} needs a description, as text.")
        if not isinstance(schema, Mapping) or schema.get("type", "object") != "object":
            raise ConfigError(f"The schema of {name} must be that of an object, with its arguments by name.")
        super().__init__(name, description, {"type": "object", "properties": {}, **schema}, **options)
        self.defaults = Defaults(self.spec.input_schema)
        self._shape = SchemaShape(self.spec.input_schema, f"The schema of {name}")

    def validate(self, arguments: FrozenDict) -> FrozenDict:
        """Refuse arguments that do not fit the schema."""
        self._shape.read(arguments)
        return arguments


class SchemaTool(_ToolOfASchema):
    """A tool that is described by a JSON Schema, and run by a function."""

    def __init__(
        self,
        name: str,
        description: str,
        schema: Mapping[str, Any],
        function: Callable[..., Any],
        **options: Unpack[RunOptions],
    ) -> None:
        super().__init__(name, description, schema, **options)
        self._function = function
        self._context_names = _context_names_of(function)

    def _origin(self) -> Origin:
        return Origin.of(self._function)

    async def run(self, arguments: FrozenDict, context: ToolContext, on_return: Callable[[], None]) -> object:
        """Call the function: an async one on the event loop, and any other in a thread of its own."""
        named = thaw(self.defaults.fill(arguments)) | dict.fromkeys(self._context_names, context)
        if inspect.iscoroutinefunction(self._function):
            return await self._function(**named)
        return await call_as_a_tool(lambda: self._function(**named), self.name, on_return)


class ClientTool(_ToolOfASchema):
    """A tool that a caller's client runs. Here its call only begins to wait for the result."""

    is_run_by_a_client = True

    def __init__(
        self, name: str, description: str, schema: Mapping[str, Any], **options: Unpack[RunOptions]
    ) -> None:
        super().__init__(name, description, schema, **options)
        if self.retry_strategy is not None:
            raise ConfigError(f"{name} is run by a client, so it takes no retry_strategy.")
        self._time_to_wait = timedelta(seconds=self.timeout or _CLIENTS_SECONDS)
        self.timeout = None  # it limits the wait, and not `run`

    def _origin(self) -> Origin:
        return Origin(ClientTool, self.name)  # which is all that a client goes by

    async def run(self, arguments: FrozenDict, context: ToolContext, on_return: Callable[[], None]) -> object:
        """Give the wait."""
        return ClientWait(self._time_to_wait)


class ClientWait(Struct, frozen=True):
    """What a client's tool returns, so that its call waits for the result until the `timeout`."""

    timeout: timedelta


def _context_names_of(function: Callable[..., Any]) -> list[str]:
    """Name the parameters that are annotated `ToolContext`. No other annotation need be readable."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # as for some built-in functions
        return []
    return [parameter.name for parameter in parameters if "ToolContext" in str(parameter.annotation)]


def check_options(options: Mapping[str, object], allowed: type) -> None:
    """Refuse an option that there is not."""
    if unknown := options.keys() - allowed.__annotations__.keys():
        known = ", ".join(allowed.__annotations__)
        raise ConfigError(f"Unknown tool option {min(unknown)!r}. The options are {known}.")


async def call_as_a_tool(call: Callable[[], object], name: str, on_return: Callable[[], None]) -> object:
    """Make a sync tool's call in a thread of its own, and await what it returns if that is awaitable."""

    def call_and_say_so() -> object:
        try:
            return call()
        finally:
            on_return()

    result = await in_own_thread(call_and_say_so, name)
    return await result if type(result) is not str and inspect.isawaitable(result) else result


class Marked(Struct, frozen=True):
    """What one of elsai's own tools returns, with the fields that it adds to its `AfterToolCallEvent`."""

    value: object
    revealed: tuple[str, ...] = ()
    keep_as: str | None = None
    seen: FrozenDict = FrozenDict()
    lasting: bool = False


class UnknownOutcomeError(Exception):
    """Raised by one of elsai's own tools whose call failed after it may have taken effect."""


class NotDeliveredError(Exception):
    """Raised by one of elsai's own tools whose call surely did not get to where it would have run."""


class SkillSource:
    """The base of `Skills`, by which an agent knows one without loading its module."""


class Offer(Struct, frozen=True):
    """What a toolset has now. `outage` names it if it is down, and the agent is to go on without it."""

    tools: Sequence[BaseTool] = ()
    instructions: str | None = None
    outage: str | None = None


class Toolset(ABC):
    """Tools that are known only once something has been connected to."""

    defer: bool

    @abstractmethod
    async def _connect(self) -> Offer:
        """Connect if need be, and list the tools."""

    @abstractmethod
    def close(self) -> None:
        """Disconnect. The next use connects again."""

    def _origin(self) -> Origin:
        return Origin(type(self), self)


def origin_of(entry: BaseTool | Toolset) -> Origin:
    """Give what tells a tool, or a toolset, from another."""
    return entry._origin()  # noqa: SLF001 (a function, so that public tools gain no name)


async def offer_of(toolset: Toolset) -> Offer:
    """Connect to a toolset if need be, and list its tools."""
    return await toolset._connect()  # noqa: SLF001 (a function, so that public toolsets gain no name)
