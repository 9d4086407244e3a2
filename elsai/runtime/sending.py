"""Sending a message to a log, from outside its run.

It goes into the store's mailbox, and the sender never claims the log, so it cannot keep a run from starting.
Only in a store with no mailbox does the sender log it: through the run, if that is in this process.
"""

import os
import time
from collections.abc import Callable

from elsai._loops import ctrl_c_deferred, running_loop
from elsai.core.events import Event, MessageReceivedEvent
from elsai.core.loop.queue import MAX_QUEUED
from elsai.core.messages import LoggedMessage
from elsai.core.state import State
from elsai.errors import ConcurrencyError
from elsai.runtime.live_log import LiveLog
from elsai.runtime.log_writer import LogWriter
from elsai.stores._mail import Mail, queue_full_error
from elsai.stores._store import extras_of

_PATIENCE_SECONDS = 10  # with a run in this process that is starting, committing or ending
_PATIENCE_ON_A_LOOP_SECONDS = 0.5  # which may be the very loop that the run needs
_POLL_SECONDS = 0.001


def send(
    live: LiveLog,
    message: LoggedMessage,
    seed_of: Callable[[State], list[Event]],
    publish: Callable[[list[Event]], None],
) -> bool:
    """Store a message durably, and say whether a run is under way. This blocks.

    If the sender has to write the log itself, `seed_of` gives what a new one starts with, and `publish` gets
    the events.
    """
    mail = Mail(os.urandom(16).hex(), message)
    room = MAX_QUEUED - len(_logged_queue(live))
    if room <= 0:
        raise queue_full_error(live.session_id)
    is_running = extras_of(live.store).post(live.session_id, mail, room)
    if is_running is not None:
        return is_running

    deadline = time.monotonic() + (
        _PATIENCE_SECONDS if running_loop() is None else _PATIENCE_ON_A_LOOP_SECONDS
    )
    while time.monotonic() < deadline:
        if (run := live.activity.run) is not None and (
            is_running := run.committer.hand_over(mail)
        ) is not None:
            return is_running
        if (events := _append_if_idle(live, mail, seed_of)) is not None:
            publish(events)
            return False
        time.sleep(_POLL_SECONDS)
    raise ConcurrencyError(
        f"The run on log {live.session_id!r} is in the middle of a commit, and its store has no mailbox, so "
        "the message was not sent. From async code, use send_async."
    )


def queued(live: LiveLog) -> list[LoggedMessage]:
    """List the messages that wait, in the log and then in the mailbox. This blocks."""
    mail = extras_of(live.store).mail(live.session_id)  # first, so that one which moves on is not missed
    logged = {event.id: event.message for event in _logged_queue(live)}
    return [*logged.values(), *(each.message for each in mail if each.id not in logged)]


def _logged_queue(live: LiveLog) -> list[MessageReceivedEvent]:
    if (run := live.activity.run) is not None:
        return list(run.state.queue.copy())
    with live.lock:
        return list(live.reader.refresh().queue)


def _append_if_idle(live: LiveLog, mail: Mail, seed_of: Callable[[State], list[Event]]) -> list[Event] | None:
    with live.activity.sender_lock, live.lock, ctrl_c_deferred():
        if live.activity.claimants:
            return None
        writer = LogWriter(live.reader)
        try:
            _open_or_explain(writer)
            for seed in seed_of(writer.state):
                writer.append(seed)
            writer.append(MessageReceivedEvent(message=mail.message, id=mail.id))
            return writer.commit()
        finally:
            writer.close()


def _open_or_explain(writer: LogWriter) -> None:
    try:
        writer.open()
    except ConcurrencyError as error:
        raise ConcurrencyError(
            f"The message was not sent, since this store has no mailbox. {error}"
        ) from None
