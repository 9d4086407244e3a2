"""Telling an event that only a newer release can have written.

Within one format version, a release may add event types, limits, verdicts and the values of fields such as
`outcome`. This one can list such an event, but cannot know what it does to the rules, and so never folds it.
"""

from collections.abc import Callable, Container, Iterable
from typing import Any, get_args

from elsai.core import events as e
from elsai.core.data.limits import LIMIT_NAMES
from elsai.core.data.model import FailureKind
from elsai.core.data.trim import TrimReason
from elsai.errors import newer_format_error


def _types_of_unread(verdicts: Iterable[object]) -> list[str]:
    """The codec leaves a verdict of an unknown type as the data that it is."""
    return [verdict["type"] for verdict in verdicts if isinstance(verdict, dict)]


# For each type of event: the words in it that a release may add to, and those of them that this one knows.
_WORDS: dict[type[e.Event], tuple[Callable[[Any], Iterable[str]], Container[str]]] = {
    e.UnknownEvent: (lambda event: [event.type], ()),
    e.BeforeInvocationEvent: (lambda event: [*event.limits, *event.active_limits], LIMIT_NAMES),
    e.HandoffEvent: (lambda event: event.limits, LIMIT_NAMES),
    e.AfterModelCallEvent: (lambda event: [event.error.kind] if event.error else (), get_args(FailureKind)),
    e.AfterToolCallEvent: (lambda event: [event.outcome], get_args(e.Outcome)),
    e.InterruptEvent: (lambda event: [event.kind], get_args(e.InterruptKind)),
    e.WaitEndedEvent: (lambda event: [event.by], get_args(e.WaitEnding)),
    e.BeforeTrimEvent: (lambda event: [event.reason], get_args(TrimReason)),
    e.StepsRequestedEvent: (lambda event: [step.kind for step in event.steps], get_args(e.StepKind)),
    e.VerdictEvent: (lambda event: _types_of_unread(ruling.verdict for ruling in event.rulings), ()),
    e.AnswerEvent: (lambda event: _types_of_unread([event.answer]), ()),
}


def require_known(event: e.Event) -> None:
    """Raise the error that says to upgrade, if an event has a word that this release does not know."""
    if type(event) not in _WORDS:
        return
    words_in, known = _WORDS[type(event)]
    for word in words_in(event):
        if word not in known:
            raise newer_format_error(
                f"Event {event.seq} has {word!r:.60}, which is from a newer release. "
                "The log's events can be listed. For anything more, upgrade elsai."
            )
