"""Where a fork begins, for an operator who has pointed at an event."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Literal, NamedTuple

from elsai.core import events as e
from elsai.core.machine import DONE
from elsai.core.summary import has_an_error


class ForkPoint(NamedTuple):
    """A fork keeps the first `at` events. What it does `first` is to repeat a call or a run, or to go on."""

    at: int
    first: Literal["model call", "tool call", "run", "next step"]


def fork_point(events: Sequence[e.Event], seq: int) -> ForkPoint:
    """Give the point from which a fork can turn out otherwise than this event did.

    A fork that kept a failure would only show it again, and one that kept a run's end has nothing to do.
    A tool call that has succeeded is kept, since it may have acted on the world. But a fork is the start of
    a log, so it cannot keep the calls that ran beside a failed one: see `tools_that_may_repeat`.
    """
    invocation = max(events[seq - 1].invocation, 1)
    run = [event for event in events if event.invocation == invocation]
    opening = next((event for event in run if isinstance(event, e.BeforeInvocationEvent)), None)
    if opening is None:
        return ForkPoint(seq, "next step")
    event = _cause_of([opening, *(event for event in run if opening.seq < event.seq <= seq)])
    if isinstance(event, e.AfterModelCallEvent):
        return _before_the_model_call(run, event) or ForkPoint(opening.seq, "run")
    if isinstance(event, e.AfterToolCallEvent) and has_an_error(event):
        point = _before_the_tool_call(run, event) or _before_the_model_call(run, event)
        return point or ForkPoint(opening.seq, "run")
    if event.phase is DONE or event is opening or has_an_error(event):
        return ForkPoint(opening.seq, "run")
    return ForkPoint(seq, "next step")


def tools_that_may_repeat(events: Sequence[e.Event], at: int, seq: int) -> list[str]:
    """Name the tools whose effects a fork of the first `at` events may have a second time.

    Those are the ones whose results it lacks, up to the end of the run of the event `seq`.
    """
    invocation = max(events[seq - 1].invocation, 1)
    starts: dict[tuple[int, int], e.ToolStartedEvent] = {}  # by batch and call
    batch = 0
    for event in takewhile(lambda event: event.invocation <= invocation, events):
        if isinstance(event, e.BeforeToolsEvent):
            batch = event.seq
        elif isinstance(event, e.ToolStartedEvent) and not event.read_only:
            starts[batch, event.call] = event
        elif isinstance(event, e.AfterToolCallEvent) and event.seq <= at:
            starts.pop((batch, event.call), None)
    return list(dict.fromkeys(start.tool_use["name"] for start in starts.values()))


def opening_with_the_prompt(events: Sequence[e.Event], seq: int) -> e.BeforeInvocationEvent | None:
    """Find the prompt that an event's run is about. A retry has none of its own."""
    invocation = max(events[seq - 1].invocation, 1)
    openings = (event for event in reversed(events) if isinstance(event, e.BeforeInvocationEvent))
    with_prompts = (opening for opening in openings if opening.messages and not opening.goes_on)
    return next((opening for opening in with_prompts if opening.invocation <= invocation), None)


def logged_system_prompt(events: Sequence[e.Event], seq: int) -> str | None:
    """Give the system prompt that the first agent had in an event's run. A fork replaces only that one."""
    invocation = max(events[seq - 1].invocation, 1)
    found = None
    for event in events:
        if event.invocation > invocation or isinstance(event, e.HandoffEvent):
            break
        if isinstance(event, e.BeforeModelCallEvent) and event.settings and event.summary is None:
            found = event.settings.system_prompt
    return found


def _cause_of(run: list[e.Event]) -> e.Event:
    """Give the last of these events, or if that tells of a failed run, the call that has failed it."""
    last = run[-1]
    if not (isinstance(last, e.AfterInvocationEvent | e.WorkflowEndedEvent) and has_an_error(last)):
        return last
    for event in reversed(run):
        if isinstance(event, e.AfterModelCallEvent):
            return event if has_an_error(event) else last
        if isinstance(event, e.AfterToolCallEvent) and "step" in event.tool_use and has_an_error(event):
            return event
    return last


def _before_the_model_call(run: list[e.Event], result: e.Event) -> ForkPoint | None:
    calls = [each for each in run if isinstance(each, e.BeforeModelCallEvent) and each.seq < result.seq]
    return ForkPoint(calls[-1].seq - 1, "model call") if calls else None


def _before_the_tool_call(run: list[e.Event], result: e.AfterToolCallEvent) -> ForkPoint | None:
    """One that never ran is judged again. One whose arguments were invalid has no such point."""
    earlier = (event for event in reversed(run) if event.seq < result.seq)
    batch = list(takewhile(lambda event: not isinstance(event, e.BeforeToolsEvent), earlier))
    for kind in (e.ToolStartedEvent, e.BeforeToolCallEvent):
        if seqs := [event.seq for event in batch if isinstance(event, kind) and event.call == result.call]:
            return ForkPoint(min(seqs) - 1, "tool call")
    return None
