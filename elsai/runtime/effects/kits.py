"""The kits of one run, and a call to one of their tools."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

from elsai._concurrency.threads import resolve
from elsai.core import events as e
from elsai.core.data.frozen import FrozenDict
from elsai.core.loop.batch import ToolCall
from elsai.core.loop.stopping import StopRequest
from elsai.runtime.definition.kit import Addition, Home, Kit, KitTool, OpenKit, RecordsFor, Storing
from elsai.runtime.effects.running_call import PlainCall, RunContext
from elsai.runtime.effects.top_log import RunningTopLog, TopRunIsOverError, Waiting
from elsai.runtime.log.writer import LogWriter
from elsai.runtime.stop import StopSignal

if TYPE_CHECKING:
    from elsai.runtime.log.event_records import EventRecords

RecordEvents: TypeAlias = Callable[..., Awaitable[None]]
"""Appends the events that it is given, and commits them."""


class Kits:
    """Opens each kit when it is first needed, and has what its calls give stored.

    `top` is the run's own log, unless that is a sub-agent's.
    """

    def __init__(self, home: Home, writer: LogWriter, top: RunningTopLog | None) -> None:
        self.home = home
        self.top = top
        self.waiting: list[Waiting] = [] if top is None else top.waiting
        """What calls wait for this run to log."""
        self._writer = writer
        self._open: dict[Kit, OpenKit] = {}

    async def prepare(self, kit: Kit, stop: StopSignal, record: RecordEvents) -> None:
        """Have a kit refuse a top-level run, or log what it has to. It may be a sub-agent's."""
        if kit in self._open:  # since several agents have it
            return
        additions: Sequence[Addition] = ()
        with stop.scope(StopRequest.SUSPEND):
            additions = await self._opened(kit).prepare()
        await self._record(additions, record)

    async def briefing_by(self, kits: Iterable[Kit]) -> str | None:
        """Give all that these kits have to tell the model."""
        briefings = [await self._opened(kit).briefing() for kit in kits]
        return "\n\n".join(filter(None, briefings)) or None

    def make_call(
        self, call: ToolCall, run: RunContext, tool: KitTool, arguments: FrozenDict, key: str
    ) -> PlainCall:
        """Give a call to a kit's tool."""
        bound = tool.bound_to(self._opened(tool.kit), call, run.state)
        return _KitCall(call, run, bound, arguments, key, self._records)

    async def record_waiting_events(self, record: RecordEvents) -> None:
        """Log what calls have left, and let them go on."""
        while self.waiting:
            waiting = self.waiting.pop(0)
            try:
                await self._record(waiting.additions, record)
            except BaseException:
                self.waiting.append(waiting)  # so that it hears of the run's end
                raise
            resolve(waiting.stored)

    async def aclose(self) -> None:
        """Close all that a top-level run and its sub-agents have shared."""
        if self.top is None:
            return
        self.top.end()
        while self.top.opened:
            await self.top.opened.popitem()[1].aclose()

    @cached_property
    def _records(self) -> "EventRecords":
        from elsai.runtime.log.event_records import EventRecords

        records = EventRecords()
        self._writer.add_bookkeeper(records)
        return records

    async def _record(self, additions: Sequence[Addition], record: RecordEvents) -> None:
        for addition in additions:
            self._records.store_blobs_of(addition)
        if additions:
            await record(*(addition.event for addition in additions))

    def _opened(self, kit: Kit) -> OpenKit:
        if kit not in self._open:
            self._open[kit] = kit.open(self.home)
        return self._open[kit]


class _KitCall(PlainCall):
    """A call that is given up on stores nothing, however far its tool has got."""

    def __init__(
        self,
        call: ToolCall,
        run: RunContext,
        tool: KitTool,
        arguments: FrozenDict,
        key: str,
        records: "EventRecords",
    ) -> None:
        super().__init__(call, run, tool, arguments, key)
        self._records = records
        self._records_for: RecordsFor | None = None

    def events(self) -> list[e.Event]:
        """Give its result, which its records are to go with."""
        events = super().events()
        if self._records_for is not None:
            self._records.store_with(events[-1], self._records_for)
        return events

    def _is_a_crash(self, error: BaseException) -> bool:
        return isinstance(error, TopRunIsOverError) or super()._is_a_crash(error)

    def _end_with_value(self, value: object) -> None:
        if isinstance(value, Storing) and self.result is None:
            self._records_for = value.records_for
        super()._end_with_value(value.value if isinstance(value, Storing) else value)
