"""Working out a rewind from a log: where it goes back to, and the event that takes it there.

It reads logs, and so it blocks.
"""

from collections.abc import Callable, Iterable
from enum import StrEnum
from itertools import islice

from msgspec.structs import replace

from elsai.core import events as e
from elsai.core.data.frozen import FrozenDict
from elsai.core.evolve import evolve
from elsai.core.loop.repeats import each_once
from elsai.core.loop.rewind import shown_in, stands
from elsai.core.state import State
from elsai.errors import ConfigError
from elsai.runtime.files.names import FilesInConflictError
from elsai.runtime.log.discarded_calls import DiscardedCall, calls_that_acted, note_on, one_for_each_key
from elsai.runtime.log.loader import StateLoader
from elsai.runtime.log.undoing import append_with_undoing, as_recorded, can_be_undone
from elsai.runtime.log.writer import LogWriter
from elsai.runtime.marks import CALLERS_MAIL
from elsai.stores import Store
from elsai.stores._types import moved_on_error


class Reason(StrEnum):
    """Why a log cannot go back, in words that name no log or step, and so are fit for a server's callers."""

    NO_PROMPT = "This session has no prompt to go back to."
    NO_SUCH_INVOCATION = "This session has no invocation with that number."
    REWOUND_ALREADY = "That invocation was rewound already."
    PAST_A_STEP = "That cannot be taken back, since a step may have acted."
    FILES_HAVE_CHANGED = "That cannot be taken back, since somebody else has changed its files."
    WRITTEN_BY_ANOTHER = "That cannot be taken back, since somebody else has written to the session since."


class RewindError(ConfigError):
    """An invocation does not stand, or a log cannot go back to before it."""

    def __init__(self, message: str, reason: Reason = Reason.NO_SUCH_INVOCATION) -> None:
        super().__init__(message)
        self.reason = reason


def opening_to_go_back_to(events: Iterable[e.Event], state: State, before: object) -> e.BeforeInvocationEvent:
    """Find the opening of an invocation that stands. With no number, it is that of the last prompt."""
    log = state.session_id
    openings = (event for event in events if isinstance(event, e.BeforeInvocationEvent))
    if before is None:
        prompts = [each for each in openings if stands(state, each.invocation) and not each.goes_on]
        if not prompts:
            raise RewindError(f"Log {log!r} has no prompt to go back to.", Reason.NO_PROMPT)
        return prompts[-1]
    number = standing_invocation(state, before)
    return next(each for each in openings if each.invocation == number)


def standing_invocation(state: State, number: object) -> int:
    """Give the number if it is that of an invocation which stands, and else raise `ConfigError`."""
    log = state.session_id
    if type(number) is not int:
        raise ConfigError(f"An invocation is given as an int, such as result.invocation, not {number!r:.60}.")
    if not 0 < number <= state.invocation:
        has = f"has had the invocations 1 to {state.invocation}" if state.invocation else "has had none"
        raise RewindError(f"There is no invocation {number!r:.60}: log {log!r} {has}.")
    if not stands(state, number):
        raise RewindError(f"Invocation {number} of log {log!r} was rewound already.", Reason.REWOUND_ALREADY)
    return number


def checked_rewind(store: Store, state: State, before: object) -> e.BeforeInvocationEvent:
    """Give the opening of the invocation that a rewind would go back to before, or raise `ConfigError`.

    To regenerate the last answer, that takes no reading. Only a workflow's log is folded.
    """
    log = state.session_id
    latest = state.current.opening
    if latest.parent is not None and not state.current.forked_at:
        raise ConfigError(f"Log {log!r} is a sub-agent's. Rewind its caller, {latest.parent.session_id!r}.")
    number = None if before is None else standing_invocation(state, before)
    latest_is_a_standing_prompt = stands(state, latest.invocation) and not latest.goes_on
    if number == latest.invocation or (number is None and latest_is_a_standing_prompt):
        opening = latest
    else:
        opening = opening_to_go_back_to(islice(store.read(log), state.seq), state, before)
    if latest.workflow:
        _rewind_of(store, state, opening.invocation, "")  # which refuses to pass a step
    return opening


