"""What a person may rewind or retry. A caller may take back, or go on with, only what is their own."""

from collections.abc import Iterable

from elsai.core import events as e
from elsai.core import orders
from elsai.core.result import has_fallen_short
from elsai.core.state import State
from elsai.runtime.marks import BY_KEY
from elsai.server._conversations.people import Person
from elsai.server._conversations.refusals import Refusal
from elsai.server._conversations.shown import CALLERS_MAIL


def require_the_right_to_rewind(person: Person, state: State, events: Iterable[e.Event]) -> None:
    """Refuse a caller's rewind if the `events` that it would discard have anything that somebody else wrote.

    An earlier rewind among them has discarded its part already.
    """
    if person.is_operator:
        return
    queued_again = {sent.seq for sent in state.queue}
    others: list[int] = []
    for event in events:
        if isinstance(event, e.RewoundEvent):
            kept = {sent.seq for sent in event.queued}
            others = [seq for seq in others if seq < event.since or seq in kept]
        elif _is_written_by_another(event, person) and event.seq not in queued_again:
            others.append(event.seq)
    if others:
        raise Refusal(403, "That cannot be taken back, since somebody else has written to the session since.")


def require_only_own_prompts(person: Person, dropped: Iterable[orders.Content | None]) -> None:
    """Refuse a caller's rewind if it would drop somebody else's prompt or retry, which waits its turn."""
    authors = {each.metadata.get(BY_KEY) for each in dropped if isinstance(each, orders.Queued)}
    if not person.is_operator and authors - {person.signature}:
        raise Refusal(403, "That cannot be taken back, since somebody else's prompt is waiting its turn.")


def _is_written_by_another(event: e.Event, person: Person) -> bool:
    match event:
        case e.BeforeInvocationEvent():
            return not (event.goes_on or person.has_begun(event))
        case e.MessageReceivedEvent():
            return not event.id.startswith(CALLERS_MAIL)
        case e.StateChangedEvent():
            return event.outside
    return isinstance(event, e.HistoryReplacedEvent)


def require_the_right_to_retry(person: Person, state: State) -> None:
    """Refuse a retry with nothing to retry, or a caller's retry of a run that is not theirs to go on with.

    A workflow keeps its finished steps, so a retry would get it past a limit or an operator's cancel.
    """
    if not has_fallen_short(state):
        raise Refusal(
            409, "There is nothing to retry: the last run did not fail, stop short or get cancelled."
        )
    if person.is_operator:
        return
    opening = state.current.opening
    if not person.has_begun(opening):
        raise Refusal(403, "Somebody else began that run, so you may not retry it. Send a new prompt.")
    if opening.workflow and state.ending.stop_reason != "error":
        raise Refusal(403, "Only the operator may retry a workflow that has not failed. Send a new prompt.")
