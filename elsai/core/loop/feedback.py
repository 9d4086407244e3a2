"""Feedback: scores for a log's invocations. It changes nothing in a run, so the state has none of it."""

from collections.abc import Iterable

from elsai._util.text import is_printable
from elsai.core import events as e
from elsai.core.loop.common import CommonState
from elsai.errors import ConfigError

USERS_NAME = "user"
MAX_NAME = 128
MAX_COMMENT = 10_000


def check_feedback(score: object, comment: object, name: object) -> None:
    """Raise `ConfigError` for what cannot be logged as feedback."""
    if not (score is None or (isinstance(score, int | float) and 0 <= score <= 1)):
        raise ConfigError(f"A score is a number from 0 to 1, not {score!r:.60}.")
    if not (comment is None or (isinstance(comment, str) and len(comment) <= MAX_COMMENT)):
        raise ConfigError(f"A comment is text of up to {MAX_COMMENT:,} characters, not {comment!r:.60}.")
    if score is None and comment is not None:
        raise ConfigError("A comment needs a score, since giving none takes the feedback back.")
    if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME and is_printable(name)):
        raise ConfigError(f"A score's name is 1 to {MAX_NAME} printable characters, not {name!r:.60}.")
    if name.isspace():
        raise ConfigError("A score's name cannot be blank.")


def on_feedback(state: CommonState, event: e.FeedbackEvent) -> None:
    """Only check it. Its invocation may have been rewound while it waited to be logged."""
    if not 0 < event.about <= state.invocation:
        raise ValueError(f"the log has had no invocation {event.about}")
    if not (event.score is None or 0 <= event.score <= 1):
        raise ValueError("a score is from 0 to 1")


def scores_in(events: Iterable[e.Event]) -> tuple[e.FeedbackEvent, ...]:
    """Give the feedback that counts after these events, by invocation and then by name."""
    latest: dict[tuple[int, str], e.FeedbackEvent] = {}
    for event in events:
        if isinstance(event, e.FeedbackEvent):
            latest[event.about, event.name] = event
        elif isinstance(event, e.ForkedEvent):
            latest.clear()
    return tuple(latest[key] for key in sorted(latest) if latest[key].score is not None)
