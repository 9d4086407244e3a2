"""Standing approvals: what they let through, and above all what they do not."""

import io
import json
from contextlib import suppress
from datetime import UTC, datetime

import pytest
import time_machine

from elsai import Agent, tool
from elsai.cli._input import ask_person
from elsai.core.checkpoint import from_checkpoint, to_checkpoint
from elsai.core.evolve import fold
from elsai.errors import ConfigError, ElsaiError, StoreError, TooLateError
from elsai.evals import Case, evaluate
from elsai.hooks import (
    AnswerEvent,
    Approve,
    Ask,
    BeforeToolCallEvent,
    InterruptEvent,
    Replace,
    ToolStartedEvent,
)
from elsai.replay import verify
from elsai.stores import MemoryStore
from elsai.testing import tool_call
from tests.server.serving import as_caller, operator_of
from tests.simulation import FaultyStore
from tests.support import elsai_here, of_type, scripted
from tests.waiting.support import DAY, HOUR, assert_sound, work

INPUT = Approve(always="input")
TOOL = Approve(always="tool")


class Till:
    def __init__(self, approval=True, **options):
        self.paid = []

        def pay(euros: int, note: str | None = None) -> str:
            self.paid.append(euros)
            return "Paid."

        self.tool = tool(pay, approval=approval, **options)


def pay(*amounts):
    return [tool_call("pay", euros=euros) for euros in amounts]


def asked_about(result):
    return [asked.tool_use["input"]["euros"] for asked in result.interrupts]


def answer_first(agent, answer):
    return agent.resume({agent.interrupts[0].id: answer})


@pytest.mark.parametrize(("answer", "paid", "left"), [(INPUT, [5, 5], [6]), (TOOL, [5, 5, 6], [])])
def test_it_answers_the_calls_that_wait(any_store, answer, paid, left):
    till = Till()
    agent, _ = scripted(pay(5, 6, 5), "Done.", tools=[till.tool], store=any_store)
    first = agent("Go.").interrupts[0]
    assert (asked_about(answer_first(agent, answer)), sorted(till.paid)) == (left, paid)
    assert {event.approved_by for event in of_type(agent, AnswerEvent)[1:]} == {first.id}
    assert_sound(agent)
    for count in range(1, len(agent.log)):
        state = fold(agent.log[:count])
        restored = from_checkpoint(to_checkpoint(state))
        assert (restored.standing, restored.current.covered) == (state.standing, state.current.covered)


def test_it_lasts_for_the_session_and_the_log_says_why_nobody_was_asked(folder):
    till = Till()
    agent, _ = scripted(
        pay(5), "A", pay(5), pay(6), pay(5), tools=[till.tool], store="log.db", session_id="s"
    )
    first = agent("One.").interrupts[0]
    answer_first(agent, INPUT)
    assert (asked_about(agent.session("s")("Two.")), till.paid) == ([6], [5, 5])
    assert [event.approved_by for event in of_type(agent, ToolStartedEvent)] == [None, first.id]
    shown = elsai_here("show", "s", "--full", "--store", "log.db").stdout
    assert f"by the standing approval of {first.id}" in shown
    assert asked_about(agent.session("other")("Three.")) == [5]
    assert_sound(agent)


def test_a_denial_beside_it_stands_whether_it_is_given_with_it_or_submitted_after_it():
    till = Till()
    agent, _ = scripted(pay(1, 2, 3, 4), "Done.", tools=[till.tool], name="desk")
    one, two, three, _ = (asked.id for asked in agent("Go.").interrupts)
    agent.submit(answers={one: TOOL, two: False}, idempotency_key="first")
    agent.submit(answers={one: TOOL, two: False}, idempotency_key="first")
    denial = agent.submit(answers={three: False})
    work(agent)
    assert (sorted(till.paid), str(denial.result(timeout=5))) == ([1, 4], "Done.")
    assert of_type(agent, AnswerEvent)[0].id == two


