"""A fork beside its source: what each has said and done since they parted, line by line.

`elsai diff` compares events field by field. This compares what a person would read.
"""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import takewhile, zip_longest
from typing import Any, NamedTuple

from elsai.core import events as e
from elsai.core.data.messages import result_text, text_of, tool_uses
from elsai.core.evolve import evolve
from elsai.core.result import status_of
from elsai.core.state import State
from elsai.core.summary import has_an_error
from elsai.replay._describe import call_name, call_text
from elsai.viewer._totals import Totals
from elsai.viewer._words import summary_of, text_with_attachments, title_of

# Aligning takes a time that grows with the square of these.
_MAX_LINES = 300
_MAX_COMPARED_WORDS = 600
_MAX_CHARS = 5000
_LEAST_LIKENESS = 0.5  # below which marking the words that differ only gets in the way
_MODEL = "Model"
_SYSTEM_PROMPT = "System prompt"
_TOLD_BY_THEIR_SUMMARIES = (
    e.InterruptEvent,
    e.AnswerEvent,
    e.WaitStartedEvent,
    e.HandoffEvent,
    e.RewoundEvent,
    e.AfterInvocationEvent,
)


class _Line(NamedTuple):
    """Something that was said or done, at the event `seq`."""

    seq: int
    title: str
    text: str
    is_error: bool = False

    @property
    def content(self) -> tuple[str, str]:
        return self.title, self.text


class _Side(NamedTuple):
    """One of the two logs, from the point where they part."""

    lines: list[_Line]
    about: dict[str, Any]


def comparison_of(source: Sequence[e.Event], fork: Sequence[e.Event], forked_at: int) -> dict[str, Any]:
    """Give both logs in rows, from their first difference on. `forked_at` is the `seq` that says so.

    The source is followed for as many runs as the fork has had, so that their figures can be compared.
    """
    shared = forked_at - 1
    last_run = max(fork[-1].invocation, source[shared].invocation if shared < len(source) else 0)
    left = _side_of([event for event in source if event.invocation <= last_run], shared)
    right = _side_of(fork, shared)
    ours = _without_common_settings(left.lines, right.lines)
    theirs = _without_common_settings(right.lines, left.lines)
    pairs = zip(ours, theirs, strict=False)
    alike = len(list(takewhile(lambda pair: pair[0].content == pair[1].content, pairs)))
    end = alike + _MAX_LINES
    return {
        "source": left.about,
        "fork": right.about,
        "shared_events": shared,
        "alike": alike,
        "rows": list(_rows_of(ours[alike:end], theirs[alike:end])),
        "is_cut_short": max(len(ours), len(theirs)) > end,
        "later_runs": max(source[-1].invocation - last_run, 0),
    }


def _side_of(events: Sequence[e.Event], shared: int) -> _Side:
    state = State()
    for event in events[:shared]:
        evolve(state, event)
    copied = Totals.of(state)
    lines: list[_Line] = []
    settings: dict[str, str] = {}
    for event in events[shared:]:
        evolve(state, event)
        if isinstance(event, e.BeforeModelCallEvent) and state.settings is not None:
            now = {_MODEL: state.settings.model, _SYSTEM_PROMPT: state.settings.system_prompt or ""}
            lines += [
                _Line(event.seq, name, text) for name, text in now.items() if settings.get(name) != text
            ]
            settings = now
        lines += _lines_of(event)
    about = {"id": events[0].session_id, "status": status_of(state), "totals": Totals.of(state).since(copied)}
    return _Side(_in_the_order_of_their_calls(lines, events), about)


