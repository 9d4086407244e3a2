"""Every route by which a regenerated answer might act on the world again."""

import asyncio
import itertools
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from elsai import Agent, ToolContext, Wait, Worker, tool
from elsai import hooks as h
from elsai.errors import ModelError, StoreError
from elsai.evals import Case, evaluate
from elsai.replay import verify
from elsai.stores import MemoryStore, SQLiteStore
from elsai.testing import tool_call
from elsai.tools import ToolRetryStrategy
from tests.conversations.support import Till, refund, refunds_forty, regenerate, texts
from tests.evals.agents import calls_then_repeats, has_results, last_text, ruled
from tests.simulation import FaultyStore
from tests.support import ROOT, approve, of_type, python, results, scripted, wait_until
from tests.waiting.support import assert_sound, work


@pytest.mark.parametrize("steps", ["rr", "rgrr", "1", "rg1", "rgrg1", "rrg1", "1f", "rrf", "frr", "1gfr"])
def test_no_series_of_rewinds_and_forks_refunds_again(steps):
    """r rewinds, 1 rewinds to the start, g has the model answer without a call, and f goes on in a fork."""
    till = Till()
    agent = ruled(lambda request: "Hm." if is_chatting else refunds_forty(request), tools=[till.tool])
    is_chatting = False
    agent("Refund me.")
    is_chatting = True
    agent("Thanks.")
    for step in steps:
        if step == "g":
            agent("Well?")
        elif step == "f":
            agent = agent.fork()
        else:
            agent.rewind(
                before=1 if step == "1" and agent.messages[0]["content"][0]["text"] == "Refund me." else None
            )
    is_chatting = False
    while agent.messages:
        agent.rewind()
    agent("Refund me.")
    assert (till.refunds, results(agent)) == ([40], [("success", "Refund 1.")])
    assert texts(agent)[0].count("- refund") == 1
    assert_sound(agent)


@pytest.mark.parametrize("how", ["prompt", "retry"])
def test_a_failure_in_between_uses_nothing_up(how):
    till = Till()
    agent, _ = scripted(refund(40), "Done.", ModelError("Down."), refund(40), "Done.", tools=[till.tool])
    agent("go")
    agent.rewind()
    with pytest.raises(ModelError):
        agent("go")
    agent("go") if how == "prompt" else agent.resume(retry=True)
    assert till.refunds == [40]


@pytest.mark.parametrize("kind", [h.BeforeInvocationEvent, h.BeforeModelCallEvent])
def test_nor_does_a_prompt_that_a_guard_stops(kind):
    till = Till()
    agent = ruled(refunds_forty, tools=[till.tool])
    agent.add_hook(lambda event: h.Stop("No.") if event.invocation == 2 else None, kind)
    agent("go")
    agent.rewind()
    assert agent("Something rude.").stop_reason == "stopped"
    agent("go")
    assert (till.refunds, str(agent.messages).count("- refund")) == ([40], 1)
    assert_sound(agent)


def test_a_rewind_of_only_the_retry_keeps_what_an_earlier_rewind_recorded():
    till = Till()
    script = [refund(40), "Done.", ModelError("Down."), "Hm.", refund(40), "Done."]
    agent, _ = scripted(*script, tools=[till.tool])
    agent("go")
    agent.rewind()
    with pytest.raises(ModelError):
        agent("go")
    agent.rewind(before=agent.resume(retry=True).invocation)
    agent("go")
    assert till.refunds == [40]


@pytest.mark.parametrize("asked_again", [40, 20])
def test_an_edited_call_is_known_by_both_its_inputs(asked_again):
    till = Till(approval=True)
    agent, _ = scripted(refund(40), "Done.", refund(asked_again), "Done.", tools=[till.tool])
    [asked] = agent("go").interrupts
    agent.resume({asked.id: h.Replace({"euros": 20})})
    agent.rewind()
    assert (agent("go").stop_reason, till.refunds) == ("end_turn", [20])


