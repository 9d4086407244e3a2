"""Rewinds: what goes back, and that nothing in the world happens twice."""

import asyncio
import threading

import pytest

from elsai import Agent
from elsai.errors import ConfigError
from elsai.hooks import AfterToolCallEvent, BeforeToolCallEvent, Replace, RewoundEvent
from elsai.testing import tool_call
from tests.conversations.support import Till, refund, regenerate, texts
from tests.support import of_type, results, scripted
from tests.waiting.support import assert_sound, work


def test_the_history_and_the_state_go_back_and_numbers_are_not_used_again(any_store):
    agent, _ = scripted("A", "B", "C", "D", store=any_store)
    agent("one")
    agent.state.set("kept", 1)
    earlier = agent.messages
    second = agent("two")
    agent.state.set("dropped", 2)
    agent("three")
    agent.rewind(before=second.invocation)
    reopened = agent.session(agent.session_id)
    assert (reopened.messages, reopened.state.get()) == (earlier, {"kept": 1})
    assert (agent.resume().stop_reason, str(agent.resume(retry=True))) == ("rewound", "")
    assert agent("four").invocation == 4
    assert (texts(agent), agent.metrics.turns) == (["one", "A", "four", "D"], 4)
    assert_sound(agent)


def test_by_default_the_last_prompt_goes_with_its_retries():
    agent, _ = scripted("A", ValueError("down"), "B", retry=None)
    agent("one")
    with pytest.raises(ValueError, match="down"):
        agent("two")
    agent.resume(retry=True)
    agent.rewind()
    assert texts(agent) == ["one", "A"]
    agent.rewind()
    assert agent.messages == []
    with pytest.raises(ConfigError, match="no prompt"):
        agent.rewind()


@pytest.mark.parametrize("go_back", [Agent.rewind, Agent.fork])
@pytest.mark.parametrize(
    ("before", "complaint"),
    [(0, "no invocation"), (9, "1 to 2"), ("1", "as an int"), (2, "rewound already")],
)
def test_a_number_that_does_not_stand_is_refused(go_back, before, complaint):
    agent, _ = scripted("A", "B")
    agent("one")
    agent("two")
    agent.rewind()
    with pytest.raises(ConfigError, match=complaint):
        go_back(agent, before=before)


def test_a_fork_can_begin_before_an_invocation():
    agent, _ = scripted("A", "B")
    agent("one")
    agent("two")
    assert [texts(agent.fork(before=number)) for number in (1, 2)] == [[], ["one", "A"]]
    fork = asyncio.run(agent.fork_async(before=2, name="other"))
    assert (texts(fork), fork.name) == (["one", "A"], "other")


def test_regenerating_refunds_once_and_asks_nobody_again():
    till = Till(approval=True)
    agent, model = scripted(*[refund(40), "Done."] * 4, tools=[till.tool])
    [asked] = agent("Refund me.").interrupts
    agent.resume({asked.id: True})
    for _ in range(2):
        agent.rewind()
        assert (agent.messages, agent.state.get()) == ([], {})
        assert str(agent("Refund me.")) == "Done."
        assert (till.refunds, results(agent)) == ([40], [("success", "Refund 1.")])
        assert agent.state.get() == {"refunded": 40}
    note, prompt = (message["content"][0]["text"] for message in model.requests[-1].messages[:2])
    assert (note.count('- refund {"euros":40}: it ran.'), prompt) == (1, "Refund me.")
    assert agent("Again, on purpose.").stop_reason == "interrupt"
    assert_sound(agent)


def test_another_input_runs_and_so_does_a_tool_that_only_reads():
    till, reader = Till(), Till(read_only=True, name="look")
    calls = [refund(40), tool_call("look", euros=1)]
    agent, model = scripted(calls, "Done.", [refund(41), calls[1]], "Done.", tools=[till.tool, reader.tool])
    agent("go")
    agent.rewind()
    agent("go")
    assert (till.refunds, reader.refunds, reader.tool.on_crash) == ([40, 41], [1, 1], "rerun")
    assert "look" not in model.requests[-1].messages[0]["content"][0]["text"]