def _lines_of(event: e.Event) -> Iterator[_Line]:
    seq, title, is_error = event.seq, title_of(event), has_an_error(event)
    match event:
        case e.BeforeInvocationEvent(messages=[*_, prompt]):
            yield _Line(seq, "Prompt", text_with_attachments(prompt))
        case e.AfterModelCallEvent(error=None, message=reply) if reply is not None:
            if text := text_of(reply):
                yield _Line(seq, title, text)
            yield from (_Line(seq, "Model asked for", call_text(use)) for use in tool_uses(reply))
        case e.AfterModelCallEvent():
            yield _Line(seq, title, str(event.error or ""), is_error)
        case e.AfterToolCallEvent():
            yield _Line(seq, title, f"{call_name(event.tool_use)} → {result_text(event.result)}", is_error)
        case e.WorkflowEndedEvent():
            yield _Line(seq, title, str(event.error or event.text or event.output or ""), is_error)
        case e.MessageReceivedEvent():
            yield _Line(seq, title, text_with_attachments(event.message))
        case _ if isinstance(event, _TOLD_BY_THEIR_SUMMARIES):
            yield _Line(seq, title, summary_of(event), is_error)


def _without_common_settings(lines: list[_Line], others: list[_Line]) -> list[_Line]:
    """A model or a system prompt is worth a line only where the two logs differ in it."""
    common = {line.content for line in others if line.title in (_MODEL, _SYSTEM_PROMPT)}
    return [line for line in lines if line.content not in common]


def _in_the_order_of_their_calls(lines: list[_Line], events: Sequence[e.Event]) -> list[_Line]:
    """Parallel calls end in any order, which is no difference."""
    places = {}
    batch = 0
    for event in events:
        if isinstance(event, e.BeforeToolsEvent):
            batch = event.seq
        call = getattr(event, "call", None)
        places[event.seq] = (event.seq, 0) if call is None else (batch, call)
    return sorted(lines, key=lambda line: places[line.seq])


def _rows_of(left: list[_Line], right: list[_Line]) -> Iterator[dict[str, Any]]:
    """Pair equal lines first, and among the rest those of one kind."""
    contents = [[line.content for line in lines] for lines in (left, right)]
    for our_stretch, their_stretch in _aligned(*contents):
        ours, theirs = left[our_stretch], right[their_stretch]
        titles = [[line.title for line in lines] for lines in (ours, theirs)]
        for our_part, their_part in _aligned(*titles):
            yield from (_row_of(*pair) for pair in zip_longest(ours[our_part], theirs[their_part]))


def _aligned(ours: Sequence[Any], theirs: Sequence[Any]) -> Iterator[tuple[slice, slice]]:
    """Cut two lists into stretches that stand in each other's place."""
    for _, *bounds in SequenceMatcher(None, ours, theirs, autojunk=False).get_opcodes():
        yield slice(*bounds[:2]), slice(*bounds[2:])


def _row_of(left: _Line | None, right: _Line | None) -> dict[str, Any]:
    left_text, right_text = (line.text[:_MAX_CHARS] if line else "" for line in (left, right))
    left_parts, right_parts = _parts_of(left_text, right_text)
    return {
        "source": _cell_of(left, left_parts),
        "fork": _cell_of(right, right_parts),
        "is_same": left is not None and right is not None and left.content == right.content,
    }


def _cell_of(line: _Line | None, parts: list[tuple[str, bool]]) -> dict[str, Any] | None:
    if line is None:
        return None
    is_cut_short = len(line.text) > _MAX_CHARS
    cell = {"seq": line.seq, "title": line.title, "parts": parts}
    return cell | {"is_error": line.is_error, "is_cut_short": is_cut_short}


def _parts_of(left: str, right: str) -> tuple[list[tuple[str, bool]], list[tuple[str, bool]]]:
    """Cut two texts into parts, and say of each whether the other text lacks it."""
    ours, theirs = (re.findall(r"\s*(?:\w+|\S)|\s+", text) for text in (left, right))
    unmarked = [(left, False)], [(right, False)]
    if left == right or max(len(ours), len(theirs)) > _MAX_COMPARED_WORDS:
        return unmarked
    matcher = SequenceMatcher(None, ours, theirs)
    if matcher.ratio() < _LEAST_LIKENESS:
        return unmarked
    opcodes = matcher.get_opcodes()
    return (
        [("".join(ours[start:stop]), tag != "equal") for tag, start, stop, _, _ in opcodes],
        [("".join(theirs[start:stop]), tag != "equal") for tag, _, _, start, stop in opcodes],
    )
