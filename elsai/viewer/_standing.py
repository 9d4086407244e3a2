"""How a log stands after its last event: what it waits for, and what waits for it."""

from typing import Any

from elsai._util.text import brief
from elsai.core import events as e
from elsai.core import orders
from elsai.core.data.frozen import to_json
from elsai.core.loop.waiting import due_at
from elsai.core.machine import RETRYING
from elsai.core.result import status_of
from elsai.core.state import State
from elsai.replay._describe import call_text
from elsai.replay._waiting import Waiting, waiting_for
from elsai.replay._waking import held_signals, who_wakes
from elsai.stores import Store
from elsai.viewer._words import text_with_attachments

_WIDTH = 400


def standing_of(state: State, store: Store | None) -> dict[str, Any]:
    """Give what the page shows above the timeline. Only a store knows of orders and of workers."""
    standing: dict[str, Any] = {
        "status": status_of(state),
        "questions": list(map(_question_data, state.batch.interrupts())),
        "waits": _waits_of(state),
        "held": held_signals(state, _WIDTH),
        "queued": [_queued(None, "Message", text_with_attachments(each.message)) for each in state.queue],
        "waker": None,
        "obstacle": None,
    }
    if store is None:
        return standing
    head, waiting = waiting_for(store, state.session_id)
    is_up_to_date = head.seq == state.seq  # else it has gone on since, or is damaged
    if is_up_to_date or head.listed_status == "running":
        standing["status"] = head.listed_status
        standing["obstacle"] = head.plan.obstacle
    standing["waker"] = who_wakes(head, state)
    standing["queued"] += filter(None, map(_order_data, waiting))
    return standing


def _question_data(asked: e.InterruptEvent) -> dict[str, Any]:
    call = None if asked.kind == "question" else brief(call_text(asked.tool_use), _WIDTH)
    return {"seq": asked.seq, "id": asked.id, "reason": asked.reason, "call": call, "expires": asked.expires}


def _waits_of(state: State) -> list[dict[str, Any]]:
    next_try = due_at(state) if state.phase is RETRYING else None
    if next_try is not None:
        return [{"seq": state.seq, "name": "The model call", "until": next_try, "is_backoff": True}]
    return list(map(_wait_data, state.batch.waits()))


def _wait_data(wait: e.WaitStartedEvent) -> dict[str, Any]:
    return {
        "seq": wait.seq,
        "name": wait.tool_use.get("step", wait.tool_use["name"]),
        "until": wait.until,
        "signal": wait.signal,
        "is_backoff": wait.error is not None,
        "is_clients": wait.client,
    }


def _order_data(order: Waiting) -> dict[str, Any] | None:
    """Give an order that may wait for long. The others are taken at once, or tell an operator nothing."""
    match order.content:
        case orders.Prompt(messages=messages, not_before=due):
            return _queued(due, "Prompt", "\n".join(map(text_with_attachments, messages)))
        case orders.Retry(not_before=due):
            return _queued(due, "Retry", "")
        case orders.Message(message=message):
            return _queued(None, "Message", text_with_attachments(message))
        case orders.Signal(name=name, value=value) | orders.EarlySignal(name=name, value=value):
            return _queued(None, "Signal", f"{name}: {to_json(value)}")
        case orders.Feedback(invocation=run, name=name, score=score):
            return _queued(None, "Feedback", f"{name} gives {to_json(score)} to run {run}")
    return None


def _queued(due: object, kind: str, text: str) -> dict[str, Any]:
    return {"kind": kind, "text": brief(text, _WIDTH), "due": due}
