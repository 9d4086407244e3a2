"""One call, from prompt to result."""

import asyncio
import contextvars
import copy
import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from elsai import Agent, Phase
from elsai.agent import AgentConfig
from elsai.errors import ConcurrencyError, ConfigError, ModelError
from elsai.hooks import AfterInvocationEvent, HistoryReplacedEvent
from elsai.models import ModelResponse, TextDelta
from elsai.testing import ScriptedModel, tool_call
from elsai.tools.builtin import calculator
from tests.support import assert_is_its_log, assistant, names, of_type, reply, results, scripted, user

ADD = tool_call("add", a=2, b=2)


def test_a_round_trip_leaves_four_messages():
    agent, _ = scripted(tool_call("calculator", expression="2+2"), "2 + 2 = 4.", tools=[calculator])
    result = agent("What is 2+2?")
    use = {"toolUseId": "call_1_0", "name": "calculator", "input": {"expression": "2+2"}}
    answer = {"toolUseId": "call_1_0", "status": "success", "content": [{"text": "4"}]}
    assert agent.messages == [
        user("What is 2+2?"),
        {"role": "assistant", "content": [{"toolUse": use}]},
        {"role": "user", "content": [{"toolResult": answer}]},
        assistant("2 + 2 = 4."),
    ]
    assert (result.stop_reason, str(result), result.message) == ("end_turn", "2 + 2 = 4.", agent.messages[-1])
    assert_is_its_log(agent)


def test_events_come_in_order_with_two_commits_a_turn():
    agent, _ = scripted(ADD, "4")
    agent("Go.")
    assert [names(commit.events) for commit in agent.store.commits()] == [
        ["BeforeInvocation", "MessageAdded", "BeforeModelCall"],
        ["AfterModelCall", "MessageAdded", "BeforeTools", "BeforeToolCall", "ToolStarted"],
        ["AfterToolCall", "AfterTools", "MessageAdded", "BeforeModelCall"],
        ["AfterModelCall", "MessageAdded", "AfterInvocation"],
    ]
    assert [event.seq for event in agent.log] == list(range(1, 16))
    assert agent.phase is Phase.DONE == "Done"


def test_two_thousand_tool_turns_fit_in_one_call():
    agent, model = scripted(*[ADD] * 2000, "Done.")
    assert agent("Go.").metrics.turns == 2001
    assert max(len(request.messages) for request in model.requests) <= 100


def test_max_tokens_keeps_the_text_and_drops_the_calls():
    cut = {
        "role": "assistant",
        "content": [{"text": "Let me"}, {"toolUse": {"name": "add", "input": '{"a": 1'}}],
    }
    agent, _ = scripted(ModelResponse(cut, "max_tokens"))
    assert agent("Go.").stop_reason == "max_tokens"
    assert agent.messages == [user("Go."), assistant("Let me")]


@pytest.mark.parametrize("reason", ["stop_sequence", "content_filtered"])
def test_other_stop_reasons_do_not_raise(reason):
    assert scripted(reply("Text", reason))[0]("Go.").stop_reason == reason


@pytest.mark.parametrize(
    ("limits", "reason", "turns"),
    [
        ({"turns": 2}, "limit_turns", 2),
        ({"total_tokens": 30}, "limit_total_tokens", 2),
        ({"total_tokens": 31}, "limit_total_tokens", 3),
        ({"output_tokens": 5}, "limit_output_tokens", 1),
        ({"output_tokens": 1, "total_tokens": 1, "turns": 1}, "limit_turns", 1),
        ({"output_tokens": 1, "total_tokens": 1}, "limit_total_tokens", 1),
        ({"turns": 5}, "end_turn", 5),
    ],
)
def test_limits_stop_before_a_model_call_and_after_the_tools(limits, reason, turns):
    agent, _ = scripted(*[ADD] * 4, "Done.")
    result = agent("Go.", limits=limits)
    assert (result.stop_reason, result.metrics.turns, len(results(agent))) == (reason, turns, min(turns, 4))


