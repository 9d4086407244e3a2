"""Giving durable subscribers prompts, replies and results as guards have left them.

They pass events on to other systems, which must not get what a guard took out. The log has the content first
and the verdict afterwards, so a guarded event waits until the run's next step shows what became of it.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from elsai.core import events as e
from elsai.core.data.frozen import FrozenDict
from elsai.core.data.messages import text_message
from elsai.core.data.verdicts import Replace, Retry, Ruling, Stop
from elsai.core.machine import TABLE
from elsai.runtime.delivery.subscriber import Recipient
from elsai.stores._backlogs import Guarding

WITHHELD = "[Withheld for a guard.]"

_JUDGED_AT_ONCE = (e.BeforeInvocationEvent, e.AfterModelCallEvent, e.AfterToolCallEvent)


class GuardedEvents:
    """A row of a log's events, for one recipient. It ends before one that still awaits its verdict."""

    def __init__(self, events: Iterable[e.Event], guarding: Guarding, recipient: Recipient) -> None:
        self.last_read = 0
        """The `seq` of the last event that it has looked at, whether it gave that or not."""
        self._events = events
        self._guarding = guarding
        self._recipient = recipient

    def __iter__(self) -> Iterator[e.Event]:
        waiting: list[e.Event] = []  # an event that awaits its verdict, and the asides that follow it
        for event in self._events:
            self.last_read = event.seq
            self._guarding = self._guarding.past(event)
            if waiting and not TABLE[type(event)].is_aside:
                subject, *asides = waiting
                yield _after(event, subject) if isinstance(event, e.VerdictEvent) else subject
                yield from asides
                waiting = []
            if waiting or self._awaits_a_verdict(event):
                waiting.append(self._by_itself(event))
            else:
                yield self._by_itself(event)

    def _awaits_a_verdict(self, event: e.Event) -> bool:
        if not (isinstance(event, _JUDGED_AT_ONCE) and self._recipient.asks_for(event)):
            return False
        was_judged_before_a_rewind = isinstance(event, e.AfterToolCallEvent) and event.replaced
        return self._guarding.has_a_guard_on(type(event)) and not was_judged_before_a_rewind

    def _by_itself(self, event: e.Event) -> e.Event:
        """Take out what needs no verdict to tell. A sent message may be judged days later, so none waits."""
        if isinstance(event, e.VerdictEvent):
            return _with_only_the_last_replacement(event)
        if isinstance(event, e.MessageReceivedEvent) and self._may_guard_messages(event):
            return replace(event, message=text_message("user", WITHHELD))
        if isinstance(event, e.RewoundEvent) and self._may_guard_messages(event):
            queued = (replace(each, message=text_message("user", WITHHELD)) for each in event.queued)
            return replace(event, queued=tuple(queued))
        return event

    def _may_guard_messages(self, event: e.Event) -> bool:
        """A message may be logged ahead of the first invocation, which is what names the guards."""
        return event.invocation == 0 or self._guarding.has_a_guard_on(e.MessageReceivedEvent)


def _after(verdict: e.VerdictEvent, subject: e.Event) -> e.Event:
    """Give an event with the content that a verdict has left it. A result keeps the tool's own status."""
    if verdict.subject != subject.seq:
        return subject
    replacements: list[Any] = [
        each.verdict.value for each in verdict.rulings if isinstance(each.verdict, Replace)
    ]
    is_refused = _refuses(verdict)
    if not (is_refused or replacements):
        return subject
    match subject:
        case e.BeforeInvocationEvent():
            messages = [text_message("user", WITHHELD)] if is_refused else replacements[-1]
            return replace(subject, messages=tuple(messages))
        case e.AfterModelCallEvent():
            message = text_message("assistant", WITHHELD) if is_refused else replacements[-1]
            return replace(subject, message=message)
    assert isinstance(subject, e.AfterToolCallEvent), "no other event waits"
    content = (text_message("user", WITHHELD) if is_refused else replacements[-1])["content"]
    return replace(subject, result=FrozenDict(subject.result, content=content))


def _with_only_the_last_replacement(verdict: e.VerdictEvent) -> e.VerdictEvent:
    """One guard's replacement still has what a later one took out or refused."""
    replacements = [each for each in verdict.rulings if _is_a_replacement(each)]
    that_counts = replacements[-1] if replacements and not _refuses(verdict) else None
    kept = (each for each in verdict.rulings if each is that_counts or not _is_a_replacement(each))
    return replace(verdict, rulings=tuple(kept))


def _is_a_replacement(ruling: Ruling) -> bool:
    return isinstance(ruling.verdict, Replace)


def _refuses(verdict: e.VerdictEvent) -> bool:
    """Whether it keeps its subject out of the history."""
    endings = [each.verdict for each in verdict.rulings if isinstance(each.verdict, Stop | Retry)]
    return verdict.error is not None or not all(ending.keep for ending in endings)
