"""The model call that writes a summary, and each way in which it can fail."""

import pytest

from elsai import hooks as h
from elsai.agent import ModelRetryStrategy
from elsai.agent.conversation_manager import SummarizingConversationManager, TrimPlan
from elsai.errors import ContextOverflowError, ModelError, ModelThrottledError
from elsai.replay import replay
from tests.support import assistant, chat, of_type, reply, scripted, streamed, user

CHAT = chat(15)
LONG_CHAT = chat(20)


def test_a_summary_replaces_old_messages_without_streaming_or_verdicts():
    seen = []
    script = [ContextOverflowError, ModelThrottledError("slow down"), "The gist.", "Answer."]
    agent, model = scripted(*script, messages=CHAT, conversation_manager=SummarizingConversationManager())
    agent.add_hook(
        lambda event: seen.append(event.seq) or (event.summary and "not a verdict"), h.BeforeModelCallEvent
    )
    items = streamed(agent, "Go.")
    assert [item["data"] for item in items if "data" in item] == ["Answer."]
    assert "Question 0" in str(model.requests[2].messages)
    assert "The gist." in agent.messages[0]["content"][0]["text"]
    assert agent.messages[1:] == [*CHAT[9:], user("Go."), assistant("Answer.")]
    assert len(of_type(agent, h.BeforeTrimEvent)) == 2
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


def test_a_summary_has_as_many_attempts_as_a_reply_and_is_shown_the_calls():
    call = {"role": "assistant", "content": [{"toolUse": {"toolUseId": "a", "name": "f", "input": {}}}]}
    result = {"role": "user", "content": [{"toolResult": {"toolUseId": "a", "content": []}}]}
    history = [user("a"), call, result, *CHAT]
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


def summarising(*replies, **options):
    manager = SummarizingConversationManager(summary_ratio=0.5)
    return scripted(
        ContextOverflowError, *replies, messages=LONG_CHAT, conversation_manager=manager, **options
    )


def summary_calls(agent):
    return [event for event in of_type(agent, h.BeforeModelCallEvent) if event.summary]


def test_a_summary_that_overflows_is_tried_on_half_as_much_and_uses_no_attempt():
    agent, _ = summarising(ContextOverflowError, ModelThrottledError, "The gist.", "Done.")
    assert str(agent("Go.")) == "Done."
    assert [(call.summary.drop, call.attempt) for call in summary_calls(agent)] == [
        (((0, 20),), 1),
        (((0, 10),), 1),
        (((0, 10),), 2),
    ]
    assert agent.messages[1:] == [*LONG_CHAT[10:], user("Go."), assistant("Done.")]


def test_a_second_summary_starts_with_its_full_size_and_attempts():
    script = [ContextOverflowError, ModelThrottledError, "One.", ContextOverflowError, "Two.", "Done."]
    agent, _ = summarising(*script)
    agent("Go.")
    last = summary_calls(agent)[-1]
    assert (last.summary.drop, last.attempt) == (((0, 16),), 1)


def test_a_summary_that_would_only_overflow_again_is_not_repeated():
    class Stubborn:
        def plan(self, request):
            return TrimPlan(drop=[(0, 4)], summary_prompt="Sum up.") if request.reason == "overflow" else None

    agent, model = scripted(*[ContextOverflowError] * 5, messages=LONG_CHAT, conversation_manager=Stubborn())
    with pytest.raises(ContextOverflowError):
        agent("Go.")
    assert (len(model.requests), len(agent.messages)) == (2, 41)
