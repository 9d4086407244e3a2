"""How a log stands, in words: what was rewound, its feedback, and what it waits for or waits for it."""

from collections.abc import Sequence

from elsai._util.text import brief
from elsai.cli._deliveries import line_for_delivery
from elsai.cli._find import Found
from elsai.cli._render import UNLIMITED_WIDTH
from elsai.core import orders
from elsai.core.data.durations import in_words
from elsai.core.data.frozen import to_json
from elsai.core.data.messages import transcript
from elsai.core.events import BeforeInvocationEvent, Event
from elsai.core.evolve import fold
from elsai.core.loop.feedback import scores_in
from elsai.core.loop.rewind import rewound_in
from elsai.core.machine import DONE
from elsai.core.state import State
from elsai.errors import LogFormatError
from elsai.replay._describe import feedback_text, labels_text, summary, wait_text
from elsai.replay._waiting import waiting_for
from elsai.replay._waking import backoff_text, held_signals, who_wakes
from elsai.stores import Store

DELETED_BEFORE_ITS_EXPORT = (
    "was deleted before its export, so it takes nothing new. Workers leave an import alone, "
    "so erase it with `elsai rm ID --forks`."
)

_SHOWN = 20
_WIDTH = 100
_WAIT_WIDTH = 400


def outlook(found: Found, *, full: bool) -> list[str]:
    """Give the lines that follow a log's timeline. Unless they are `full`, long ones are shortened."""
    state = _unfinished_state(found)
    lines = _looking_back(found.events, full=full)
    if state is not None:
        lines += _what_it_waits_for(state, full=full)
    if not isinstance(found.source, Store) or found.session_id is None:
        return lines

    head, waiting = waiting_for(found.source, found.session_id)
    contents = [each.content for each in waiting]
    lines += _listed("Waiting", [_line_for(content, full=full) for content in contents], full=full)
    if state is not None and (waker := who_wakes(head, state)):
        lines.append(waker)
    if head.plan.agent is None and any(isinstance(content, orders.Erase) for content in contents):
        lines.append(f"This log {DELETED_BEFORE_ITS_EXPORT}")
    elif head.plan.agent is None and any(_is_for_workers(content) for content in contents):
        lines.append("Workers leave this log alone until something is submitted to it.")
    if head.listed_status == "stuck":
        again = "" if head.plan.wake_at is None else f" It is tried again at {in_words(head.plan.wake_at)}."
        lines.append(f"Stuck: {head.plan.obstacle}{again}")
    undelivered = found.source.deliveries(found.session_id, limit=None)
    lines += _listed("Undelivered", list(map(line_for_delivery, undelivered)), full=full)
    return lines


def _looking_back(events: Sequence[Event], *, full: bool) -> list[str]:
    width = UNLIMITED_WIDTH if full else _WAIT_WIDTH
    rewound = rewound_in(events)
    openings = (each for each in events if isinstance(each, BeforeInvocationEvent) and each.seq in rewound)
    prompts = [f"invocation {each.invocation}: {summary(each, width)}" for each in openings]
    scores = [feedback_text(each.about, each.name, each.score, each.comment) for each in scores_in(events)]
    return [
        *_listed("Rewound", prompts, full=full),
        *_listed("Feedback", [brief(text, width) for text in scores], full=full),
    ]


def _unfinished_state(found: Found) -> State | None:
    if not found.events or found.events[-1].phase is DONE:
        return None
    try:
        return fold(found.events)
    except LogFormatError:  # a newer release's, as the timeline has said
        return None


def _what_it_waits_for(state: State, *, full: bool) -> list[str]:
    waits = [brief(wait_text(wait), UNLIMITED_WIDTH if full else _WAIT_WIDTH) for wait in state.batch.waits()]
    if (backoff := backoff_text(state)) is not None:
        waits.append(backoff)
    expiries = [
        f"{asked.id} expires at {in_words(asked.expires)}"
        for asked in state.batch.interrupts()
        if asked.expires is not None
    ]
    held = [f"signal {text}" for _, text in held_signals(state, UNLIMITED_WIDTH if full else _WIDTH)]
    return [
        *_listed("Paused", expiries, full=full),
        *_listed("Sleeping", waits, full=full),
        *_listed("Held", held, full=full),
    ]


def _listed(heading: str, texts: list[str], *, full: bool) -> list[str]:
    if not full and len(texts) > _SHOWN:
        texts = [*texts[:_SHOWN], f"{len(texts) - _SHOWN:,} more, which --full lists."]
    return [f"{heading}: {text}" for text in texts]


def _is_for_workers(content: orders.Content) -> bool:
    """A signal is for whoever goes on with the run."""
    return content.lane != "mail" and not isinstance(content, orders.Signal)


def _line_for(content: orders.Content, *, full: bool) -> str:
    words = [content.kind]
    if content.key is not None:
        words.append(f"key {content.key}")
    if isinstance(content, orders.Prompt | orders.Retry) and content.not_before is not None:
        words.append(f"due {in_words(content.not_before)}")
    text = _text_of(content)
    return ", ".join(words) + (text and f": {text if full else brief(text, _WIDTH)}")


def _text_of(content: orders.Content) -> str:
    match content:
        case orders.Prompt():
            return transcript(content.messages)
        case orders.Rewind():
            then = "" if content.prompt is None else f", and then {_text_of(content.prompt)}"
            return f"to before invocation {content.before}{then}"
        case orders.Message():
            return transcript([content.frozen_message])
        case orders.Labels():
            return labels_text(content.labels, content.removed)
        case orders.Feedback():
            return feedback_text(content.invocation, content.name, content.score, content.comment)
        case orders.Answers():
            return ", ".join(str(answer.get("id")) for answer in content.answers)
        case orders.Signal() | orders.EarlySignal():
            return f"{to_json(content.name)}: {to_json(content.value)}"
    return ""
