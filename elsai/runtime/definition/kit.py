"""Kits: tools that keep something in the store, in step with the log.

A kit briefs the model as an invocation begins. Its calls change nothing themselves. Each gives records, which
are stored in the commit of its result. So a call counts once whatever crashes, and a rewind can undo it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

from elsai.core.data.frozen import FrozenDict
from elsai.core.events import Event
from elsai.stores import Record, Store
from elsai.stores._imports import was_imported
from elsai.tools._own import OwnTool
from elsai.tools._tool import ToolContext

RecordsFor: TypeAlias = Callable[[Event], Sequence[Record]]
"""Gives the records that go with an event, once that has its number and time."""


class Home(NamedTuple):
    """Where a conversation keeps things. Its sub-agents have the same.

    `log` is the top-level one, and `labels` are those of its that never change. `source` is the store that
    has the real things, which in an eval is not the one that has the log.
    """

    store: Store
    source: Store
    log: str
    labels: Mapping[str, str]
    is_a_fork: bool
    is_a_trial: bool

    def is_a_copy(self) -> bool:
        """Whether it is a fork, an import or a trial, whose writes nobody else may see. This blocks."""
        return self.is_a_fork or self.is_a_trial or was_imported(self.store, self.log)


class Storing(NamedTuple):
    """What a kit's call returns: the `value` for the model, and what to store with its result."""

    value: object
    records_for: RecordsFor


class OpenKit(Protocol):
    """A kit, for the length of one run."""

    async def briefing(self) -> str:
        """Give what follows the system prompt until the invocation ends, or is handed off."""

    async def call(self, name: str, arguments: FrozenDict, context: ToolContext) -> Storing:
        """Work out what a call to one of its tools comes to."""


class Kit(ABC):
    """Part of an agent's definition, and so shared by all its sessions."""

    name: ClassVar[str]
    """What the log knows it by. `runtime/log/undoing.py` says who undoes its calls."""
    tools: "Sequence[KitTool]"

    @abstractmethod
    def require_labels(self, labels: Mapping[str, str]) -> None:
        """Raise `ConfigError` if a conversation with these fixed labels cannot use it."""

    @abstractmethod
    def open(self, home: Home) -> OpenKit:
        """Give it as one run uses it. This does no I/O."""


class KitTool(OwnTool):
    """One of a kit's tools. It runs only once it is bound to the kit as a run has opened it."""

    _open_kit: OpenKit

    def __init__(
        self, kit: Kit, name: str, description: str, properties: dict[str, Any], required: list[str]
    ) -> None:
        super().__init__(name, description, properties, required, kit.open)
        self.kit = kit
        self.kit_name = kit.name
        self.read_only = False

    def bound_to(self, open_kit: OpenKit) -> "KitTool":
        """Give the tool for one run."""
        bound = copy(self)
        bound._open_kit = open_kit  # noqa: SLF001 (it is of this very class)
        return bound

    async def run(self, arguments: FrozenDict, context: ToolContext, on_return: Callable[[], None]) -> object:
        """Have the kit work out the call."""
        return await self._open_kit.call(self.name, arguments, context)