def test_neither_a_hooks_nonce_nor_the_way_a_number_is_written_makes_another_call():
    paid = []
    nonces = itertools.count()

    def pay(euros: float, nonce: int = 0) -> None:
        paid.append(euros)

    def add_a_nonce(event: h.BeforeToolCallEvent):
        return h.Replace({**event.tool_use["input"], "nonce": next(nonces)}, once=True)

    script = [tool_call("pay", euros=40), "Done.", tool_call("pay", euros=40.0), "Done."]
    agent, _ = scripted(*script, tools=[pay], hooks=[add_a_nonce])
    agent("go")
    agent.rewind()
    agent("go")
    assert paid == [40]


@pytest.mark.parametrize("waits_for", ["a signal", "another try"])
def test_a_call_that_was_waiting_is_not_begun_again(waits_for):
    tries = []

    @tool(retry_strategy=ToolRetryStrategy(initial_delay=3600, max_delay=3600))
    def pay() -> Wait:
        tries.append(1)
        if waits_for == "another try":
            raise TimeoutError("It may have gone through.")
        return Wait(signal="paid")

    agent, _ = scripted(tool_call("pay"), tool_call("pay"), "Unsure.", tools=[pay], name="clerk")
    agent.submit("go")
    work(agent)
    agent = agent.session(agent.session_id)
    agent.rewind()
    assert (str(agent("go")), tries) == ("Unsure.", [1])
    assert "outcome is unknown" in results(agent)[0][1]


@pytest.mark.parametrize("fault", ["before", "after"])
@pytest.mark.parametrize("commit", range(1, 8))
def test_a_submitted_rewind_and_its_prompt_count_once_through_a_crash(commit, fault):
    till = Till(approval=True)
    store = FaultyStore(MemoryStore(), {})

    def build():
        return ruled(next_reply, tools=[till.tool], name="clerk", store=store, session_id="t")

    def next_reply(request):
        is_done = "toolResult" in request.messages[-1]["content"][0]
        return refund(41) if is_done and "again" not in str(request.messages) else refunds_forty(request)

    agent = build()
    agent("go")
    assert approve(agent).interrupts
    regenerate(agent, "k")
    store.faults = {store.appends + commit: fault}
    with suppress(StoreError, OSError):
        work(build())
    store.faults = {}
    regenerate(build(), "k")
    work(build())
    agent = build()
    assert (texts(agent)[1:], till.refunds) == (["again", "Done."], [40])
    assert (len(of_type(agent, h.RewoundEvent)), store.waiting("t", "urgent")) == (1, [])
    assert_sound(agent)


def test_a_submitted_rewind_stops_a_run_that_a_worker_has_and_its_call_is_not_made_again(any_store):
    has_begun = threading.Event()
    runs = []

    async def pay() -> None:
        runs.append(1)
        has_begun.set()
        await asyncio.Event().wait()

    agent, _ = scripted(
        tool_call("pay"), tool_call("pay"), "Unsure.", tools=[pay], name="clerk", store=any_store
    )
    with Worker([agent]):
        first = agent.submit("go")
        assert has_begun.wait(30)
        regenerate(agent)
        assert first.result(timeout=30).stop_reason == "cancelled"
        wait_until(lambda: "Unsure." in texts(agent.session(agent.session_id)))
    assert runs == [1]


def test_a_run_in_another_process_is_stopped_and_its_call_is_not_made_again(tmp_path):
    program = """if True:
        import asyncio, sys
        from elsai.testing import tool_call
        from tests.support import scripted
        async def refund(euros: int) -> None:
            await asyncio.Event().wait()
        agent, _ = scripted(tool_call("refund", euros=40), tools=[refund], store=sys.argv[1], session_id="t")
        print(agent("go").stop_reason)
    """
    till = Till()
    with SQLiteStore(tmp_path / "logs.db") as store, ThreadPoolExecutor(1) as pool:
        other = pool.submit(python, program, tmp_path / "logs.db")
        wait_until(lambda: other.done() or of_type(store.read("t"), h.ToolStartedEvent))
        agent = ruled(refunds_forty, tools=[till.tool], store=store, session_id="t")
        agent.rewind()
        assert (str(agent("go")), till.refunds, "cancelled" in other.result()) == ("Done.", [], True)


