"""What a signal is held to before it is stored, so that its sender hears of any fault."""

from itertools import islice
from typing import Any

from elsai.core import orders
from elsai.core.data.frozen import validate_and_freeze
from elsai.core.data.signals import MAX_SIGNAL_BYTES, MAX_SIGNALS
from elsai.core.loop.signals import waits_that_would_take
from elsai.core.machine import DONE
from elsai.core.state import State
from elsai.errors import ConfigError
from elsai.runtime.log.intake import content_of
from elsai.stores import Store
from elsai.stores.contract import QueueFullError
from elsai.tools._output import OutputShape
from elsai.tools._results import json_form


def signal_value(value: object) -> Any:
    """Give a signal's value as the log keeps it, or raise `ConfigError`."""
    what = "A signal's value"
    return validate_and_freeze(json_form(value, what), what, MAX_SIGNAL_BYTES)


def require_room_and_fit(name: str, value: Any, state: State, store: Store) -> None:
    """Refuse a value that does not fit the wait which would take it, or one too many to hold. This blocks."""
    log = state.session_id
    held = {} if state.phase is DONE else state.current.signals
    waiting = store.waiting(log, "mail") + store.waiting(log, "urgent")
    unlogged = [order for order in waiting if order.kind in orders.SIGNAL_KINDS]

    waits = list(waits_that_would_take(state.batch, name, store.now())) if state.batch.has_sleepers else []
    is_full = len(unlogged) + sum(map(len, held.values())) >= MAX_SIGNALS
    if waits and (is_full or any(wait.schema is not None for wait in waits)):  # else none need be read
        contents = (content_of(order, store, log) for order in unlogged)
        ahead = sum(isinstance(each, orders.AnySignal) and each.name == name for each in contents)
        for wait in islice(waits, ahead + len(held.get(name, ())), None):
            _require_fit(name, value, wait.schema)
            return
    if is_full:
        raise QueueFullError(
            f"Log {log!r} has {MAX_SIGNALS:,} signals waiting, which is the limit. This one was not sent."
        )


def _require_fit(name: str, value: Any, schema: dict[str, Any] | None) -> None:
    if schema is None:
        return
    try:
        OutputShape.of(schema).read(value)
    except ValueError as error:
        raise ConfigError(f"The value of the signal {name!r} is not valid: {error}") from None
