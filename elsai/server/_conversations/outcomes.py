"""What has become of a question, for the console to show on its card."""

from typing import NamedTuple

from elsai._util.text import brief
from elsai.core import events as e
from elsai.core.data.frozen import to_json
from elsai.core.data.messages import value_in
from elsai.core.data.verdicts import Approve, Deny, Replace, Respond
from elsai.runtime import Session
from elsai.runtime.marks import BY_KEY
from elsai.stores import Store

_MAX_DETAIL = 1000


class Ending(NamedTuple):
    """`outcome` is waiting, approved, edited, denied, answered, expired, cancelled or erased.

    `by` is who answered through a server, and `detail` is their reason, input or value.
    """

    outcome: str
    by: str | None = None
    detail: str = ""


ERASED = Ending("erased")


def ending_of(store: Store, session_id: str, question_id: str) -> Ending:
    """Find how a question ended, if it has. This blocks."""
    waiting = Session(store, session_id).state().batch.interrupts()
    if any(asked.id == question_id for asked in waiting):
        return Ending("waiting")

    was_asked = False
    for event in store.read(session_id):
        if isinstance(event, e.InterruptEvent) and event.id == question_id:
            was_asked = True
        if isinstance(event, e.AnswerEvent) and event.id == question_id:
            outcome, detail = _described(event)
            by = event.metadata.get(BY_KEY)
            return Ending(outcome, by if isinstance(by, str) else None, brief(detail, _MAX_DETAIL))
    return Ending("cancelled") if was_asked else ERASED


def _described(event: e.AnswerEvent) -> tuple[str, str]:
    if event.expired:
        return "expired", ""
    if event.approved_by is not None:
        return "approved", f"by the standing approval of {event.approved_by}"
    match event.answer:
        case Approve(always=always):
            return "approved", f"always, for this {always}"
        case Deny(reason):
            return "denied", reason
        case Replace(arguments):
            return "edited", to_json(arguments)
        case Respond(result):
            return "answered", to_json(value_in(result))
    return "approved" if event.answer else "denied", ""
