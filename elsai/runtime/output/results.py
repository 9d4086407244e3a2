"""Results for those who did not run the log, and so read it."""

from contextlib import suppress
from typing import Any

from elsai.core.loop.waiting import due_at, needs_waking
from elsai.core.machine import DONE
from elsai.core.result import AgentResult, result_of
from elsai.core.state import State
from elsai.errors import ConfigError
from elsai.runtime.output.live_log import LiveLog
from elsai.stores import Store
from elsai.stores._types import NEVER, RESTING_STATUSES
from elsai.stores.contract import Head, Settlement
from elsai.tools._output import OutputShape


def typed_result_of(state: State, output: OutputShape | None, head: Head) -> AgentResult[Any]:
    """Give the latest invocation's result. Its answer has this type if it asked for that."""
    if state.phase is not DONE:
        return result_of(state, needs_resume=needs_resume(head, state))
    if output is not None and output.is_that_of(state.current.opening):
        with suppress(ValueError):
            return result_of(state, output.decode)
    return result_of(state)


def needs_resume(head: Head, state: State) -> bool:
    """Whether a run rests until a time or a signal, at which no worker will wake it."""
    is_at_rest = state.phase is not DONE and state.seq == head.seq and not head.has_writer
    return is_at_rest and needs_waking(state) and waking_agent(head, state) is None


def waking_agent(head: Head, state: State) -> str | None:
    """Name the agent whose workers are to wake a run that waits, or give `None` if only a resume will."""
    if head.plan.wake_at is not None:
        return None if head.plan.wake_at == NEVER else head.plan.agent
    is_woken_by_a_signal = due_at(state) is None and not state.current.needs_its_callers_objects
    return head.plan.agent if is_woken_by_a_signal else None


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
        while state.ending.stop_reason == "rewound":  # it is asked how the invocation itself ended
            state = live.reader.refresh(head, settlement.invocation, state.discarded[-1].until - 1)
        another_has_begun = state.seq < head.seq
        if not another_has_begun:
            if state.phase is not DONE:
                _require_not_stuck(head)
                will_go_on = head.has_writer or has_urgent_orders or is_under_way(live.store, head)
                return None if will_go_on else typed_result_of(state, output, head)
            if head.has_writer:
                return None
        return _result_as_asked_for(state, output)


def is_under_way(store: Store, head: Head) -> bool:
    """Whether a worker is to go on with an unfinished run, and not only after a sleep or a pause.

    So a backoff is waited out, unless that would keep a question or a sleep from being shown. This blocks.
    """
    plan = head.plan
    if plan.wake_at is None:
        return False
    is_at_rest = head.status in RESTING_STATUSES and plan.obstacle is None
    return not is_at_rest or plan.wake_at <= store.now()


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
