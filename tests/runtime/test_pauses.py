"""Questions for a person, and their answers."""

import pytest

from elsai import Phase, tool
from elsai import hooks as h
from elsai.agent import AgentConfig
from elsai.errors import ConfigError, UnfinishedError
from elsai.testing import tool_call
from elsai.tools.executors import SequentialToolExecutor
from tests.support import ADD, add, of_type, results, scripted

PAY_1 = tool_call("pay", amount=1)
PAY_2 = tool_call("pay", amount=2)


@pytest.fixture
def open_agent(tmp_path):
    """Each agent is new, as if in another process."""
    paid = []

    @tool(approval=True)
    def pay(amount: int) -> str:
        paid.append(amount)
        return f"paid {amount}"

    def build(*script, **options):
        return scripted(*script, tools=[add, pay], store=tmp_path / "log.db", session_id="s", **options)[0]

    build.paid = paid
    return build


def test_calls_beside_a_question_finish_and_each_answer_reaches_its_own_call(open_agent):
    result = open_agent([PAY_1, ADD, PAY_2])("Go.")
    first, second = result.interrupts
    assert result.stop_reason == "interrupt"
    assert first.kind == "approval"
    assert second.tool_use["input"] == {"amount": 2}
    assert open_agent().phase == Phase.EXECUTING_TOOLS
    assert open_agent().store.logs()[0].status == "paused"
    assert open_agent().resume({second.id: True}).interrupts == (first,)
    assert str((agent := open_agent("Done.")).resume({first.id: False})) == "Done."
    assert open_agent.paid == [2]
    assert [text for _, text in results(agent)][1:] == ["3", "paid 2"]
    assert len(of_type(agent, h.AfterInvocationEvent)) == 1


def test_a_sequential_batch_stops_at_the_question(open_agent):
    agent = open_agent([ADD, PAY_1, ADD], config=AgentConfig(tool_executor=SequentialToolExecutor()))
    agent("Go.")
    assert len(of_type(agent, h.AfterToolCallEvent)) == 1


@pytest.mark.parametrize(
    ("answer", "text", "paid"),
    [
        (True, "paid 1", [1]),
        (h.Deny("Too much."), "Too much.", []),
        (h.Replace({"amount": "7"}), "paid 7", [7]),
        (h.Respond("in cash"), "in cash", []),
    ],
)
def test_an_answer_approves_denies_edits_or_stands_in_for_the_call_and_counts_once(
    open_agent, answer, text, paid
):
    [asked] = open_agent(PAY_1)("Go.").interrupts
    agent = open_agent("Done.")
    agent.resume({asked.id: answer}, metadata={"by": "support"})
    assert text in results(agent)[0][1]
    assert open_agent.paid == paid
    assert of_type(agent, h.AnswerEvent)[0].metadata == {"by": "support"}
    with pytest.raises(ConfigError, match="counts once"):
        agent.resume({asked.id: True})


@pytest.mark.parametrize(
    "answers", [{"nonesuch": True}, "yes", 1, None, h.Stop("x"), h.Replace({"amount": "lots"})]
)
def test_a_bad_answer_changes_nothing(open_agent, answers):
    agent = open_agent(PAY_1)
    [asked] = agent("Go.").interrupts
    before = agent.log
    with pytest.raises(ConfigError):
        agent.resume(answers if isinstance(answers, dict) else {asked.id: answers})
    assert (agent.resume().interrupts, agent.log) == ((asked,), before)


def test_a_persons_replacement_goes_before_the_guards_and_a_pause_repeats_no_hook(open_agent):
    seen = []

    def guard(event: h.BeforeToolCallEvent):
        seen.append(event.tool_use["input"]["amount"])
        return h.Deny("Never.") if seen[-1] > 100 else h.Ask("Sure?")

    first, second = open_agent([PAY_1, PAY_2], hooks=[guard])("Go.").interrupts
    open_agent("Done.", hooks=[guard]).resume({first.id: True, second.id: h.Replace({"amount": 500})})
    assert (first.reason, seen, open_agent.paid) == ("Sure?", [1, 2, 500], [1])


def test_an_agent_that_lacks_the_tool_cannot_spend_the_approval(open_agent):
    [asked] = (right := open_agent(PAY_1))("Go.").interrupts
    with pytest.raises(ConfigError, match="lacks"):
        scripted(store=right.store, session_id="s")[0].resume({asked.id: True})
    assert open_agent().interrupts == (asked,)


def test_a_paused_log_takes_no_prompt_until_it_is_cancelled(open_agent):
    open_agent(PAY_1)("Go.")
    agent = open_agent("Hi.")
    with pytest.raises(UnfinishedError, match="waiting for an answer"):
        agent("Other.")
    agent.cancel()
    assert agent.resume().stop_reason == "cancelled"
    assert agent.interrupts == ()
    assert open_agent.paid == []
    assert str(agent("Other.")) == "Hi."