def test_a_call_overrides_the_configs_limits_key_by_key():
    agent, _ = scripted(*[ADD] * 20, config=AgentConfig(limits={"turns": 2, "output_tokens": 20}))
    assert agent("Go.").metrics.turns == 2
    assert agent([], limits={"turns": 3}).metrics.turns == 3
    assert agent([], limits={"turns": None}).stop_reason == "limit_output_tokens"


@pytest.mark.parametrize(
    "limits", [{"turns": 0}, {"turns": True}, {"turns": 1.0}, {"turns": "1"}, {"turn": 1}, 5]
)
def test_a_bad_limit_is_refused_before_anything_is_logged(limits):
    agent, _ = scripted("Hi.")
    with pytest.raises(ConfigError, match="limit"):
        agent("Go.", limits=limits)
    with pytest.raises(ConfigError, match="limit"):
        AgentConfig(limits=limits)
    assert not agent.log


def test_metrics_are_frozen_and_per_invocation():
    agent, _ = scripted([ADD, tool_call("add")], "4", "Again.")
    first, second = agent("Go."), agent("More.")
    assert [r.metrics.accumulated_usage["inputTokens"] for r in (first, second, agent)] == [20, 10, 30]
    assert first.metrics.accumulated_usage["outputTokens"] == 10
    assert first.metrics.accumulated_metrics["latencyMs"] > 0
    assert (first.metrics.tools["add"].calls, first.metrics.tools["add"].errors, second.metrics.tools) == (
        2,
        1,
        {},
    )
    with pytest.raises(TypeError):
        first.metrics.accumulated_usage["inputTokens"] = 0


@pytest.mark.parametrize("turn", [0, 2])
def test_a_failure_is_logged_and_raised_as_itself_on_any_turn(turn):
    error = ValueError("broken")
    agent, _ = scripted(*[ADD] * turn, error, "Fine.")
    with pytest.raises(ValueError, match="broken") as raised:
        agent("Go.")
    assert raised.value is error
    assert (agent.log[-1].stop_reason, agent.log[-1].error.type) == ("error", "ValueError")
    assert agent.resume().stop_reason == "error"
    assert str(agent([])) == "Fine."


@pytest.mark.parametrize(
    "prompt",
    [
        None,
        "",
        " \n",
        [],
        5,
        [{"txt": "a"}],
        [assistant("a")],
        [{"text": 1}],
        [{"role": "system", "content": "a"}],
    ],
)
def test_a_bad_prompt_is_refused(prompt):
    agent, _ = scripted("Hi.")
    with pytest.raises(ConfigError):
        agent(prompt)
    assert not agent.log


def test_a_prompt_may_be_blocks_or_messages():
    agent, _ = scripted("A cat.", "Yes.")
    agent([{"text": "What is it?"}, {"image": {"format": "png", "source": {"bytes": b"\x89PNG"}}}])
    agent([user("One."), assistant("Two."), user("Three?")])
    assert agent.messages[0]["content"][1]["image"]["source"]["bytes"] == "iVBORw=="
    assert agent.messages[2:] == [user("One."), assistant("Two."), user("Three?"), assistant("Yes.")]


def test_the_history_is_read_only_plain_data():
    agent, _ = scripted(ADD, "4")
    agent("Go.")
    messages = agent.messages
    assert json.loads(json.dumps(messages)) == pickle.loads(pickle.dumps(messages)) == messages
    for edit in (messages.pop, messages[0]["content"].clear, lambda: messages[0].update(role="x")):
        with pytest.raises(TypeError, match=r"agent\.messages ="):
            edit()
    edited = copy.deepcopy(messages)
    edited[0]["content"][0]["text"] = "Edited."
    agent.messages = edited
    edited.clear()
    assert agent.messages[0] == user("Edited.")
    assert isinstance(agent.log[-1], HistoryReplacedEvent)
    with pytest.raises(ConfigError, match="no result"):
        agent.messages = messages[:2]


