"""Kits: tools that keep something in the store, in step with the log.

A kit may brief the model as an invocation begins. What its calls change is stored in one of two ways: as
records in the commit of a call's result, or as events of the top-level log. So a call counts once whatever
crashes, and a rewind can undo it.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias, TypeVar

from msgspec import Struct

from elsai.core.data.frozen import FrozenDict
from elsai.core.events import Event
from elsai.core.loop.batch import ToolCall
from elsai.core.state import State
from elsai.stores import Store
from elsai.stores._imports import was_imported
from elsai.stores.contract import Record
from elsai.tools._own import OwnTool
from elsai.tools._tool import ToolContext

if TYPE_CHECKING:
    from elsai._workspace.snapshots.trees import BlobSource

RecordsFor: TypeAlias = Callable[[Event], Sequence[Record]]
"""Gives the records that go with an event, once that has its number and time."""


class Addition(Struct, frozen=True):
    """An event for the top-level log, and the blobs to store with it, as in a `Change`."""

    event: Event
    blobs: Mapping[str, bytes | None]


class RecordedChange(Struct, frozen=True):
    """In another log, a `workspace` has gone from the `previous` snapshot to `tree`."""

    source: "BlobSource"
    workspace: str
    previous: str | None
    tree: str


class RecordedWork(Struct, frozen=True):
    """What a call gave in another log, and what it changed there."""

    result: object
    changes: Sequence[RecordedChange]


class Closable(Protocol):
    """What a run lets go of as it ends."""

    async def aclose(self) -> None:
        """Let go."""


T = TypeVar("T", bound=Closable)


class TopLog(Protocol):
    """A conversation's top-level log, while it runs. `kits` are those of its first agent."""

    state: State
    kits: "Sequence[Kit]"

    async def record(self, additions: Sequence[Addition]) -> None:
        """From within a call, have events logged, and wait until they are stored."""

    def require_running(self) -> None:
        """Raise if its run has ended, which a sub-agent's call may outlive."""

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """Give the one thing of this key, for this run and all its sub-agents."""


class Home(Struct, frozen=True):
    """Where a conversation keeps things. Its sub-agents have the same.

    `log` is the top-level one, and `labels` are those of its that never change. `source` is the store that
    has the real things, which in an eval is not the one that has the log. A run that `is_for_an_outsider`
    is one of a server's callers' or tenants', who are to learn nothing of each other, or of the machine.
    """

    store: Store
    source: Store
    log: str
    labels: Mapping[str, str]
    is_a_fork: bool
    is_a_trial: bool
    is_for_an_outsider: bool
    top: TopLog
    recorded_briefings: Mapping[str | None, str]
    """In a trial that repeats one run, what each agent's kits told it then, by its name."""

    def is_a_copy(self) -> bool:
        """Whether it is a fork, an import or a trial, whose writes nobody else may see. This blocks."""
        return self.is_a_fork or self.is_a_trial or was_imported(self.store, self.log)


class Storing(Struct, frozen=True):
    """What a kit's call returns: the `value` for the model, and what to store with its result."""

    value: object
    records_for: RecordsFor


class KitCall(Struct, frozen=True):
    """A call to one of a kit's tools, with what its own log says of it.

    If it is `recorded`, it must not run, but only bring that about.
    """

    name: str
    arguments: FrozenDict
    context: ToolContext
    logged: ToolCall
    state: State
    recorded: RecordedWork | None


class OpenKit(Protocol):
    """A kit, for the length of one run."""

    async def prepare(self) -> Sequence[Addition]:
        """Before a top-level run does anything, refuse it or give what is to be logged first."""

    async def briefing(self) -> str:
        """Give what follows the system prompt until the invocation ends, or is handed off."""

    async def call(self, call: KitCall) -> object:
        """Give what a tool may return, or a `Storing`."""


class Kit(ABC):
    """Part of an agent's definition, and so shared by all its sessions."""

    name: ClassVar[str]
    """What the log knows it by. `runtime/log/undoing.py` says who undoes its calls."""
    tools: "Sequence[KitTool]"

    @property
    def is_shared_by_all_sessions(self) -> bool:
        """Whether what one session writes with it, any other can read."""
        return False

    def obstacles(self) -> list[str]:
        """Say what would keep a run on this machine from using it. This blocks."""
        return []

    def needed_labels(self) -> Mapping[str, str]:
        """Give the keys of the fixed labels that a conversation needs to use it, each with the reason."""
        return {}

    @abstractmethod
    def open(self, home: Home) -> OpenKit:
        """Give it as one run uses it. This does no I/O."""


class KitTool(OwnTool):
    """One of a kit's tools. It runs only once it is bound to a call, and to the kit as a run has it."""

    _call: Callable[[FrozenDict, ToolContext], Awaitable[object]]

    def __init__(
        self,
        kit: Kit,
        name: str,
        description: str,
        properties: dict[str, Any],
        required: list[str],
        *,
        read_only: bool = False,
        approval: bool = False,
    ) -> None:
        super().__init__(name, description, properties, required, kit.open)
        self.kit = kit
        self.kit_name = kit.name
        self.read_only = read_only
        self.approval = approval
        self.recorded: RecordedWork | None = None

    def doing_only(self, recorded: RecordedWork) -> "KitTool":
        """Give the tool for a call that is to end as it was recorded."""
        stand_in = copy(self)
        stand_in.recorded = recorded
        return stand_in

    def bound_to(self, open_kit: OpenKit, logged: ToolCall, state: State) -> "KitTool":
        """Give the tool for one call."""

        def call(arguments: FrozenDict, context: ToolContext) -> Awaitable[object]:
            return open_kit.call(KitCall(self.name, arguments, context, logged, state, self.recorded))

        bound = copy(self)
        bound._call = call  # noqa: SLF001 (it is of this very class)
        return bound

    async def run(self, arguments: FrozenDict, context: ToolContext, on_return: Callable[[], None]) -> object:
        """Have the kit work out the call."""
        return await self._call(arguments, context)
