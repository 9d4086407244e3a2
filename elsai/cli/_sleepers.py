"""What the logs of a listing wait for. Only the first of them are read, so a big store lists quickly."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from elsai._util.text import brief
from elsai.cli._listings import local_time
from elsai.core.data.frozen import to_json
from elsai.core.events import WaitStartedEvent
from elsai.core.loop.waiting import next_try_at
from elsai.core.machine import RETRYING
from elsai.core.state import State
from elsai.errors import LogFormatError
from elsai.runtime.log.loader import StateLoader
from elsai.runtime.output.results import waking_agent
from elsai.stores import LogInfo, Store
from elsai.stores._types import NEVER, RESTING_STATUSES
from elsai.stores.contract import Head

_MAX_READ = 100
_NAME_WIDTH = 30


class _Awaited(NamedTuple):
    what: str
    until: datetime | None


def wake_times(store: Store, logs: Sequence[LogInfo]) -> dict[str, datetime | None]:
    """Say when workers are to wake each log that waits. No log is read."""
    return {head.session_id: _wake_time(head) for head in _heads_of_those_that_wait(store, logs)}


def what_they_wait_for(store: Store, logs: Sequence[LogInfo]) -> dict[str, str]:
    """Give a few words for each log that waits for a time, a signal or an expiry."""
    heads = _heads_of_those_that_wait(store, logs)
    words = {head.session_id: f"… until {local_time(time)}" for head in heads if (time := _wake_time(head))}
    for head in heads[:_MAX_READ]:
        with suppress(LogFormatError):  # a damaged log is still listed
            words[head.session_id] = _words_for(head, StateLoader(store, head.session_id).refresh(head))
    return words


def _wake_time(head: Head) -> datetime | None:
    return None if head.plan.wake_at == NEVER else head.plan.wake_at


def _heads_of_those_that_wait(store: Store, logs: Sequence[LogInfo]) -> list[Head]:
    names = [info.session_id for info in logs if info.status in RESTING_STATUSES]
    heads = store.heads(names) if names else {}
    return [heads[name] for name in names]


def _words_for(head: Head, state: State) -> str:
    """Name what ends first, and count the rest."""
    awaited = [_Awaited(_name_of(wait), wait.until) for wait in state.batch.waits()]
    awaited += [_Awaited("an answer", asked.expires) for asked in state.batch.interrupts() if asked.expires]
    if state.phase is RETRYING:
        awaited.append(_Awaited("a retry", next_try_at(state)))
    if not awaited:
        return ""
    first = min(awaited, key=lambda each: (each.until is None, each.until))
    text = first.what if first.until is None else f"{first.what}, until {local_time(first.until)}"
    if len(awaited) > 1:
        text += f", and {len(awaited) - 1:,} more"
    is_a_sub_agent = state.current.calling_log is not None
    return text if is_a_sub_agent or waking_agent(head, state) else f"{text} (needs a resume)"


def _name_of(wait: WaitStartedEvent) -> str:
    if wait.signal is not None:
        return f"signal {to_json(brief(wait.signal, _NAME_WIDTH))}"
    return "a timer" if wait.error is None else "a retry"
