"""What the fold refuses, though the table allows it."""

import attrs
import pytest

from elsai import hooks as h
from elsai.errors import LogFormatError
from elsai.replay import read_log, replay
from elsai.testing import tool_call
from tests.support import ROOT, assistant, scripted, user

GOLDEN = read_log(ROOT / "specs" / "logs" / "v1" / "everything.jsonl")


@pytest.mark.parametrize(
    ("order", "words"),
    [
        ([*range(1, 11), 11, 11], "already has its result"),
        ([*range(1, 12), 13], "still open"),
        ([1, 2, 3, 4, 5, 15], "has no result"),
        ([1, 2, 3, 4, 5, 18], "has no result"),
        ([1, 2, 4], "no model call is open"),
        ([1, 2, 3, 3], "a model call is open"),
        ([1, 2, 2], "no message is due"),
        ([*range(1, 7), 9], "not ready to start"),
    ],
)
def test_an_event_that_breaks_a_rule_is_refused(order, words):
    agent, _ = scripted([tool_call("add", a=1, b=1)] * 2, "Done.")
    agent("Go.")
    log = [attrs.evolve(agent.log[number - 1], seq=seq) for seq, number in enumerate(order, 1)]
    replay(log[:-1])
    with pytest.raises(LogFormatError, match=words):
        replay(log)


def test_a_gap_in_the_numbers_of_events_is_refused():
    agent, _ = scripted("Hi.")
    agent("Go.")
    with pytest.raises(LogFormatError, match="event 2 was expected"):
        replay([agent.log[0], agent.log[2]])


def first(kind, having=lambda event: True):
    return next(event for event in GOLDEN if isinstance(event, kind) and having(event))


SUMMARY = first(h.AfterTrimEvent, lambda event: event.summary)
VERDICT = first(h.VerdictEvent)


@pytest.mark.parametrize(
    ("event", "changes", "words"),
    [
        (first(h.BeforeModelCallEvent), {"settings": None}, "must carry its settings"),
        (first(h.BeforeModelCallEvent, lambda event: event.summary), {"summary": None}, "only summaries"),
        (
            first(h.AfterModelCallEvent),
            {"type": "BeforeTrimEvent", "phase": "Trimming", "reason": "end"},
            "call is open",
        ),
        (
            first(h.BeforeModelCallEvent),
            {"type": "BeforeRetryEvent", "phase": "Retrying", "delay": 0},
            "has failed",
        ),
        (first(h.BeforeModelCallEvent), {"type": "BeforeToolsEvent", "phase": "ExecutingTools"}, "no calls"),
        (first(h.BeforeModelCallEvent), {"phase": "Done"}, "leads to AwaitingModel"),
        (first(h.BeforeModelCallEvent), {"invocation": 2}, "not part of invocation 2"),
        (
            first(h.AfterInvocationEvent),
            {"type": "MessageAddedEvent", "phase": "AwaitingModel", "message": user("a")},
            "is due",
        ),
        (first(h.AfterInvocationEvent), {"output": "{"}, "illegal"),
        (first(h.BeforeInvocationEvent), {"metadata": []}, "expected an object"),
        (first(h.BeforeInvocationEvent), {"limits": {"turns": None}}, "must be a positive integer, not None"),
        (first(h.BeforeToolCallEvent, lambda event: event.call), {"call": 0}, "already checked"),
        (first(h.AnswerEvent), {"id": "other"}, "no open interrupt"),
        (SUMMARY, {"summary": None}, "lacks one"),
        (SUMMARY, {"summary": assistant("a")}, "must be a user message"),
        (VERDICT, {"subject": 1}, "not awaiting a verdict"),
        (VERDICT, {"rulings": [{"hook": "a", "verdict": {"type": "Deny"}}]}, "no verdict on"),
        (
            GOLDEN[100],
            {"rulings": [{"hook": "a", "verdict": {"type": "Replace", "value": 5}}]},
            "list of messages",
        ),
    ],
)
def test_an_edited_event_is_refused(event, changes, words):
    with pytest.raises(LogFormatError, match=words):
        replay([*GOLDEN[: event.seq - 1], h.Event.from_dict(event.to_dict() | changes)])
