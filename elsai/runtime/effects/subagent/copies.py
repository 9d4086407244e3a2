"""A paused sub-agent's questions and waits, as the log of its caller is to have them."""

from datetime import datetime

from msgspec.structs import replace

from elsai.core import events as e
from elsai.core.data.model import ModelSpend
from elsai.core.loop.batch import ToolCall
from elsai.core.loop.pauses import wait_id
from elsai.core.loop.standing import can_stand, place_of
from elsai.core.loop.tools import interrupt_id
from elsai.core.state import State


def copies_for(
    call: ToolCall, child: State, next_seq: int, spend: tuple[ModelSpend, ...], complaint: str | None
) -> list[e.Event]:
    """Give the events that make a call wait for all that its sub-agent waits for.

    What the call has a copy of already keeps that copy, so a person's question keeps its id. `complaint`
    is why the sub-agent has refused an answer, and is the reason for asking again.
    """
    questions = child.batch.interrupts()
    waits = child.batch.waits()
    copied = {asked.child_interrupt for asked in call.interrupts} | {wait.child_wait for wait in call.waits}
    known = copied | {wake.id for wake in call.child_wakes}
    answered = {child_id for child_id, _ in call.child_answers}
    log = child.session_id

    events: list[e.SubAgentPausedEvent | e.InterruptEvent | e.WaitStartedEvent] = []
    if copied:
        opened = [*(asked.id for asked in questions), *(wait.id for wait in waits)]
        still_open = tuple(each for each in opened if each in copied)
        events.append(
            e.SubAgentPausedEvent(call=call.index, tool_use=call.tool_use, child=log, open=still_open)
        )
    for asked in questions:
        if asked.id not in known:
            asker = child.batch.calls[asked.call]
            was_refused = bool(complaint) and asked.id in answered
            events.append(
                replace(
                    asked,
                    call=call.index,
                    id=interrupt_id(next_seq + len(events)),
                    reason=complaint if was_refused else asked.reason,
                    expires=asked.expires if asked.id in answered else _expiry_once_shown(asked, child),
                    child=log,
                    child_interrupt=asked.id,
                    spend=(),
                    within=(place_of(child, asker), *asked.within) if can_stand(asked) else (),
                    must_ask=asked.must_ask or asker.question is not None or was_refused,
                )
            )
    for wait in waits:
        if wait.id not in known:
            own_id = wait_id(next_seq + len(events))
            events.append(replace(wait, call=call.index, id=own_id, child=log, child_wait=wait.id, spend=()))
    first, *others = events
    return [replace(first, spend=spend), *others]


def _expiry_once_shown(asked: e.InterruptEvent, child: State) -> datetime | None:
    """Nobody can answer until the sub-agent has paused, so the time that its other calls took is added."""
    if asked.expires is None or child.time is None:
        return asked.expires
    return max(asked.expires, child.time + (asked.expires - asked.time))
