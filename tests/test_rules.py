"""The core's smaller rules, one by one."""

import enum
import json

import pytest

from elsai import Agent, tool
from elsai import hooks as h
from elsai.agent import ModelRetryStrategy
from elsai.agent.conversation_manager import (
    Shorten,
    SlidingWindowConversationManager,
    SummarizingConversationManager,
    TrimPlan,
)
from elsai.errors import ConfigError, ContextOverflowError, LogFormatError, ModelError, ModelThrottledError
from elsai.models import ModelResponse
from elsai.replay import read_log, replay
from elsai.testing import ScriptedModel, tool_call
from tests.support import ROOT, assistant, of_type, reply, results, scripted, user

ADD = tool_call("add", a=1, b=2)
GOLDEN = read_log(ROOT / "specs" / "logs" / "v1" / "everything.jsonl")
CHAT = [user("Question"), assistant("Answer")] * 15


def calls(*ids):
    return {
        "role": "assistant",
        "content": [{"toolUse": {"toolUseId": i, "name": "f", "input": {}}} for i in ids],
    }


def answers(*ids, **more):
    return {"role": "user", "content": [{"toolResult": {"toolUseId": i, "content": [], **more}} for i in ids]}


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        ("Hello.", "must be a list"),
        (5, "must be a list"),
        ([assistant("a")], "open with a user"),
        ([answers("a")], "open with a user"),
        ([user("a"), {"role": "tool", "content": "a"}], "role must be"),
        ([user("a") | {"name": "x"}], "exactly 'role' and 'content'"),
        ([{"role": "user", "content": []}], "no content"),
        ([{"role": "user", "content": ["a"]}], "is a dict"),
        ([{"role": "user", "content": [{"text": "a", "provider": "x"}]}], "'provider' must"),
        ([{"role": "user", "content": [{"image": "x.png"}]}], "'image' must"),
        ([calls("a") | {"role": "user"}], "belongs in"),
        ([user("a"), calls(5)], "a toolUse needs"),
        ([user("a"), calls("a"), answers("a", status="fine")], "a toolResult needs"),
        ([user("a"), calls("a"), user("b")], r"results for \[\]"),
        ([user("a"), assistant("b"), answers("a")], r"calls \[\]"),
        ([user("a"), calls("a", "b"), answers("b", "a")], "results for"),
        ([user("a"), calls("a", "a"), answers("a", "a")], "share a toolUseId"),
    ],
)
def test_an_invalid_history_is_refused(messages, words):
    with pytest.raises(ConfigError, match=words):
        Agent(messages=messages)


def test_what_is_logged_is_plain_json_within_the_limits():
    agent, size = Agent(), enum.IntEnum("Size", "SMALL")
    agent.state.set("a", {"\ud800": (size.SMALL, 1.5), "deep": json.loads("[" * 98 + "]" * 98)})
    assert repr(agent.state.get("a")["\\ud800"]) == "[1, 1.5]"
    for bad in ({1: 2}, float("nan"), json.loads('{"a":' * 100 + "1" + "}" * 100), "x" * 2**26):
        with pytest.raises(ConfigError, match="The state value for 'a'"):
            agent.state.set("a", bad)


def first(kind, having=lambda event: True):
    return next(event for event in GOLDEN if isinstance(event, kind) and having(event))


SUMMARY, VERDICT = first(h.AfterTrimEvent, lambda event: event.summary), first(h.VerdictEvent)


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


class Fixed:
    """A manager with one answer, once the history has a tool round."""

    def __init__(self, plan, reason="before_call"):
        self.plan = lambda request: plan if len(request.messages) > 2 and request.reason == reason else None


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        ([(0, 1)], "not a TrimPlan"),
        (TrimPlan(drop=[(0, 1)]), "would not open"),
        (TrimPlan(drop=[(0, 3)]), "would not open"),
        (TrimPlan(drop=[(1, 4)]), "outside the history"),
        (TrimPlan(summary_prompt="Sum up."), "nothing to summarise"),
        (TrimPlan(shorten=[Shorten(0, 0, 1, 1, "")]), "not a tool result"),
        (TrimPlan(shorten=[Shorten(2, 1, 1, 1, "")]), "not a tool result"),
    ],
)
def test_an_invalid_plan_is_refused(plan, words):
    with pytest.raises(ConfigError, match=words):
        scripted(ADD, conversation_manager=Fixed(plan))[0]("Go.")


@pytest.mark.parametrize(
    "manager", [Fixed(TrimPlan()), Fixed(TrimPlan(drop=[(1, 3)], summary_prompt="Sum up."), "end")]
)
def test_an_empty_plan_or_a_summary_at_the_end_is_not_acted_on(manager):
    agent, _ = scripted(ADD, "Done.", conversation_manager=manager)
    agent("Go.")
    assert not of_type(agent, h.BeforeTrimEvent)


