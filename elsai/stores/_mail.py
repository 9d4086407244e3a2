"""The mailbox, where sent messages wait for a log's one writer.

The writer never polls it. It finds the mail that was waiting when it claims the log. And it can have an
append refused if more has come, which costs the store next to nothing. A message leaves the mailbox in the
very commit that logs it, so it is never in both places or in neither.
"""

from collections.abc import Iterable
from typing import NamedTuple

from elsai.core.events import Event, MessageReceivedEvent
from elsai.core.loop.queue import MAX_QUEUED
from elsai.core.messages import LoggedMessage
from elsai.errors import ConfigError, ElsaiError


class Mail(NamedTuple):
    """A message, and the id that its `MessageReceivedEvent` will have."""

    id: str
    message: LoggedMessage


class MailWaiting(ElsaiError):
    """An append that was to give way to mail has done so, and has stored nothing."""

    def __init__(self, mail: list[Mail]) -> None:
        super().__init__("Mail is waiting.")
        self.mail = mail


def ids_received_in(events: Iterable[Event]) -> list[str]:
    """List the mail that these events log."""
    return [event.id for event in events if type(event) is MessageReceivedEvent]


def queue_full_error(session_id: str) -> ConfigError:
    """Give the error for one message too many."""
    return ConfigError(
        f"Log {session_id!r} has {MAX_QUEUED} messages waiting, which is the limit. This one was not sent."
    )