@pytest.mark.parametrize("fault", ["before", "after"])
@pytest.mark.parametrize("commit", range(1, 8))
def test_no_crash_lets_it_overrule_a_denial_or_leaves_a_call_waiting(commit, fault):
    def commit_each(event: AnswerEvent):
        return None

    till = Till(on_crash="rerun")
    store = FaultyStore(MemoryStore(), {})
    agent, _ = scripted(pay(1, 2, 3), "Done.", "Done.", tools=[till.tool], hooks=[commit_each], store=store)
    one, two, _ = (asked.id for asked in agent("Go.").interrupts)
    answers = {one: TOOL, two: False}
    store.faults = {store.appends + commit: fault}
    with suppress(StoreError):
        agent.resume(answers)
    store.faults = {}
    still_open = {asked.id for asked in agent.resume().interrupts}
    result = agent.resume({name: answer for name, answer in answers.items() if name in still_open})
    assert (str(result), set(till.paid)) == ("Done.", {1, 3})


def test_a_guard_still_asks_and_still_sees_every_call():
    def guard(event: BeforeToolCallEvent):
        return Ask("So much?") if event.tool_use["input"]["euros"] > 100 else None

    till = Till()
    agent, _ = scripted(pay(500, 600, 1), pay(500, 2), tools=[till.tool], hooks=[guard])
    agent("Go.")
    assert asked_about(answer_first(agent, TOOL)) == [600]
    assert asked_about(answer_first(agent, False)) == [500]
    assert sorted(till.paid) == [1, 2, 500]
    assert_sound(agent)


def test_it_goes_by_the_input_that_hooks_have_left():
    amounts = iter([5, 5, 900, 900])

    def guard(event: BeforeToolCallEvent):
        return Replace({"euros": next(amounts)}, once=True)

    till = Till()
    agent, _ = scripted(pay(1), pay(2), pay(5), tools=[till.tool], hooks=[guard])
    agent("Go.")
    assert (asked_about(answer_first(agent, INPUT)), till.paid) == ([900], [5, 5])


def test_a_crash_still_asks_and_takes_no_standing_answer():
    class Crash(BaseException):
        pass

    @tool(approval=True, on_crash="ask")
    def pay(euros: int) -> str:
        if euros == 2:
            raise Crash
        return "Paid."

    agent, _ = scripted(tool_call("pay", euros=1), tool_call("pay", euros=2), tools=[pay])
    agent("Go.")
    with pytest.raises(Crash):
        answer_first(agent, TOOL)
    assert [asked.kind for asked in agent.resume().interrupts] == ["crash"]
    with pytest.raises(ConfigError, match="only for this once"):
        answer_first(agent, TOOL)


@pytest.mark.parametrize("output_type", [None, dict])
def test_a_workflows_question_takes_none(output_type):
    async def ask(flow, text):
        return await flow.ask("sure", "Sure?", output_type=output_type)

    agent = Agent(workflow=ask)
    agent("Go.")
    with pytest.raises(ConfigError, match="only for this once"):
        answer_first(agent, TOOL)


def test_it_neither_comes_of_an_expired_question_nor_answers_one():
    till, slow = Till(approval_timeout=HOUR), Till(approval_timeout=DAY)
    with time_machine.travel(datetime(2030, 1, 1, tzinfo=UTC)) as clock:
        agent, _ = scripted(pay(1, 2), pay(3), "Done.", tools=[till.tool], name="desk")
        one, _ = agent("Go.").interrupts
        agent.submit(answers={one.id: TOOL})
        late, _ = scripted(pay(1), pay(2), tools=[slow.tool])
        late("Go.")
        clock.shift(2 * DAY)
        with pytest.raises(TooLateError):
            answer_first(late, TOOL)
        assert (asked_about(late.resume()), slow.paid) == ([2], [])
        work(agent)
    assert till.paid == [1, 3]


def test_forks_and_rewinds_drop_it():
    till = Till()
    agent, _ = scripted(pay(1, 2), "A", "B", pay(3), pay(4), tools=[till.tool])
    agent("One.")
    answer_first(agent, TOOL)
    agent("Two.")
    just_answered = agent.fork(at=of_type(agent, AnswerEvent)[0].seq)
    assert asked_about(just_answered.resume()) == [1, 2]
    assert asked_about(agent.fork()("Three.")) == [3]
    agent.rewind()
    assert (asked_about(agent("Four.")), sorted(till.paid)) == ([4], [1, 2])


def test_a_team_mates_tool_of_that_name_is_another():
    ours, theirs = Till(), Till()
    billing, _ = scripted(pay(2), tools=[theirs.tool], name="billing")
    desk, _ = scripted(
        pay(1), tool_call("transfer_to_billing"), tools=[ours.tool], name="desk", handoffs=[billing]
    )
    desk("Go.")
    assert (asked_about(answer_first(desk, TOOL)), theirs.paid) == ([2], [])