def test_a_manager_that_makes_no_progress_is_given_up_on():
    futile = Fixed(TrimPlan(shorten=[Shorten(2, 0, 9, 0, "")]), "overflow")
    agent, model = scripted(ADD, *[ContextOverflowError] * 40, conversation_manager=futile)
    with pytest.raises(ContextOverflowError):
        agent("Go.")
    assert len(model.requests) == 34


def test_a_summary_has_the_same_number_of_attempts_and_is_shown_the_calls():
    history = [user("a"), calls("a"), answers("a"), *CHAT]
    options = {
        "messages": history,
        "conversation_manager": SummarizingConversationManager(),
        "retry": ModelRetryStrategy(2, 0),
    }
    agent, model = scripted(ContextOverflowError, *[ModelThrottledError] * 5, **options)
    with pytest.raises(ModelThrottledError):
        agent("Go.")
    assert len(model.requests) == 3
    assert "[calls f with {}]" in str(model.requests[1].messages)


def test_a_trim_at_the_end_does_not_hide_a_failure():
    agent, model = scripted(
        ADD, ADD, ModelError("Fatal."), "Unused.", conversation_manager=Fixed(TrimPlan(drop=[(1, 3)]), "end")
    )
    with pytest.raises(ModelError, match="Fatal"):
        agent("Go.")
    assert (len(agent.messages), model.remaining) == (3, 1)


def test_a_hooks_feedback_does_not_take_the_prompts_place_in_the_window():
    agent, model = scripted(
        "Bad.", ADD, ADD, "Done.", conversation_manager=SlidingWindowConversationManager(3)
    )
    agent.add_hook(
        lambda event: h.Retry("Again.") if "Bad" in str(event.message) else None, h.AfterModelCallEvent
    )
    agent("The task.")
    assert model.requests[-1].messages[0] == user("The task.")


def test_stop_outranks_retry_and_an_input_is_never_the_result():
    agent, _ = scripted("Text.", ModelError)
    agent.add_hook(lambda event: h.Retry("Again."), h.AfterModelCallEvent)
    agent.add_hook(lambda event: h.Stop("Stopped."), h.AfterModelCallEvent)
    agent("Go.")
    assert agent.messages == [user("Go."), assistant("Stopped.")]
    agent.add_hook(lambda event: h.Stop(), h.BeforeInvocationEvent)
    assert str(agent([user("a"), assistant("Given."), user("b")])) == ""


def test_settings_are_logged_when_they_change_and_another_model_loses_the_cursor():
    def stateful(name):
        model = ScriptedModel([reply("a", cursor=name)] * 2)
        model.stateful, model.model_id = True, name
        return model

    (agent := Agent(stateful("one")))("A.")
    agent("B.")
    assert [event.settings is None for event in of_type(agent, h.BeforeModelCallEvent)] == [False, True]
    assert agent.fork(system_prompt="New.", model=(same := stateful("one")))("C.")
    assert agent.fork(model=(other := stateful("two")))("C.")
    assert (same.requests[0].cursor, other.requests[0].cursor) == ("one", None)
    assert same.requests[0].messages == [*agent.messages, user("C.")]


class Crash(BaseException):
    pass


def crashing(on_crash):
    def fall():
        raise Crash

    agent, _ = scripted(tool_call("fall"), "Done.", tools=[tool(fall, on_crash=on_crash)])
    with pytest.raises(Crash):
        agent("Go.")
    return agent


def test_a_call_is_run_again_three_times_at_most():
    agent = crashing("rerun")
    for _ in range(3):
        with pytest.raises(Crash):
            agent.resume()
    assert str(agent.resume()) == "Done."
    assert "outcome is unknown" in results(agent)[0][1]


def test_refusing_to_run_a_lost_call_again_does_not_claim_that_it_never_ran():
    agent = crashing("ask")
    [asked] = agent.resume().interrupts
    agent.resume({asked.id: False})
    assert (asked.kind, of_type(agent, h.AfterToolCallEvent)[0].outcome) == ("crash", "unknown")
    assert "did not run" not in results(agent)[0][1]


def test_a_reply_without_a_list_of_blocks_is_malformed():
    class Bare:
        async def stream(self, request):
            yield ModelResponse({"role": "assistant", "content": None})

    with pytest.raises(ModelError, match="list of blocks"):
        Agent(Bare())("Go.")


def test_a_callable_object_with_postponed_annotations_is_a_tool():
    class Doubler:
        def __call__(self, n: "Shorten"):
            return n.head * 2

    assert "Shorten" in str(tool(Doubler()).spec.input_schema)