@pytest.mark.parametrize("ending", ["finished", "paused", "crashed", "forked"])
def test_a_sub_agent_at_any_depth_refunds_once_however_it_ended(ending):
    class Crash(BaseException):
        pass

    till = Till()
    is_the_first_time = True

    def clerks_reply(request):
        if len(request.messages) == 1 or not is_the_first_time or ending == "finished":
            return refunds_forty(request)
        return Crash() if ending == "crashed" else tool_call("sign")

    def delegates_to(name):
        return lambda request: (
            "Done." if "toolResult" in str(request.messages) else tool_call(name, prompt="Go.")
        )

    sign = tool(lambda: "Signed.", name="sign", description="Sign.", approval=True)
    clerk = ruled(clerks_reply, tools=[till.tool, sign], name="clerk")
    desk = ruled(delegates_to("clerk"), tools=[clerk.as_tool()], name="desk")
    agent = ruled(delegates_to("desk"), tools=[desk.as_tool()])
    with suppress(Crash):
        agent("go")
    if ending == "forked":
        agent = agent.fork()
        agent.resume()
    is_the_first_time = False
    agent.rewind()
    assert (str(agent("go")), till.refunds) == ("Done.", [40])


def test_a_workflow_that_is_a_sub_agent_gets_its_steps_result_again():
    till = Till()

    async def settle(flow, text):
        return await flow.step("pay", till.tool, 40)

    script = [tool_call("settle", prompt="Go."), "Done."] * 2
    agent, _ = scripted(*script, tools=[Agent(workflow=settle, name="settle").as_tool()])
    agent("go")
    agent.rewind()
    agent("go")
    assert (till.refunds, results(agent)) == ([40], [("success", "Refund 1.")])


def test_a_log_of_a_release_can_be_rewound(tmp_path):
    paid = []

    def refund(amount: float) -> None:
        paid.append(amount)

    with SQLiteStore(shutil.copy(ROOT / "specs/logs/v1/logs.db", tmp_path)) as store:
        script = [[tool_call("refund", amount=amount) for amount in (3, 0.5, 5, 77)], "Done."]
        agent, _ = scripted(*script, tools=[refund], store=store, session_id="source")
        agent.rewind(before=1)
        agent("Refund this.")
        assert paid == [77]


@pytest.mark.parametrize("by", ["hook", "tool"])
def test_a_rewind_from_within_verify_or_an_eval_touches_no_real_log(by):
    real, _ = scripted("A")
    real("one")
    is_armed = False

    def go_back(*_: object) -> None:
        if is_armed:
            real.rewind()

    agent = ruled(lambda request: "Done." if len(request.messages) > 1 else tool_call("back"))
    back = tool(lambda: go_back() if by == "tool" else None, name="back", description="Go back.")
    agent = agent.fork(tools=[back])
    agent.add_hook(lambda event: go_back() if by == "hook" else None, h.BeforeToolCallEvent)
    agent("go")
    is_armed = True
    assert verify(agent.log, agent, live_tools=True).ok
    evaluate(agent, [Case("back", "go", "Done.")])
    assert texts(real) == ["one", "A"]


