"""Trials of agents that wait. None needs a clock."""

import asyncio
import json
from datetime import UTC, datetime

import pytest

from elsai import Agent, ToolContext, Wait, tool
from elsai import hooks as h
from elsai.errors import ConfigError, ExpiredError
from elsai.evals import Case, Contains, Equals, backtest, bisect, evaluate
from elsai.replay import read_log, verify
from elsai.stores import MemoryStore
from elsai.testing import ScriptedModel, tool_call
from elsai.tools import ToolRetryStrategy
from tests.support import of_type
from tests.waiting.support import DAY, HOUR
from tests.waiting.test_sub_agents import nested


def tried(agent, case, **options):
    """Give the one trial of a case."""
    trials = []
    report = evaluate(
        agent, case if isinstance(case, str) else [case], [lambda it: not trials.append(it)], **options
    )
    assert trials, str(report)
    return trials[0]


def model(*calls):
    """Makes these calls, one a turn, and then says their results."""

    def reply(request):
        blocks = [block for message in request.messages for block in message["content"]]
        results = [block["toolResult"]["content"][0]["text"] for block in blocks if "toolResult" in block]
        return calls[len(results)] if len(results) < len(calls) else " | ".join(results)

    return ScriptedModel([reply] * 999)


async def or_expired(waiting):
    try:
        return await waiting
    except ExpiredError:
        return "expired"


async def invoice(flow, text):
    approved = await or_expired(flow.ask("approve", "Pay?", timeout=3 * DAY))
    await flow.sleep("cool-off", DAY)
    first = await or_expired(flow.wait("first", "paid", timeout=7 * DAY))
    second = await or_expired(flow.wait("second", "paid", timeout=7 * DAY))
    return json.dumps([approved, first, second])


# Written cases


@pytest.mark.parametrize("depth", [0, 2])
@pytest.mark.parametrize(
    ("signals", "approve", "outcome"),
    [
        ((), False, ["expired"] * 3),
        ({"paid": {"euros": 40}}, True, [True, {"euros": 40}, "expired"]),
        ([{"paid": 1}, {"other": 9, "paid": None}], True, [True, 1, None]),
    ],
)
def test_a_written_case_gives_its_signals_and_any_other_deadline_fires(depth, signals, approve, outcome):
    trial = tried(nested(invoice, depth), Case("it", "go", signals=signals), approve=approve)
    assert json.loads(str(trial.result)) == outcome


def test_a_signal_of_the_case_is_in_time_for_any_deadline():
    async def polls(flow, text):
        return await flow.wait("paid", timeout=0)

    assert str(tried(Agent(workflow=polls), Case("it", "go", signals={"paid": "Yes."})).result) == "Yes."


async def waits_for_ever(flow, text):
    return "Done." if text == "skip" else await flow.wait("paid")


def test_a_wait_that_nothing_ends_fails_its_trial_and_is_left_to_no_worker():
    store = MemoryStore()
    agent = Agent(workflow=waits_for_ever, name="job")
    [outcome] = evaluate(agent, [Case("it", "go", "Done")], store=store).outcomes
    assert outcome.score == 0
    assert outcome.reason == "There is no answer: it waits for the signal 'paid', which it was not given."
    assert list(store.due_logs(["job"], 9)) == []
    assert str(tried(agent, Case("it", ["go", "skip"]), allow_unanswered=True).result) == "Done."


def test_a_workflow_that_sleeps_for_ever_is_cancelled():
    async def naps(flow, text):
        for number in range(10**6):
            await flow.sleep(f"nap-{number}", DAY)

    [outcome] = evaluate(Agent(workflow=naps), [Case("it", "go", "Done")]).outcomes
    assert (outcome.score, outcome.reason) == (0, "There is no answer: its stop reason is 'cancelled'.")


