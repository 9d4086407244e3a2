"""Rewinds: the conversation goes back to how it was before an invocation, and the log keeps everything.

The world does not go back. So the next invocation begins with a note to the model, and in it a call that
repeats a discarded one gets that one's result, and does not run.
"""

from collections import deque
from collections.abc import Sequence
from math import inf

from elsai.core import events as e
from elsai.core.data.messages import check_history
from elsai.core.data.rewound_spans import RewoundSpan, last_that_stands, with_span
from elsai.core.loop import repeats, standing
from elsai.core.loop.batch import Batch
from elsai.core.loop.common import CommonState, Ending, Invocation
from elsai.core.loop.model import ModelProgress
from elsai.core.loop.queue import check_sent
from elsai.core.loop.shown import KeptText, Shown
from elsai.core.state import State

_OUTLIVE_A_REWIND = (e.LabelledEvent, e.FeedbackEvent, e.ForkedEvent)


def on_rewound(state: State, event: e.RewoundEvent) -> None:
    """Put back what the event carries. What was spent stays spent, and labels stay."""
    if not stands(state, event.before) or not 0 < event.since < event.seq:
        raise ValueError(f"invocation {event.before} does not stand")
    check_history(event.messages, shapes=False)
    for queued in event.queued:
        check_sent(queued.message)

    state.discarded = with_span(state.discarded, span_of(event))
    state.messages = list(event.messages)
    state.user_state = dict(event.state)
    state.active = event.active
    state.shown = _shown_again(event.shown, state)
    state.queue = deque(
        e.MessageReceivedEvent(seq=each.seq, message=each.message, id=each.id) for each in event.queued
    )
    state.input_tokens = 0
    state.seen_files = {}
    state.drop_cursor()
    standing.drop_all(state)
    state.rewind_id = event.id
    state.rewind_note = event.note
    state.recorded = repeats.by_key(event.recorded)

    last = state.current
    state.past_totals.add(last.tally)
    state.current = Invocation(
        last.opening,
        prompt_index=event.shown.prompt_index,
        forked_at=last.forked_at,
        subscribers=last.subscribers,
    )
    state.ending = Ending(stop_reason="rewound")
    state.model = ModelProgress()
    state.batch = Batch()
    state.workflow = None


def span_of(rewind: e.RewoundEvent) -> RewoundSpan:
    """Say which part of its log a rewind discards."""
    return RewoundSpan(rewind.before, rewind.invocation, rewind.since, rewind.seq)


def stands(state: CommonState, invocation: int) -> bool:
    """Whether the log has had this invocation, and no rewind has discarded it."""
    return 0 < invocation <= state.invocation and last_that_stands(state.discarded, invocation) == invocation


def rewound_in(events: Sequence[e.Event]) -> set[int]:
    """Give the `seq` of each event that a rewind has discarded, with no fold.

    Labels, feedback and forks are never among them, nor is a sent message that it has left waiting.
    """
    rewound: set[int] = set()
    since = inf  # where the span of the rewind that was last met begins
    still_queued: set[int] = set()
    for event in reversed(events):
        is_in_a_span = event.seq >= since
        if is_in_a_span:
            if not (isinstance(event, _OUTLIVE_A_REWIND) or event.seq in still_queued):
                rewound.add(event.seq)
        elif isinstance(event, e.RewoundEvent):
            since = event.since
            still_queued = {each.seq for each in event.queued}
    return rewound


def shown_in(state: CommonState) -> e.ShownBefore:
    """Give what a rewind to this state is to put back of what the model is shown."""
    shown = state.shown
    return e.ShownBefore(
        prompt_index=state.current.prompt_index,
        revealed=tuple(shown.revealed.items()),
        kept=tuple(e.KeptResult(name, kept.text, kept.message) for name, kept in shown.kept.items()),
        not_prompts=tuple(shown.not_prompts),
        sent=tuple(shown.sent.items()),
        unseen=tuple(shown.unseen),
        replaced_at=shown.replaced_at,
    )


def _shown_again(before: e.ShownBefore, state: CommonState) -> Shown:
    """Check and restore what was shown. Hooks' texts stay numbered, since later events may repeat them."""
    sent = dict(before.sent)
    places = [*before.not_prompts, *sent, *sent.values(), before.prompt_index]
    if not all(0 <= index <= len(state.messages) for index in places):
        raise ValueError("it names a message that the history lacks")
    if any(index not in sent for index in before.unseen):
        raise ValueError("it takes a message for unseen that was not sent")
    return Shown(
        revealed=dict(before.revealed),
        kept={each.name: KeptText(each.text, each.message) for each in before.kept},
        added_prompts=state.shown.added_prompts,
        not_prompts=list(before.not_prompts),
        sent=sent,
        unseen=list(before.unseen),
        replaced_at=before.replaced_at,
    )