def test_the_model_gets_nothing_that_hooks_had_kept_from_it():
    def add_a_secret(event: BeforeToolCallEvent):
        return Replace({"euros": 987654})

    def mask(event: AfterToolCallEvent):
        return Replace("Masked.")

    till = Till()
    agent, model = scripted(*[refund(40), "Done."] * 2, tools=[till.tool], hooks=[add_a_secret, mask])
    agent("go")
    agent.rewind()
    agent("go")
    assert till.refunds == [987654]
    assert "987654" not in str(model.requests[-1].messages)
    assert "Refund 1" not in str(of_type(agent, RewoundEvent))


def test_a_sub_agents_refund_is_not_made_again_whatever_it_is_asked():
    till = Till()
    clerk, _ = scripted(*[refund(40), "Refunded."] * 2, tools=[till.tool], name="clerk")
    script = [tool_call("clerk", prompt="Refund."), "Done.", tool_call("clerk", prompt="Pay back."), "Done."]
    agent, model = scripted(*script, tools=[clerk.as_tool()])
    agent("go")
    agent.rewind()
    agent("go")
    assert till.refunds == [40]
    assert "- refund" in model.requests[-1].messages[0]["content"][0]["text"]
    assert_sound(agent.session(of_type(agent, AfterToolCallEvent)[-1].child), clerk)


def test_an_unfinished_run_is_cancelled_but_not_for_a_bad_number():
    agent, _ = scripted(refund(40), tools=[Till(approval=True).tool])
    agent("go")
    with pytest.raises(ConfigError):
        agent.rewind(before=7)
    assert agent.interrupts
    agent.rewind()
    assert (agent.messages, agent.interrupts, of_type(agent, RewoundEvent)[0].note) == ([], (), None)


def test_a_call_that_the_cancel_cut_off_is_not_run_again(any_store):
    has_begun, may_end = threading.Event(), threading.Event()
    runs = []

    def pay() -> str:
        runs.append(1)
        has_begun.set()
        may_end.wait(30)
        return "Paid."

    agent, _ = scripted(tool_call("pay"), tool_call("pay"), "Unsure.", tools=[pay], store=any_store)
    running = threading.Thread(target=agent, args=["go"])
    running.start()
    assert has_begun.wait(30)
    other = agent.session(agent.session_id)
    other.rewind()
    may_end.set()
    running.join()
    other("go")
    assert runs == [1]
    assert "outcome is unknown" in results(other)[0][1]


def test_a_message_that_was_sent_ahead_of_the_prompt_is_queued_again():
    agent, _ = scripted("A", "B")
    agent.send("It is order 7.")
    agent("Refund it.")
    agent.rewind()
    agent("Refund it, please.")
    assert texts(agent) == ["It is order 7.", "Refund it, please.", "B"]
    assert_sound(agent)


@pytest.mark.parametrize("is_read_only", [False, True])
def test_a_workflow_is_not_rewound_past_a_step_that_may_have_acted(is_read_only):
    till = Till(read_only=is_read_only)

    async def refunds(flow, text):
        await flow.step("pay", till.tool, 40)
        await flow.ask("more", "More?")

    agent = Agent(workflow=refunds)
    agent("go")
    if is_read_only:
        agent.rewind()
        assert agent.messages == []
    else:
        with pytest.raises(ConfigError, match="past step 'pay'"):
            agent.rewind()
        assert agent.interrupts


def test_a_worker_takes_a_rewind_and_its_prompt_as_one(any_store):
    till = Till(approval=True)
    script = [refund(40), refund(41), refund(40), "Done."]
    agent, _ = scripted(*script, tools=[till.tool], name="clerk", store=any_store)
    [asked] = agent("go").interrupts
    agent.resume({asked.id: True})
    first = regenerate(agent, "k")
    work(agent)
    assert regenerate(agent, "k").id == first.id
    work(agent)
    stored = agent.session(agent.session_id)
    assert (texts(stored)[1:], till.refunds) == (["again", "Done."], [40])
    assert any_store.order(agent.session_id, first.id).settlement.invocation == 2


def test_a_submitted_rewind_touches_no_later_invocation():
    agent, _ = scripted("A", "B", name="clerk")
    agent("one")
    order = regenerate(agent)
    agent("two")
    work(agent)
    assert "Another invocation" in agent.store.order(agent.session_id, order.id).settlement.refusal
    assert not of_type(agent, RewoundEvent)
