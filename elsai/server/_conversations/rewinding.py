"""What a person may rewind or retry. A caller may take back, or go on with, only what is their own."""

from collections.abc import Iterable

from elsai.core import events as e
from elsai.core import orders
from elsai.core.result import has_fallen_short
from elsai.core.state import State
from elsai.runtime.log.rewinds import Reason, has_what_others_wrote
from elsai.runtime.marks import BY_KEY
from elsai.server._conversations.people import Person
from elsai.server._conversations.refusals import Refusal, cannot_go_back


def require_the_right_to_rewind(person: Person, state: State, events: Iterable[e.Event]) -> None:
    """Refuse a caller's rewind if the `events` that it would discard have what somebody else wrote."""
    if not person.is_operator and has_what_others_wrote(events, state, person.has_begun):
        raise cannot_go_back(Reason.WRITTEN_BY_ANOTHER)


def require_only_own_prompts(person: Person, dropped: Iterable[orders.Content | None]) -> None:
    """Refuse a caller's rewind if it would drop somebody else's prompt or retry, which waits its turn."""
    authors = {each.metadata.get(BY_KEY) for each in dropped if isinstance(each, orders.Queued)}
    if not person.is_operator and authors - {person.signature}:
        raise Refusal(403, "That cannot be taken back, since somebody else's prompt is waiting its turn.")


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
