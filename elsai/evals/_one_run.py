"""One run of a conversation, cut out of its log. What came before it is history, and is not graded."""

from collections.abc import Sequence
from typing import NamedTuple

import attrs

from elsai.core import events as e
from elsai.core.child_names import child_logs_in
from elsai.core.evolve import evolve
from elsai.core.state import State
from elsai.errors import ConfigError
from elsai.runtime.log.tree import LogTree


class Span(NamedTuple):
    """A prompt with its retries: the events past `after`, up to `until`. `invocation` is the prompt's."""

    invocation: int
    after: int
    until: int


def span_of(events: Sequence[e.Event], invocation: object) -> Span:
    """Find the prompt that an invocation answers, even if it was rewound, as a bad answer often is."""
    openings = [event for event in events if isinstance(event, e.BeforeInvocationEvent)]
    if type(invocation) is not int:
        raise ConfigError(f"invocation is a number, such as result.invocation, not {invocation!r:.60}.")
    if not 0 < invocation <= len(openings):
        raise ConfigError(
            f"There is no invocation {invocation!r:.60}: log {events[0].session_id!r} has {len(openings)}."
        )
    prompts = [opening for opening in openings[:invocation] if not opening.goes_on]
    first = prompts[-1] if prompts else openings[0]
    until = len(events)
    for event in events[first.seq :]:
        is_the_next_prompt = isinstance(event, e.BeforeInvocationEvent) and not event.goes_on
        if is_the_next_prompt or isinstance(event, e.RewoundEvent):
            break
        if isinstance(event, e.BeforeInvocationEvent):
            until = len(events)
        elif isinstance(event, e.AfterInvocationEvent):
            until = event.seq
    return Span(first.invocation, first.seq - 1, until)


def up_to(tree: LogTree, seq: int) -> LogTree:
    """Give a log as it was at an event."""
    events = tree.events[:seq]
    children = {start: child for start, child in tree.children.items() if start <= seq}
    return attrs.evolve(tree, events=events, children=children, missing=_missing_in(events, tree), others=())


def without_past_children(tree: LogTree, after: int) -> LogTree:
    """Give a log with only those sub-agents that it called past an event."""
    if not after:
        return tree
    children = {start: child for start, child in tree.children.items() if start > after}
    return attrs.evolve(tree, children=children, missing=_missing_in(tree.events[after:], tree), others=())


def briefings_in(tree: LogTree, after: int) -> dict[str | None, str]:
    """Give what each agent's kits first told it past an event, by its name, such as its notes."""
    briefings: dict[str | None, str] = {}
    for each in without_past_children(tree, after).trees():
        state = State()
        for event in each.events:
            evolve(state, event)
            is_history = each.session_id == tree.session_id and event.seq <= after
            if is_history or not isinstance(event, e.BeforeModelCallEvent):
                continue
            if state.settings is not None and state.settings.briefing is not None:
                briefings.setdefault(
                    state.active or state.current.opening.agent_name, state.settings.briefing
                )
    return briefings


def children_named_in(events: Sequence[e.Event]) -> set[str]:
    """Name the logs of the sub-agents that these events call."""
    return {child.name for child in child_logs_in(events)}


def _missing_in(events: Sequence[e.Event], tree: LogTree) -> tuple[str, ...]:
    called = children_named_in(events)
    return tuple(name for name in tree.missing if name in called)
