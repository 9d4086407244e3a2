"""The kits of one run, and a call to one of their tools."""

from collections.abc import Iterable

from elsai.core import events as e
from elsai.core.data.frozen import FrozenDict
from elsai.core.loop.batch import ToolCall
from elsai.runtime.definition.kit import Home, Kit, KitTool, OpenKit, RecordsFor, Storing
from elsai.runtime.effects.running_call import PlainCall, RunContext
from elsai.runtime.log.event_records import EventRecords
from elsai.runtime.log.writer import LogWriter


class Kits:
    """Opens each kit when it is first needed, and has what its calls give stored with their results."""

    def __init__(self, home: Home, writer: LogWriter) -> None:
        self.home = home
        self._writer = writer
        self._open: dict[Kit, OpenKit] = {}
        self._records: EventRecords | None = None

    async def briefing_by(self, kits: Iterable[Kit]) -> str | None:
        """Give all that these kits have to tell the model."""
        return "\n\n".join([await self._opened(kit).briefing() for kit in kits]) or None

    def make_call(
        self, call: ToolCall, run: RunContext, tool: KitTool, arguments: FrozenDict, key: str
    ) -> PlainCall:
        """Give a call to a kit's tool."""
        if self._records is None:
            self._records = EventRecords()
            self._writer.add_bookkeeper(self._records)
        return _KitCall(call, run, tool.bound_to(self._opened(tool.kit)), arguments, key, self._records)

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
        records: EventRecords,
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

    def _end_with_value(self, value: object) -> None:
        assert isinstance(value, Storing), "that is what a kit gives"
        if self.result is None:
            self._records_for = value.records_for
        super()._end_with_value(value.value)