def delegate(name):
    return tool_call(name, prompt="Pay.")


def test_it_reaches_the_next_call_to_that_sub_agent_and_no_namesake():
    tills = [Till(), Till(), Till()]
    clerk, _ = scripted(pay(1, 2), "A", pay(3), "B", tools=[tills[0].tool], name="clerk")
    middle, _ = scripted(
        delegate("clerk"), "A", delegate("clerk"), "B", tools=[clerk.as_tool()], name="middle"
    )
    other, _ = scripted(pay(4), tools=[tills[1].tool], name="clerk")
    tools = [middle.as_tool(), other.as_tool(), tills[2].tool]
    desk, _ = scripted(delegate("middle"), delegate("middle"), [delegate("clerk"), *pay(5)], tools=tools)
    first = desk("Go.").interrupts[0]
    assert asked_about(answer_first(desk, TOOL)) == [4, 5]
    assert [sorted(till.paid) for till in tills] == [[1, 2, 3], [], []]

    middles_log = list(desk.store.read(of_type(desk, ToolStartedEvent)[-2].child))
    clerks_log = list(desk.store.read(of_type(middles_log, ToolStartedEvent)[0].child))
    assert of_type(clerks_log, ToolStartedEvent)[0].approved_by == first.id
    assert verify(clerks_log, clerk).ok
    assert_sound(desk)


def test_a_sub_agents_guard_still_asks():
    def guard(event: BeforeToolCallEvent):
        return Ask("So much?") if event.tool_use["input"]["euros"] > 100 else None

    till = Till()
    clerk, _ = scripted(pay(1, 500), pay(2, 600), tools=[till.tool], hooks=[guard], name="clerk")
    desk, _ = scripted(delegate("clerk"), tools=[clerk.as_tool()])
    desk("Go.")
    assert asked_about(answer_first(desk, TOOL)) == [500]
    assert (asked_about(answer_first(desk, False)), till.paid) == ([600], [1, 2])


def test_in_a_workflow_it_is_for_the_items_of_one_step():
    ours, theirs = Till(), Till()

    async def pay_all(flow, text):
        await flow.map("wages", ours.tool, [1, 2, 3], max_concurrency=2)
        await flow.step("bonus", theirs.tool, 4)

    agent = Agent(workflow=pay_all)
    agent("Go.")
    assert (asked_about(answer_first(agent, TOOL)), sorted(ours.paid)) == ([4], [1, 2, 3])
    assert_sound(agent)


def test_a_retry_still_asks_about_a_step_whose_outcome_is_unknown():
    @tool(approval=True)
    def pay(euros: int) -> object:
        return "Paid." if euros == 1 else object()

    async def pay_all(flow, text):
        for euros in (1, 2):
            await flow.step(f"pay[{euros}]", pay, euros)

    agent = Agent(workflow=pay_all)
    agent("Go.")
    with pytest.raises(ElsaiError):
        answer_first(agent, TOOL)
    assert [asked.kind for asked in agent.resume(retry=True).interrupts] == ["crash"]


@pytest.mark.parametrize(("live_tools", "denials"), [([], ()), (["pay"], ("pay", "pay"))])
def test_a_recorded_one_lets_no_trial_really_run_the_tool(live_tools, denials):
    till = Till()
    agent, _ = scripted(*[pay(1), pay(2), "Done."] * 2, tools=[till.tool])
    agent("Go.")
    answer_first(agent, TOOL)
    report = evaluate(
        agent, [Case.from_log(agent.log)], [lambda trial: True], trials=1, live_tools=live_tools
    )
    assert (report.outcomes[0].denied_tools, till.paid) == (denials, [1, 2])


def test_a_redacted_export_keeps_it_and_its_fork_does_not(folder):
    till = Till()
    agent, _ = scripted(pay(1), "A", pay(2), "B", pay(3), tools=[till.tool], store="log.db", session_id="s")
    agent("One.")
    answer_first(agent, TOOL)
    elsai_here("export", "s", "--store", "log.db", "--redact", "tool|ask", "-o", "s.jsonl")
    elsai_here("import", "s.jsonl", "--store", "log.db", "--session", "copy")
    assert str(agent.session("copy")("Two.")) == "B"
    assert asked_about(agent.session("copy").fork()("Three.")) == [3]
    lines = map(json.loads, (folder / "s.jsonl").read_text().splitlines())
    # An earlier release refuses an answer whose type it does not know.
    assert [line["answer"] for line in lines if "answer" in line] == [{"type": "Approve", "always": "tool"}]