def booking(tries, delay):
    @tool(retry_strategy=ToolRetryStrategy(3, delay, delay))
    def book(context: ToolContext) -> str:
        tries.append(context.idempotency_key)
        context.state.set(f"try-{len(tries)}", True)
        if len(tries) < 3:
            raise ConnectionError
        return "Booked."

    return Agent(model(tool_call("book")), tools=[book], name="booker")


@pytest.mark.parametrize("in_a_sub_agent", [False, True])
def test_a_trial_does_not_sit_out_a_tools_backoff(in_a_sub_agent):
    tries = []
    agent = booking(tries, HOUR)
    if in_a_sub_agent:
        agent = Agent(model(tool_call("booker", prompt="Book.")), tools=[agent.as_tool()])
    assert str(tried(agent, Case("it", "go")).result) == "Booked."
    assert (len(tries), len(set(tries))) == (3, 1)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("cases.yaml", "- {prompt: go, signals: [{paid: {euros: 40, late: false}}, {paid: '7'}]}"),
        (
            "cases.jsonl",
            '{"prompt": "go", "signals": [{"paid": {"euros": 40, "late": false}}, {"paid": "7"}]}',
        ),
        (
            "cases.csv",
            'Prompt,Signals\ngo,"[{""paid"": {""euros"": 40, ""late"": false}}, {""paid"": ""7""}]"',
        ),
    ],
)
def test_a_file_of_cases_gives_signals_with_their_types(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    trial = tried(Agent(workflow=invoice), str(tmp_path / name))
    assert json.loads(str(trial.result)) == ["expired", {"euros": 40, "late": False}, "7"]


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ("{prompt: go, signals: paid}", "must be JSON"),
        ("{prompt: go, signals: [paid]}", "a mapping from names to values"),
        ("{prompt: go, signals: {'': 1}}", "A signal's name"),
        ("{prompt: go, signal: {paid: 1}}", "Did you mean 'signals'"),
        ("{log: it.jsonl, signals: {paid: 1}}", "gives its own signals"),
    ],
)
def test_bad_signals_are_named_before_anything_runs(tmp_path, row, fault):
    (tmp_path / "cases.yaml").write_text(f"- {row}")
    with pytest.raises(ConfigError, match=f"case 1: .*{fault}"):
        evaluate(Agent(workflow=invoice), tmp_path / "cases.yaml", [Contains("x")])


# Cases from logs


@pytest.mark.parametrize("depth", [0, 2])
@pytest.mark.parametrize("is_answered", [False, True])
def test_a_case_from_a_log_gets_what_came_in_time_and_what_did_not_expires(clock, depth, is_answered):
    agent = nested(invoice, depth)
    [asked] = agent("go").interrupts
    if is_answered:
        agent.resume({asked.id: True})
    for _ in range(2 if is_answered else 3):
        clock.move_to(agent.resume().wake_at)
    agent.resume()
    agent.signal("paid", 40)
    recorded = str(agent.resume())
    assert json.loads(recorded) == [is_answered or "expired", "expired", 40]
    clock.shift(400 * DAY)
    assert str(tried(agent, Case.from_log(read_log(agent.store, agent.session_id))).result) == recorded


def test_a_new_wait_gets_a_recorded_signal_that_nothing_took():
    async def asks(flow, text):
        return await flow.ask("sure", "Sure?")

    agent = Agent(workflow=asks)
    [asked] = agent("go").interrupts
    agent.signal("paid", "Forty.")
    agent.resume({asked.id: True})
    assert str(tried(Agent(workflow=waits_for_ever), Case.from_log(agent.log)).result) == "Forty."


