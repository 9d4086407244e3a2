"""How the logs of sub-agents hang together with their parents'. `children` runs them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from zlib import crc32

from elsai._loops import ctrl_c_deferred
from elsai.core import events as e
from elsai.core.loop.batch import ToolCall
from elsai.core.metrics import Tally
from elsai.core.state import State
from elsai.errors import ConfigError, LogFormatError
from elsai.runtime.loading import StateLoader
from elsai.stores import Store


def child_log_of(call: ToolCall, session_id: str) -> str:
    """Name the log that a started call's sub-agent has, or would have if it ran one."""
    assert call.idempotency_key is not None, "the call was started"
    if call.child is not None:
        return call.child
    return forked_child_log(call.idempotency_key, session_id) if call.inherited else call.idempotency_key


def is_of_an_earlier_try(child: State, call: ToolCall) -> bool:
    """Whether a sub-agent has done nothing since its step was retried, so that all of it is counted."""
    parent = child.current.opening.parent
    return child.phase is e.Phase.DONE and parent is not None and parent.seq < call.retried_at


def tally_for(child: State, call: ToolCall) -> Tally:
    """Give what a sub-agent has spent on the present try of its call."""
    return Tally() if is_of_an_earlier_try(child, call) else child.current.tally


def forked_child_log(idempotency_key: str, session_id: str) -> str:
    """Name a fork's own copy of the log of a sub-agent that was unfinished in its source."""
    return f"{idempotency_key}-{crc32(session_id.encode()):08x}"


def open_child_logs(state: State) -> list[str]:
    """Name the logs that the open calls may have. Those of calls to other tools do not exist."""
    return [child_log_of(call, state.session_id) for call in state.batch.open_calls() if call.was_started]


def child_logs_named_in(events: Iterable[e.Event]) -> Iterator[str]:
    """Name every log that may be that of a sub-agent in these events. Most do not exist."""
    for event in events:
        if isinstance(event, e.ToolStartedEvent):  # the first release does not say which calls have one
            yield event.child or event.idempotency_key
            yield forked_child_log(event.idempotency_key, event.session_id)
        elif isinstance(event, e.InterruptEvent | e.AfterToolCallEvent) and event.child is not None:
            yield event.child


def parent_log_of(store: Store, session_id: str) -> str | None:
    """Name the log whose call began this one, if it is a sub-agent's."""
    with suppress(LogFormatError):
        for event in store.read(session_id):
            if isinstance(event, e.BeforeInvocationEvent):
                return None if event.parent is None else event.parent.session_id
    return None


def last_progress(state: State, store: Store) -> datetime | None:
    """Say when a run, or any sub-agent that it is waiting for, last got a reply, a result or an answer."""
    times = [state.current.progressed_at]
    for log in open_child_logs(state):
        with suppress(LogFormatError):
            times.append(last_progress(StateLoader(store, log).load(), store))
    return max(filter(None, times), default=None)


def require_child_logs(answers: Sequence[e.AnswerEvent], state: State, store: Store) -> None:
    """Refuse answers for a sub-agent whose log is gone. It would begin again, and repeat what it did."""
    for answer in answers:
        call = state.batch.calls[answer.call]
        if call.interrupts[0].child is None or call.inherited:
            continue
        log = child_log_of(call, state.session_id)
        if next(store.read(log), None) is None:
            raise ConfigError(
                f"{answer.id} was asked by a sub-agent, whose log {log!r} is not in this store. "
                "Export and import that log too, or cancel this one."
            )


def delete_with_children(store: Store, session_id: str) -> list[str]:
    """Delete a log and those of its sub-agents at any depth, and name them. If one is in use, delete none.

    Children go first, so that whatever stops this half way leaves none that its parent does not lead to.
    """
    with ctrl_c_deferred():
        claim = store.claim(session_id, lambda: None)  # so that no run begins another child meanwhile
        try:
            descendants = _descendants_of(store, session_id)
            for log in descendants:
                store.release(store.claim(log, lambda: None))
            for log in reversed(descendants):
                store.delete(log)
        finally:
            store.release(claim)
    store.delete(session_id)
    return [session_id, *descendants]


def _descendants_of(store: Store, session_id: str) -> list[str]:
    """List the logs that this very log led to, parents first. A fork's source keeps its own."""
    existing = dict.fromkeys(info.session_id for info in store.logs())
    family = [session_id]
    for parent in family:
        existing.pop(parent, None)
        try:
            candidates = dict.fromkeys(child_logs_named_in(store.read(parent)))
        except LogFormatError:  # it cannot say which are its own, so each is asked
            candidates = existing
        family += [log for log in candidates if log in existing and parent_log_of(store, log) == parent]
    return family[1:]
