"""What each log of a store has cost, without reading them all."""

from collections.abc import Iterable
from contextlib import suppress

from elsai.core.events import AfterModelCallEvent, AfterToolCallEvent, AnswerEvent
from elsai.core.loop.common import count_spending
from elsai.core.metrics import Tally, add_costs
from elsai.errors import LogFormatError
from elsai.stores import LogInfo, Store
from elsai.stores._store import LoggedCost, extras_of

_NOTHING_YET = LoggedCost(0, 0.0)


def known_costs(store: Store, logs: Iterable[LogInfo]) -> dict[str, float]:
    """Give the dollars of those logs whose cost is known.

    A writer notes that as it lets go of a log. So only what was written since the note is read.
    """
    notes = extras_of(store).logged_costs()
    costs = {}
    for info in logs:
        noted = notes.get(info.session_id)
        if noted is None and info.status not in ("running", "abandoned"):
            continue
        with suppress(LogFormatError):
            if (cost := _cost_since(noted or _NOTHING_YET, store, info)) is not None:
                costs[info.session_id] = cost
    return costs


def _cost_since(noted: LoggedCost, store: Store, info: LogInfo) -> float | None:
    tally = Tally()
    for event in store.read(info.session_id, noted.seq) if noted.seq < info.seq else ():
        if isinstance(event, AfterModelCallEvent | AfterToolCallEvent | AnswerEvent):
            count_spending(tally, event)
            if tally.cost is None:
                return None
    return add_costs(noted.cost, tally.cost)
