"""The finer points of summaries, retries and forks."""

import pytest

from elsai import Agent, tool
from elsai import hooks as h
from elsai.agent import ModelRetryStrategy
from elsai.agent.conversation_manager import SummarizingConversationManager, TrimPlan
from elsai.errors import ContextOverflowError, ModelThrottledError
from elsai.testing import ScriptedModel, tool_call
from tests.support import Stalls, assistant, of_type, results, scripted, user

ADD = tool_call("add", a=1, b=2)
CHAT = [message for n in range(20) for message in (user(f"Question {n}"), assistant(f"Answer {n}"))]


class Watched:
    """A manager that keeps what it is asked, and cuts once the history has a tool round."""

    def __init__(self, plan):
        self.asked, self._plan = [], plan

    def plan(self, request):
        self.asked.append(request)
        return self._plan if request.messages[0] == CHAT[0] and len(request.messages) > 41 else None


def summarising(*replies, **options):
    manager = SummarizingConversationManager(summary_ratio=0.5)
    return scripted(ContextOverflowError, *replies, messages=CHAT, conversation_manager=manager, **options)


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
    assert agent.messages[1:] == [*CHAT[10:], user("Go."), assistant("Done.")]


def test_the_next_summary_starts_afresh():
    script = [ContextOverflowError, ModelThrottledError, "One.", ContextOverflowError, "Two.", "Done."]
    agent, _ = summarising(*script)
    agent("Go.")
    last = summary_calls(agent)[-1]
    assert (last.summary.drop, last.attempt) == (((0, 16),), 1)


def test_a_summary_that_would_only_overflow_again_is_not_repeated():
    class Stubborn:
        def plan(self, request):
            return TrimPlan(drop=[(0, 4)], summary_prompt="Sum up.") if request.reason == "overflow" else None

    agent, model = scripted(*[ContextOverflowError] * 5, messages=CHAT, conversation_manager=Stubborn())
    with pytest.raises(ContextOverflowError):
        agent("Go.")
    assert (len(model.requests), len(agent.messages)) == (2, 41)


def test_a_cancel_during_a_summary_leaves_the_history_alone():
    writer = Stalls("Half a summ", on_stall=lambda: agent.cancel())
    agent, _ = scripted(
        ContextOverflowError, messages=CHAT, conversation_manager=SummarizingConversationManager(model=writer)
    )
    assert agent("Go.").stop_reason == "cancelled"
    assert (agent.messages, len(summary_calls(agent))) == ([*CHAT, user("Go.")], 1)


@pytest.mark.parametrize(
    ("plan", "prompt"),
    [
        (TrimPlan(drop=[(0, 4)]), 36),
        (TrimPlan(drop=[(0, 2), (6, 40)]), 4),
        (TrimPlan(drop=[(0, 40)], summary_prompt="Sum up."), 1),
        (TrimPlan(drop=[(0, 2), (41, 43)], summary_prompt="Sum up."), 38),
    ],
)
def test_after_a_trim_the_manager_is_told_where_the_prompt_is_and_not_the_old_size(plan, prompt):
    script = [ADD, *["The gist."] * bool(plan.summary_prompt), ContextOverflowError]
    agent, _ = scripted(*script, messages=CHAT, conversation_manager=(manager := Watched(plan)))
    with pytest.raises(ContextOverflowError):
        agent("Go.")
    before, after = manager.asked[1], manager.asked[-1]
    assert (before.prompt, before.input_tokens, after.prompt, after.input_tokens) == (40, 10, prompt, 0)
    assert after.messages[prompt] == user("Go.")


def test_a_hint_of_exactly_max_delay_is_waited_for():
    agent, _ = scripted(
        ModelThrottledError("Wait.", retry_after=0.01), "Done.", retry=ModelRetryStrategy(2, 0, 0.01)
    )
    assert str(agent("Go.")) == "Done."
    assert [event.delay for event in of_type(agent, h.BeforeRetryEvent)] == [0.01]


def test_a_script_made_from_a_log_keeps_the_servers_hint():
    agent, _ = scripted(ModelThrottledError("Wait.", retry_after=999))
    with pytest.raises(ModelThrottledError):
        agent("Go.")
    with pytest.raises(ModelThrottledError) as again:
        Agent(ScriptedModel.from_log(agent.log))("Go.")
    assert again.value.retry_after == 999


@pytest.mark.parametrize("at", [h.BeforeRetryEvent, h.CancelRequestedEvent])
def test_a_fork_voids_a_backoff_and_a_pending_cancel(at):
    agent, _ = scripted(ModelThrottledError, retry=ModelRetryStrategy(2, 3600, 3600))
    agent.subscribe(lambda event: agent.cancel(), h.BeforeRetryEvent)
    assert agent("Go.").stop_reason == "cancelled"
    fork = agent.fork(at=of_type(agent, at)[0].seq, model=ScriptedModel(["Done."]))
    assert str(fork.resume()) == "Done."


def test_a_hook_that_fails_before_a_model_call_closes_it_unmade():
    def broken(event: h.BeforeModelCallEvent):
        raise RuntimeError("Broken.")

    agent, model = scripted("Unused.", hooks=[broken])
    with pytest.raises(RuntimeError, match="Broken"):
        agent("Go.")
    assert (model.requests, agent.phase, of_type(agent, h.AfterModelCallEvent)) == ([], "Done", [])


def test_after_a_fork_hooks_are_not_told_of_a_start_that_is_lost():
    agent, _ = scripted(ADD, "Done.")
    agent("Go.")
    seen = []
    fork = agent.fork(at=of_type(agent, h.ToolStartedEvent)[0].seq, model=ScriptedModel(["Done."]))
    fork.add_hook(seen.append, h.ToolStartedEvent)
    fork.resume()
    assert (seen, "outcome is unknown" in results(fork)[0][1]) == ([], True)


def test_after_a_fork_guards_are_not_shown_the_input_of_a_voided_answer():
    def pay(amount: int):
        return amount

    agent, _ = scripted(tool_call("pay", amount=1), "Done.", tools=[tool(pay, approval=True)])
    [asked] = agent("Go.").interrupts
    agent.resume({asked.id: h.Replace({"amount": 2})})
    seen = []
    fork = agent.fork(at=of_type(agent, h.BeforeToolCallEvent)[-1].seq)
    fork.add_hook(seen.append, h.BeforeToolCallEvent)
    assert [interrupt.tool_use["input"] for interrupt in fork.resume().interrupts] == [{"amount": 1}]
    assert seen == []
