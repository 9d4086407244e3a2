"""Results for those who did not run the log, and so read it."""

from contextlib import suppress
from typing import Any

from elsai.core.loop.waiting import needs_waking, next_try_at
from elsai.core.machine import DONE
from elsai.core.result import AgentResult, result_of
from elsai.core.state import State
from elsai.errors import ConfigError
from elsai.runtime.output.live_log import LiveLog
from elsai.stores import Head, Settlement
from elsai.tools._output import OutputShape


def typed_result_of(state: State, output: OutputShape | None) -> AgentResult[Any]:
    """Give the latest invocation's result. Its answer has this type if it asked for that."""
    if output is not None and output.is_that_of(state.current.opening):
        with suppress(ValueError):
            return result_of(state, output.decode)
    return result_of(state)


def settlement_if_any(live: LiveLog, order_id: str) -> Settlement | None:
    """Say where a log has taken an order, or give `None` while that waits. This blocks.

    Raise `ConfigError` if it was refused, or waits for a log that is stuck.
    """
    order = live.store.order(live.session_id, order_id)
    if order is None:
        raise ConfigError(f"Nothing like that was submitted to log {live.session_id!r}, or it was erased.")
    if order.settlement is None:
        _require_not_stuck(live.store.head(live.session_id))
    elif order.settlement.refusal is not None:
        raise ConfigError(f"Log {live.session_id!r} has refused the {order.kind}. {order.settlement.refusal}")
    return order.settlement


def result_if_ready(live: LiveLog, order_id: str, output: OutputShape | None) -> AgentResult[Any] | None:
    """Give the result of the invocation that an order went into, once it has ended or rests. This blocks."""
    settlement = settlement_if_any(live, order_id)
    if settlement is None:
        return None
    if not settlement.invocation:
        raise ConfigError(f"Log {live.session_id!r} is empty: it was cancelled before it began.")

    has_urgent_orders = bool(live.store.waiting(live.session_id, "urgent", 1))  # before the log shows them
    head = live.store.head(live.session_id)
    with live.lock:
        state = live.reader.refresh(head, settlement.invocation, head.seq)
        another_has_begun = state.seq < head.seq
        if not another_has_begun:
            if state.phase is not DONE:
                _require_not_stuck(head)
            will_go_on = state.phase is not DONE and (has_urgent_orders or _is_under_way(live, head, state))
            if head.has_writer or will_go_on:
                return None
        return _result_as_asked_for(state, output)


def _is_under_way(live: LiveLog, head: Head, state: State) -> bool:
    """Whether a worker is to go on with an unfinished run, and not only after a sleep or at an expiry."""
    plan = head.plan
    if plan.wake_at is None:
        return False
    is_tried_again = plan.obstacle is not None or next_try_at(state) is not None
    return is_tried_again or not needs_waking(state) or plan.wake_at <= live.store.now()


def _result_as_asked_for(state: State, output: OutputShape | None) -> AgentResult[Any]:
    """A worker may have had only the type's schema, and so have let pass what the type refuses."""
    if output is None or not output.is_that_of(state.current.opening):
        return result_of(state)
    try:
        return result_of(state, output.decode)
    except ValueError as error:
        raise ConfigError(
            f"The answer in log {state.session_id!r} fits its schema, but not its type: {error} "
            "To have the model correct that, give the type to the worker's agent."
        ) from error


def _require_not_stuck(head: Head) -> None:
    plan = head.plan
    if plan.obstacle is not None and plan.wake_at is None:
        raise ConfigError(f"Log {head.session_id!r} is stuck. {plan.obstacle}")