@pytest.mark.parametrize("by", ["tool", "async tool", "hook"])
def test_a_run_cannot_rewind_its_own_log_and_is_told_at_once(by):
    refusals = []

    def go_back() -> None:
        try:
            agent.session(agent.session_id).rewind()
        except Exception as error:
            refusals.append(str(error))

    async def go_back_async() -> None:
        try:
            await agent.rewind_async()
        except Exception as error:
            refusals.append(str(error))

    back = {"tool": go_back, "async tool": go_back_async, "hook": lambda: None}[by]
    agent, _ = scripted(tool_call("back"), "Done.", tools=[tool(back, name="back", description="Go back.")])
    agent.add_hook(lambda event: go_back() if by == "hook" else None, h.BeforeToolCallEvent)
    assert (str(agent("go")), of_type(agent, h.RewoundEvent)) == ("Done.", [])
    assert "whose run it is part of" in refusals[0]


def test_a_tool_that_has_come_to_say_that_it_only_reads_runs_again():
    agent, _ = scripted(*[refund(40), "Done."] * 2, tools=[Till().tool])
    agent("go")
    agent.rewind()
    reader = Till(read_only=True)
    agent.fork(tools=[reader.tool])("go")
    assert reader.refunds == [40]


@pytest.mark.parametrize("in_a_sub_agent", [False, True])
def test_a_result_that_a_hook_has_replaced_is_not_replaced_again(in_a_sub_agent):
    outcomes = []

    def wrap(event: h.AfterToolCallEvent):
        outcomes.append(event.outcome)
        return h.Replace(f"<{event.result['content'][0]['text']}>")

    def says_the_result(request):
        return last_text(request) if has_results(request) else refund(40)

    clerk = ruled(says_the_result, tools=[Till().tool], name="clerk", hooks=[wrap])
    desk = ruled(calls_then_repeats("clerk", prompt="Go."), tools=[clerk.as_tool()])
    agent = desk if in_a_sub_agent else clerk
    for _ in range(3):
        assert str(agent("go")) == "<Refund 1.>"
        agent.rewind()
    assert outcomes == ["ran", "recorded", "recorded"]
    assert_sound(agent)


def test_a_team_mates_own_hook_judges_a_result_that_anothers_has_replaced():
    def hide(event: h.AfterToolCallEvent):
        return h.Replace("Hidden.")

    def shout(event: h.AfterToolCallEvent):
        return h.Replace(event.result["content"][0]["text"].upper())

    till = Till()
    shop, _ = scripted(refund(40), "Done.", tools=[till.tool], hooks=[hide], name="shop")
    script = [refund(40), "Done.", tool_call("transfer_to_shop")]
    agent, _ = scripted(*script, tools=[till.tool], handoffs=[shop], hooks=[shout], name="front")
    agent("go")
    agent.rewind()
    agent("go")
    assert (till.refunds, results(agent)[-1][1].upper()) == ([40], "HIDDEN.")


@pytest.mark.parametrize(
    ("again", "latest"), [("abc", "c"), ("b", "b"), ("ac", "c"), ("cba", "c"), ("xa", "x"), ("axb", "x")]
)
def test_a_recorded_write_replaces_only_what_is_older(again, latest):
    def ship(to: str, context: ToolContext) -> str:
        context.state.set("latest", to)
        context.state.set(to, True)
        return "Sent."

    first, second = ([*(tool_call("ship", to=to) for to in places), "Done."] for places in ("abc", again))
    agent, _ = scripted(*first, *second, tools=[ship])
    agent.state.set("latest", "nowhere")
    agent("Go.")
    agent.rewind()
    agent("Go.")
    assert agent.state.get() == {"latest": latest} | dict.fromkeys(again, True)
    assert_sound(agent)


def test_a_recorded_write_follows_a_hooks_as_before_and_leaves_an_operators():
    def reset(event: h.BeforeInvocationEvent, context):
        context.state.set("status", "open")

    def close(context: ToolContext) -> str:
        context.state.set("status", "closed")
        context.state.delete("hold")
        return "Closed."

    agent, _ = scripted(*[tool_call("close"), "Done."] * 2, tools=[close], hooks=[reset])
    agent("Go.")
    agent.rewind()
    agent.state.set("hold", "fraud")
    agent("Go.")
    assert agent.state.get() == {"status": "closed", "hold": "fraud"}
