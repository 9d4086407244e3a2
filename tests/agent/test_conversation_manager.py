"""The built-in conversation managers: the window, the summariser and the null one."""

import json

import pytest

from elsai import Agent
from elsai import hooks as h
from elsai.agent.conversation_manager import (
    NullConversationManager,
    SlidingWindowConversationManager,
    SummarizingConversationManager,
)
from elsai.errors import (
    ConfigError,
    ContextOverflowError,
)
from elsai.hooks import AfterModelCallEvent, AfterTrimEvent
from elsai.testing import ScriptedModel, tool_call
from tests.support import (
    ADD,
    assert_valid_request,
    assistant,
    chat,
    of_type,
    results,
    scripted,
    user,
)

CHAT = chat(15)
MANAGERS = [SlidingWindowConversationManager(), SummarizingConversationManager()]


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


def fits(size):
    def model(request):
        assert_valid_request(request.messages)
        return ContextOverflowError("too long") if len(json.dumps(list(request.messages))) > size else "Fits."

    return model


@pytest.mark.parametrize("manager", MANAGERS)
def test_overflow_shortens_a_huge_result_before_dropping_anything(manager):
    def read(size: int) -> str:
        return "start " + "x" * size + " end"

    script = [tool_call("read", size=10), tool_call("read", size=1_000_000), *[fits(5000)] * 8]
    agent, _ = scripted(*script, tools=[read], conversation_manager=manager, retry=None)
    result = agent("Go.", limits={"turns": 3})
    (_, small), (_, huge) = results(agent)
    assert result.stop_reason == "end_turn"
    assert result.metrics.retries == 0
    assert len(agent.messages) == 6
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


def test_a_summarizer_may_have_its_own_model_prompt_and_threshold():
    writer = ScriptedModel(["The gist."])
    manager = SummarizingConversationManager(model=writer, prompt="Be brief.", max_input_tokens=10)
    agent, _ = scripted(ADD, "Done.", messages=CHAT, conversation_manager=manager)
    agent("Go.")
    assert [request.system_prompt for request in writer.requests] == ["Be brief."]
    assert not any(event.error for event in of_type(agent, AfterModelCallEvent))


def test_a_hooks_feedback_does_not_take_the_prompts_place_in_the_window():
    agent, model = scripted(
        "Bad.", ADD, ADD, "Done.", conversation_manager=SlidingWindowConversationManager(3)
    )
    agent.add_hook(
        lambda event: h.Retry("Again.") if "Bad" in str(event.message) else None, h.AfterModelCallEvent
    )
    agent("The task.")
    assert model.requests[-1].messages[0] == user("The task.")


def test_one_oversized_prompt_does_not_block_a_summarised_conversation():
    def model(request):
        return ContextOverflowError if len(str(request.messages)) > 5000 else "Fine."

    agent, _ = scripted(*[model] * 40, conversation_manager=SummarizingConversationManager())
    agent("Hello.")
    with pytest.raises(ContextOverflowError):
        agent("x" * 10_000)
    agent("Again.")
    assert agent.messages == [user("Hello."), assistant("Fine."), user("Again."), assistant("Fine.")]