@pytest.mark.parametrize(("client_of", "status", "paid"), [(operator_of, 200, [1, 2]), (as_caller, 403, [])])
def test_only_an_operator_gives_it_over_http(client_of, status, paid):
    till = Till()
    agent, _ = scripted(pay(1), pay(2), "Done.", tools=[till.tool], name="desk")
    with client_of(agent, **({} if client_of is operator_of else {"may_answer": lambda *_: True})) as client:
        runs = "/agents/desk/sessions/s/runs?wait=true"
        asked = client.post(runs, json={"prompt": "Go."}).json()["interrupts"][0]["id"]
        assert client.post(runs, json={"answers": {asked: {"always": "ever"}}}).status_code == 400
        assert client.post(runs, json={"answers": {asked: {"always": "tool"}}}).status_code == status
    assert till.paid == paid


AGENT = """
from elsai import Agent, tool
from elsai.testing import ScriptedModel, tool_call

@tool(approval=True)
def pay(euros: int) -> str:
    return "Paid."

def reply(request):
    return [tool_call("pay", euros=1), tool_call("pay", euros=2)] if len(request.messages) == 1 else "Done."

agent = Agent(ScriptedModel([reply] * 2), tools=[pay], name="desk")
"""


def test_the_command_gives_it(folder):
    (folder / "paying_desk.py").write_text(AGENT)
    where = ["--store", "log.db"]
    paused = elsai_here("run", "paying_desk.py:agent", "Go.", "--session", "s", "--json", *where, code=3)
    asked = json.loads(paused.stdout)["interrupts"][0]["id"]
    resume = ["resume", "paying_desk.py:agent", "s", *where]
    assert "goes with --approve" in elsai_here(*resume, "--always", "tool", code=2).output
    assert elsai_here(*resume, "--approve", asked, "--always", "tool").stdout == "Done.\n"


@pytest.mark.parametrize(("typed", "answer"), [("always", INPUT), ("Always tool", TOOL), ("y", True)])
def test_a_person_at_a_terminal_gives_it(monkeypatch, typed, answer):
    agent, _ = scripted(pay(1), tools=[Till().tool])
    monkeypatch.setattr("sys.stdin", io.StringIO(f"{typed}\n"))
    assert ask_person(agent("Go.").interrupts[0]) == answer


def test_there_are_only_two_kinds_and_no_hook_gives_one():
    with pytest.raises(ConfigError, match="'input' or 'tool'"):
        Approve(always=True)

    def guard(event: BeforeToolCallEvent):
        return TOOL

    till = Till()
    agent, _ = scripted(pay(1), tools=[till.tool], hooks=[guard])
    with pytest.raises(Exception, match="Approve"):
        agent("Go.")
    assert till.paid == []


# A function that says which calls need approval


def test_a_function_of_the_input_says_which_calls_ask():
    till = Till(approval=lambda given: given["euros"] > 100 and given["note"] is None, approval_timeout=DAY)
    agent, _ = scripted(pay(1, 500), tools=[till.tool])
    assert (asked_about(agent("Go.")), till.paid) == ([500], [1])
    assert_sound(agent)

    clerk, _ = scripted("A", name="clerk")
    careful = clerk.as_tool(approval=lambda given: "all" in given["prompt"])
    desk, _ = scripted(delegate("clerk"), tool_call("clerk", prompt="Pay all."), tools=[careful])
    assert [asked.tool_use["input"] for asked in desk("Go.").interrupts] == [{"prompt": "Pay all."}]


async def never(given):
    return False


@pytest.mark.parametrize(
    "condition",
    [lambda given: given["typo"], lambda given: None, lambda given: 0, lambda given: never(given)],
)
def test_a_function_that_gives_no_bool_lets_nothing_through(condition, caplog):
    agent, _ = scripted(pay(1), tools=[Till(approval=condition).tool])
    agent("Go.")
    assert (len(of_type(agent, InterruptEvent)), "A person is asked" in caplog.text) == (1, True)


@pytest.mark.parametrize("condition", [never, "amount > 100", None])
def test_what_is_no_sync_function_is_refused(condition):
    with pytest.raises(ConfigError, match="not async"):
        Till(approval=condition)
