import json

import pytest

from elsai import Agent
from elsai.agent.conversation_manager import (
    NullConversationManager,
    SlidingWindowConversationManager,
    SummarizingConversationManager,
    TrimPlan,
)
from elsai.errors import ConfigError, ContextOverflowError, ModelError, ModelThrottledError
from elsai.hooks import AfterModelCallEvent, AfterTrimEvent, BeforeModelCallEvent, BeforeTrimEvent
from elsai.replay import replay
from elsai.testing import ScriptedModel, tool_call
from tests.support import assert_valid_request, assistant, of_type, reply, results, scripted, streamed, user

ADD = tool_call("add", a=1, b=1)
CHAT = [message for n in range(15) for message in (user(f"Question {n}"), assistant(f"Answer {n}"))]
MANAGERS = [SlidingWindowConversationManager(), SummarizingConversationManager()]


def fits(size):
    def model(request):
        assert_valid_request(request.messages)
        return ContextOverflowError("too long") if len(json.dumps(list(request.messages))) > size else "Fits."

    return model


def test_the_window_holds_before_each_call_and_at_the_end():
    agent, model = scripted(
        "Last.", messages=CHAT, conversation_manager=SlidingWindowConversationManager(window_size=20)
    )
    agent("Go.")
    assert list(model.requests[0].messages) == [*CHAT[-18:], user("Go.")]
    assert agent.messages == [*CHAT[-18:], user("Go."), assistant("Last.")]


@pytest.mark.parametrize("window", range(1, 9))
def test_a_small_window_keeps_the_task_and_whole_pairs(window):
    agent, model = scripted(
        *[[ADD, ADD]] * 8, "Done.", conversation_manager=SlidingWindowConversationManager(window)
    )
    agent("The task.")
    for number, request in enumerate(model.requests):
        assert_valid_request(request.messages)
        assert request.messages[0] == user("The task.")
        assert len(request.messages) <= max(window, 3)
        assert not number or f"call_{number}_1" in str(request.messages[-1])
    assert len(agent.messages) <= max(window, 2)


def test_the_default_window_cuts_deep_and_seldom():
    agent, model = scripted(*[ADD] * 100, "Done.")
    agent("Go.")
    assert max(len(request.messages) for request in model.requests) == 99
    assert len(of_type(agent, AfterTrimEvent)) == 3


def test_the_null_manager_never_trims_and_raises_an_overflow():
    agent, _ = scripted(*[ADD] * 60, ContextOverflowError, conversation_manager=NullConversationManager())
    with pytest.raises(ContextOverflowError):
        agent("Go.")
    assert len(agent.messages) == 121


@pytest.mark.parametrize("manager", [*MANAGERS, NullConversationManager()])
def test_a_stateful_model_takes_no_manager(manager):
    model = ScriptedModel([])
    model.stateful = True
    with pytest.raises(ConfigError, match="stateful"):
        Agent(model, conversation_manager=manager)


@pytest.mark.parametrize("manager", MANAGERS)
def test_overflow_shortens_a_huge_result_before_dropping_anything(manager):
    def read(size: int) -> str:
        return "start " + "x" * size + " end"

    script = [tool_call("read", size=10), tool_call("read", size=1_000_000), *[fits(5000)] * 8]
    agent, _ = scripted(*script, tools=[read], conversation_manager=manager, retry=None)
    result = agent("Go.", limits={"turns": 3})
    (_, small), (_, huge) = results(agent)
    assert (result.stop_reason, result.metrics.retries, len(agent.messages)) == ("end_turn", 0, 6)
    assert small == "start xxxxxxxxxx end"
    assert huge.startswith("start ") and huge.endswith(" end") and "shortened" in huge


@pytest.mark.parametrize("manager", MANAGERS)
def test_overflow_gets_smaller_every_round_and_then_raises(manager):
    sizes = []

    def model(request):
        if request.system_prompt:
            return "Short."
        sizes.append(len(str(request.messages)))
        return ContextOverflowError("too long")

    agent, _ = scripted(*[model] * 40, messages=CHAT, conversation_manager=manager)
    with pytest.raises(ContextOverflowError):
        agent("Go.")
    assert 1 < len(sizes) < 12
    assert sizes == sorted(set(sizes), reverse=True)
    assert agent.messages[-1] == user("Go.")


def test_a_summary_replaces_old_messages_without_streaming_or_verdicts():
    seen = []
    script = [ContextOverflowError, ModelThrottledError("slow down"), "The gist.", "Answer."]
    agent, model = scripted(*script, messages=CHAT, conversation_manager=SummarizingConversationManager())
    agent.add_hook(
        lambda event: seen.append(event.seq) or (event.summary and "not a verdict"), BeforeModelCallEvent
    )
    items = streamed(agent, "Go.")
    assert [item["data"] for item in items if "data" in item] == ["Answer."]
    assert "Question 0" in str(model.requests[2].messages)
    assert "The gist." in agent.messages[0]["content"][0]["text"]
    assert agent.messages[1:] == [*CHAT[9:], user("Go."), assistant("Answer.")]
    assert len(of_type(agent, BeforeTrimEvent)) == 2
    assert items[-1]["result"].metrics.accumulated_usage["inputTokens"] == 20
    assert replay(agent.log).messages == agent.messages


@pytest.mark.parametrize("summary", [ModelError("no"), " ", reply("The first half", "max_tokens")])
def test_a_failed_summary_leaves_the_history_alone(summary):
    agent, _ = scripted(
        ContextOverflowError, summary, messages=CHAT, conversation_manager=SummarizingConversationManager()
    )
    with pytest.raises(ModelError):
        agent("Go.")
    assert agent.messages == [*CHAT, user("Go.")]


def test_a_summarizer_may_have_its_own_model_prompt_and_threshold():
    writer = ScriptedModel(["The gist."])
    manager = SummarizingConversationManager(model=writer, prompt="Be brief.", max_input_tokens=10)
    agent, _ = scripted(ADD, "Done.", messages=CHAT, conversation_manager=manager)
    agent("Go.")
    assert [request.system_prompt for request in writer.requests] == ["Be brief."]
    assert not any(event.error for event in of_type(agent, AfterModelCallEvent))


def test_a_plan_that_breaks_the_history_is_refused():
    class Careless:
        def plan(self, request):
            return TrimPlan(drop=[(1, 2)]) if len(request.messages) > 2 else None

    agent, _ = scripted(ADD, "Done.", conversation_manager=Careless())
    with pytest.raises(ConfigError, match=r"Careless.*parts a tool call"):
        agent("Go.")
    assert len(agent.messages) == 3