def has_what_others_wrote(
    discarded: Iterable[e.Event], state: State, is_own: Callable[[e.BeforeInvocationEvent], bool]
) -> bool:
    """Whether a caller's rewind would discard what somebody else wrote. `is_own` tells the caller's prompts.

    An earlier rewind among the events has discarded its part already.
    """
    queued_again = {sent.seq for sent in state.queue}
    others: list[int] = []
    for event in discarded:
        if isinstance(event, e.RewoundEvent):
            kept = {sent.seq for sent in event.queued}
            others = [seq for seq in others if seq < event.since or seq in kept]
        elif _is_written_by_another(event, is_own) and event.seq not in queued_again:
            others.append(event.seq)
    return bool(others)


def _is_written_by_another(event: e.Event, is_own: Callable[[e.BeforeInvocationEvent], bool]) -> bool:
    match event:
        case e.BeforeInvocationEvent():
            return not (event.goes_on or is_own(event))
        case e.MessageReceivedEvent():
            return not event.id.startswith(CALLERS_MAIL)
        case e.StateChangedEvent():
            return event.outside
    return isinstance(event, e.HistoryReplacedEvent)


def require_that_it_is_still_the_callers(store: Store, state: State, before: int) -> None:
    """Refuse a caller's rewind if somebody else has written while it waited.

    Its prompts were checked as it was stored, and a later one has it refused as overtaken.
    """
    since = checked_rewind(store, state, before).seq
    if has_what_others_wrote(store.read(state.session_id, since - 1), state, lambda _: True):
        raise RewindError(Reason.WRITTEN_BY_ANOTHER.value, Reason.WRITTEN_BY_ANOTHER)


def append_rewind(writer: LogWriter, before: int, event_id: str, *, with_files: bool) -> None:
    """Append the event that takes a log back, whose commit is to undo what can be. Or raise `ConfigError`."""
    rewind, to_undo = _rewind_of(writer.store, writer.state, before, event_id, with_files=with_files)
    try:
        append_with_undoing(writer, rewind, to_undo, with_files=with_files)
    except FilesInConflictError as error:
        raise RewindError(
            f"Log {writer.state.session_id!r} was not rewound, since somebody else has changed {error} after "
            "the agent did. Put that back, or rewind with files=False, which in a command is --no-files.",
            Reason.FILES_HAVE_CHANGED,
        ) from None


def _rewind_of(
    store: Store, state: State, before: int, event_id: str, *, with_files: bool = True
) -> tuple[e.RewoundEvent, list[e.ToolStartedEvent]]:
    """Give the event, and the calls to undo. The model is neither told of those, nor given their results."""
    log = state.session_id
    invocation = standing_invocation(state, before)
    then = StateLoader(store, log).refresh(last_invocation=invocation - 1)  # from a checkpoint, if one fits
    events = islice(store.read(log, then.seq), max(state.seq - then.seq, 0))
    opening = next(events, None)
    if not isinstance(opening, e.BeforeInvocationEvent):  # it was erased meanwhile
        raise moved_on_error(log)

    waiting = {each.seq: each for each in (*then.queue, *state.queue)}
    rewind = e.RewoundEvent(
        before=opening.invocation,
        since=opening.seq,
        id=event_id,
        messages=tuple(then.messages),
        state=FrozenDict(then.user_state),
        active=then.active,
        shown=shown_in(then),
        queued=tuple(e.QueuedMessage(seq, each.id, each.message) for seq, each in sorted(waiting.items())),
    )

    # An earlier rewind's calls may still be recorded at that point, and its note may be in the history.
    history_has_the_earlier_note = then.rewind_note is None
    evolve(then, opening)
    earlier = each_once(then.recorded)
    discarded = list(calls_that_acted(events, then, store))
    to_undo = [call.start for call in discarded if can_be_undone(call, with_files=with_files)]
    lasting = [call for call in discarded if not can_be_undone(call, with_files=with_files)]
    _refuse_to_pass_a_step(lasting, log)
    new = [as_recorded(call, with_files=with_files) for call in lasting]
    to_tell = new if history_has_the_earlier_note else earlier + new
    return replace(rewind, recorded=one_for_each_key(earlier + new), note=note_on(to_tell)), to_undo


def _refuse_to_pass_a_step(calls: list[DiscardedCall], log: str) -> None:
    """A workflow's code can be told nothing, and would take another way as though nothing had happened."""
    for call in calls:
        if call.step is not None:
            raise RewindError(
                f"Log {log!r} cannot be rewound past step {call.step!r}, which may have acted on the world. "
                "If it only reads, mark its tool with read_only=True.",
                Reason.PAST_A_STEP,
            )