def test_initial_messages_are_logged_once():
    agent, model = scripted("Fine.", messages=[user("Hello."), assistant("Hi.")])
    agent("How are you?")
    assert list(model.requests[0].messages) == [user("Hello."), assistant("Hi."), user("How are you?")]
    assert len(of_type(agent, HistoryReplacedEvent)) == 1


def test_state_is_logged_json():
    agent, _ = scripted()
    agent.state.set("cart", {"items": [1]})
    agent.state.get("cart")["items"].append(2)
    assert agent.state.get() == {"cart": {"items": [1]}}
    with pytest.raises(ConfigError, match="not JSON"):
        agent.state.set("bad", object())
    agent.state.delete("cart")
    assert (agent.state.get("cart", "gone"), names(agent.log)) == ("gone", ["StateChanged"] * 2)


def test_metadata_is_logged_and_invocation_state_is_not():
    agent, _ = scripted("Hi.")
    agent("Go.", metadata={"user": "u1"}, invocation_state={"password": "hunter2"})
    assert agent.log[0].metadata == {"user": "u1"}
    assert "hunter2" not in str(agent.log)


def test_a_sync_call_works_inside_a_running_loop_and_carries_contextvars():
    variable = contextvars.ContextVar("variable")

    def peek() -> str:
        return variable.get() + str(scripted("inner")[0]("Go."))

    async def main():
        variable.set("outer ")
        agent, _ = scripted(tool_call("peek"), "Done.", tools=[peek])
        agent("Go.")
        return results(agent)

    assert asyncio.run(main()) == [("success", "outer inner")]


def test_sessions_run_from_many_threads():
    agent = Agent(ScriptedModel([lambda request: request.messages[0]["content"][0]["text"]] * 40))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: str(agent.session()(f"n{n}")), range(40))) == [
            f"n{n}" for n in range(40)
        ]
    assert not agent.log


def test_a_busy_agent_refuses_a_second_call_and_outside_writes():
    entered, release = threading.Event(), threading.Event()

    def wait() -> bool:
        entered.set()
        return release.wait(30)

    agent, _ = scripted(tool_call("wait"), "Done.", tools=[wait])
    with ThreadPoolExecutor() as pool:
        first = pool.submit(agent, "Go.")
        entered.wait(30)
        for intrude in (lambda: agent("Me too."), lambda: agent.state.set("a", 1), agent.resume):
            with pytest.raises(ConcurrencyError):
                intrude()
        release.set()
        assert str(first.result()) == "Done."
    assert len(of_type(agent, AfterInvocationEvent)) == 1


def test_a_model_needs_only_a_stream_method():
    class Echo:
        async def stream(self, request):
            yield TextDelta("hi")
            yield reply("hi", usage={"inputTokens": 3, "outputTokens": 1})

    assert Agent(Echo())("Go.").metrics.accumulated_usage["totalTokens"] == 4


@pytest.mark.parametrize("item", ["text", ModelResponse(user("a")), reply("a", usage={"inputTokens": "3"})])
def test_a_malformed_reply_names_the_model(item):
    class Sloppy:
        async def stream(self, request):
            yield item

    with pytest.raises(ModelError, match="Sloppy"):
        Agent(Sloppy())("Go.")


def test_a_stateful_model_gets_its_cursor_until_the_history_is_edited():
    model = ScriptedModel([reply("1", cursor="one"), reply("2", cursor="two"), "3"])
    model.stateful = True
    agent = Agent(model)
    agent("A.")
    agent("B.")
    agent.messages = [user("Edited."), *agent.messages[1:]]
    agent("C.")
    assert [(r.cursor, r.cursor_covers) for r in model.requests] == [(None, 0), ("one", 2), (None, 0)]


def test_the_default_model_is_resolved_at_the_first_call(monkeypatch):
    agent = Agent()
    monkeypatch.setenv("ELSAI_MODEL", "nonesuch:x")
    with pytest.raises(ConfigError, match="nonesuch"):
        agent("Go.")
    assert not agent.log