def test_recorded_tools_that_waited_end_as_they_did_and_do_not_run(clock):
    ran = []

    def job(number: int, context: ToolContext) -> Wait:
        ran.append(number)
        context.state.set(f"job-{number}", True)
        return Wait(until=DAY, signal="done" if number else None)

    def jobs(*numbers):
        async def hand_over(flow, text):
            steps = (or_expired(flow.step(f"job-{number}", job, number)) for number in numbers)
            return dict(zip(map(str, numbers), await asyncio.gather(*steps), strict=True))

        return Agent(workflow=hand_over)

    agent = jobs(0, 1, 2)
    agent("go")
    agent.signal("done", "Built.")
    clock.shift(DAY)
    assert agent.resume().output == {"0": None, "1": "Built.", "2": "expired"}
    clock.shift(400 * DAY)
    trial = tried(jobs(2, 1, 0), Case.from_log(agent.log))
    assert trial.result.output == {"0": None, "1": "Built.", "2": "expired"}
    assert sorted(ran) == [0, 1, 2]
    assert sum(isinstance(event, h.StateChangedEvent) for event in trial.log) == 3


def test_a_recorded_tool_that_was_retried_gives_its_last_result_and_all_its_writes():
    tries = []
    agent = booking(tries, 0)
    agent("go")
    trial = tried(agent, Case.from_log(agent.log))
    assert (str(trial.result), len(tries)) == ("Booked.", 3)
    [writes] = [event for event in trial.log if isinstance(event, h.StateChangedEvent)]
    assert writes.changes == dict.fromkeys(["try-1", "try-2", "try-3"], True)


def test_bisect_and_backtest_give_each_recorded_signal_once_in_its_turn(clock):
    def next_reply() -> Wait:
        return Wait(until=DAY, signal="reply")

    calls = [tool_call("next_reply")] * 3
    failed = Agent(ScriptedModel([*calls, "I forget."]), tools=[next_reply])
    failed("go")
    failed.signal("reply", "one")
    failed.signal("reply", "two")
    failed.resume()
    failed.signal("reply", "three")
    failed.resume()
    clock.shift(400 * DAY)

    today = Agent(model(*calls), tools=[next_reply])
    found = bisect(today, failed.log, Equals("one | two | three"), trials=4)
    assert found.reply.text == "I forget."
    assert all(probe.passes == probe.trials == 4 for probe in found.probes if probe.seq is not None)
    assert backtest(today, [failed.log]).changed == ()


def test_bisect_and_backtest_go_into_a_sub_agent_between_waits(clock):
    def next_reply() -> Wait:
        return Wait(until=DAY, signal="reply")

    def job(clerks_model):
        clerk = Agent(clerks_model, tools=[next_reply], name="clerk")

        async def follow_up(flow, text):
            await flow.sleep("morning", datetime.now(UTC) + HOUR)
            return [await flow.step("clerk", clerk, text), await flow.wait("last", "reply")]

        return Agent(workflow=follow_up)

    calls = [tool_call("next_reply")] * 2
    failed = job(ScriptedModel([*calls, "I forget."]))
    failed("go")
    for text in ("one", "two", "three"):
        failed.signal("reply", text)
    clock.shift(HOUR)
    assert failed.resume().output == ["I forget.", "three"]
    clock.shift(400 * DAY)

    today = job(model(*calls))
    log = read_log(failed.store, failed.session_id)
    found = bisect(today, log, Equals(["one | two", "three"]), trials=4)
    assert found.reply.text == "I forget."
    assert all(probe.passes == probe.trials == 4 for probe in found.probes if probe.seq is not None)
    [change] = backtest(job(model(calls[0])), [log]).changed
    assert change.session_id == found.session_id


def test_a_signal_from_a_tool_or_a_hook_reaches_nobody_in_a_trial_or_in_verify():
    other = Agent(workflow=waits_for_ever)
    other("go")

    def notify() -> str:
        other.signal("paid", "from a tool")
        return "Sent."

    async def tell(event: h.AfterToolCallEvent):
        await other.signal_async("paid", "from a hook")

    agent = Agent(model(tool_call("notify")), tools=[notify], hooks=[tell])
    trial = tried(agent, Case("it", "go"))
    assert verify(trial.log, agent, live_tools=True).ok
    assert other.resume().stop_reason == "sleeping"
    assert of_type(other, h.SignalReceivedEvent) == []
