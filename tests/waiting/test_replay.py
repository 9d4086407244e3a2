"""Runs that wait, as `verify`, `diff`, exports and imports see them."""

import asyncio
import json
import re
from datetime import UTC, datetime

import pytest

from elsai import Agent, ToolContext, Wait, tool
from elsai import hooks as h
from elsai.errors import ConfigError, ExpiredError
from elsai.replay import diff, read_log, replay, verify
from elsai.replay._export import export_lines
from elsai.stores._open import open_store
from elsai.testing import tool_call
from elsai.tools import ToolRetryStrategy
from tests.support import ROOT, elsai_here, of_type, scripted
from tests.waiting.conftest import START
from tests.waiting.support import DAY, HOUR, status, stored_result, work


def invoice(nap=DAY, patience=3 * DAY, signal="paid", output_type=None, **options):
    async def settle(flow, text):
        try:
            await flow.ask("approve", "Pay?", timeout=patience)
        except ExpiredError:
            await flow.sleep("cool-off", nap)
        await flow.sleep("morning", datetime.now(UTC) + HOUR)
        return await flow.wait("payment", signal, output_type=output_type, timeout=7 * DAY)

    return Agent(workflow=settle, name="invoice", **options)


def a_week(clock, value, *, is_early=False, **changes):
    agent = invoice(**changes)
    result = agent("go")
    if is_early:
        agent.signal("paid", value)
    for _ in range(3):
        clock.move_to(result.wake_at)
        result = agent.resume()
    if not is_early:
        clock.shift(3 * DAY)
        agent.signal("paid", value)
        agent.resume()
    assert status(agent) == "end_turn"
    return agent


def calling(*tools, **options):
    return scripted([tool_call(each.__name__) for each in tools], "Done.", tools=tools, **options)[0]


# verify


@pytest.mark.parametrize("live_tools", [False, True])
def test_a_week_verifies_at_any_time(clock, live_tools):
    log = a_week(clock, {"euros": 40}).log
    clock.shift(400 * DAY)
    assert verify(log, invoice(), live_tools).checked == len(log)


@pytest.mark.parametrize(
    ("change", "path"),
    [
        ({"nap": 2 * DAY}, "steps[0].input.until"),
        ({"nap": datetime(2031, 4, 1, tzinfo=UTC)}, "steps[0].input.until"),
        ({"patience": DAY}, "steps[0].input.timeout"),
        ({"signal": "settled"}, "steps[0].input.signal"),
        ({"output_type": dict[str, int]}, "schema"),
    ],
)
def test_another_duration_signal_or_type_is_a_difference(clock, change, path):
    assert verify(a_week(clock, {"euros": 40}).log, invoice(**change)).divergence.path == path


def test_another_timeout_for_an_approval_is_a_difference():
    def refund() -> str:
        return "Refunded."

    def asked(timeout):
        agent = calling(tool(refund, approval=True, approval_timeout=timeout))
        agent("go")
        return agent

    recorded = asked(DAY)
    assert verify(recorded.log, asked(DAY)).ok
    assert diff(recorded.log, asked(DAY).log) == []
    for found in (verify(recorded.log, asked(HOUR)).divergence, *diff(recorded.log, asked(HOUR).log)):
        assert (found.path, found.expected, found.actual) == ("timeout", 86400, 3600)
    assert verify(recorded.log, asked(None)).divergence.path == "expires"


def handing_over(give, note="job-1"):
    def job(context: ToolContext) -> object:
        context.state.set("job", note)
        return give()

    return calling(job)


@pytest.mark.parametrize(
    ("today", "note", "path"),
    [
        (lambda: Wait(until=DAY, signal="done"), "job-1", None),
        (lambda: Wait(until=datetime.now(UTC) + HOUR, signal="done"), "job-1", None),
        (lambda: Wait(until=DAY, signal="done"), "job-2", "changes.job"),
        (lambda: Wait(until=HOUR, signal="done"), "job-1", "until"),
        (lambda: Wait(signal="done"), "job-1", "until"),
        (lambda: Wait(until=DAY, signal="other"), "job-1", "signal"),
        (lambda: "Built.", "job-1", ""),
    ],
)
def test_a_live_tool_must_give_the_wait_that_it_gave(today, note, path):
    agent = handing_over(lambda: Wait(until=DAY, signal="done"))
    agent("go")
    agent.signal("done", "Built.")
    agent.resume()
    assert verify(agent.log, handing_over(today, note)).ok
    divergence = verify(agent.log, handing_over(today, note), live_tools=True).divergence
    assert (divergence and divergence.path) == path


def test_a_live_tool_that_now_waits_is_a_difference():
    agent = handing_over(lambda: "Built.")
    agent("go")
    divergence = verify(agent.log, handing_over(lambda: Wait(until=DAY)), live_tools=True).divergence
    assert divergence.actual["type"] == "WaitStartedEvent"


def booking(failures, max_attempts=4, delay=0):
    left = [ConnectionError("Down.")] * failures

    def book() -> str:
        if left:
            raise left.pop()
        return "Booked."

    strategy = ToolRetryStrategy(max_attempts, delay, delay) if max_attempts else None
    return calling(tool(book, retry_strategy=strategy))


def test_failed_tries_are_the_worlds_and_whether_to_try_again_is_the_agents():
    agent = booking(2)
    agent("go")
    first, second = of_type(agent, h.WaitStartedEvent)
    assert verify(agent.log, booking(0), live_tools=True).ok
    assert verify(agent.log, booking(1, delay=HOUR), live_tools=True).ok
    assert verify(agent.log, booking(9), live_tools=True).divergence.path.startswith("result")
    assert verify(agent.log, booking(0, max_attempts=2)).divergence.seq == second.seq
    assert verify(agent.log, booking(0, max_attempts=None)).divergence.seq == first.seq


def test_a_recorded_run_may_end_asleep_or_take_a_week(clock, recorded_run, tmp_path, monkeypatch):
    for name in ("CI", "TF_BUILD", "BUILD_NUMBER"):
        monkeypatch.delenv(name, raising=False)

    def nobody_pays(agent):
        clock.move_to(agent("go").wake_at)
        agent.resume()

    for _ in range(2):  # to record, and then only to verify
        asleep = recorded_run(Agent(workflow=waits_a_day), "go", log=tmp_path / "asleep.jsonl")
        assert (asleep.stop_reason, asleep.wake_at) == ("sleeping", START + DAY)
        assert (
            str(recorded_run(Agent(workflow=waits_a_day), nobody_pays, log=tmp_path / "all.jsonl"))
            == "expired"
        )


# diff


def test_when_things_came_is_chance_and_a_signals_value_is_not(clock):
    value = {"id": 7, "until": "Friday"}
    late = a_week(clock, value).log
    assert diff(late, a_week(clock, value, is_early=True).log) == []
    listed = a_week(clock, [value]).log
    assert diff(late, a_week(clock, value | {"id": 8}).log)[0].path == "value.id"
    assert diff(listed, a_week(clock, [value | {"until": "May"}]).log)[0].path == "value[0].until"


def test_the_deadlines_that_a_model_is_told_are_chance(clock):
    def nap() -> Wait:
        return Wait(until=HOUR)

    def job() -> Wait:
        return Wait(until=HOUR, signal="done")

    def run():
        agent = calling(nap, job)
        agent("go")
        clock.shift(DAY)
        assert str(agent.resume()) == "Done."
        return agent.log

    assert diff(run(), run()) == []


def test_a_failed_try_is_no_chance():
    steady, flaky = booking(0), booking(1)
    steady("go")
    flaky("go")
    assert [each.type for each in diff(steady.log, flaky.log)] == ["WaitStartedEvent", "WaitEndedEvent"]


# Redacting


@pytest.mark.parametrize("pattern", [".", r"\d", "wait|time|signal"])
def test_any_pattern_leaves_a_log_that_still_waits(tmp_path, pattern):
    log = read_log(ROOT / "specs" / "logs" / "v1" / "waited.jsonl")
    (tmp_path / "out.jsonl").write_bytes(b"".join(export_lines(log, [re.compile(pattern)])))
    assert replay(read_log(tmp_path / "out.jsonl")).result.wake_at == replay(log).result.wake_at


def test_a_secret_goes_from_signals_failed_tries_and_schemas(clock, tmp_path):
    failures = [OSError("SECRET-1")]

    def guard(event: h.BeforeToolCallEvent):
        return h.Ask("Sure?", timeout=60) if event.tool_use["name"] == "book" else None

    @tool(retry_strategy=ToolRetryStrategy(initial_delay=0))
    def book() -> None:
        if failures:
            raise failures.pop()

    async def settle(flow, text):
        await flow.step("book", book)
        schema = {"type": "object", "description": "SECRET-2"}
        await asyncio.gather(flow.wait("b", "SECRET-b", output_type=schema), flow.wait("c"))

    agent = Agent(workflow=settle, name="settle", hooks=[guard], store=tmp_path / "a.db", session_id="it")
    with agent:
        [asked] = agent("go").interrupts
        agent.signal("SECRET-a", "SECRET-3")
        agent.signal("SECRET-b", {"SECRET-4": 1}, idempotency_key="SECRET-5")
        agent.resume({asked.id: True})
        agent.signal("SECRET-a", ["SECRET-6"], idempotency_key="SECRET-7")
    out = tmp_path / "out.jsonl"
    elsai_here(
        "export", "it", "--store", tmp_path / "a.db", "--redact", r"SECRET-\w", "--redact", "60", "-o", out
    )
    assert "SECRET" not in out.read_text()
    assert json.loads(out.read_text().splitlines()[-1])["content"]["value"] == ["[redacted]"]
    elsai_here("import", out, "--store", tmp_path / "b.db")
    with open_store(tmp_path / "b.db") as store:
        assert [wait.signal for wait in replay(read_log(store, "it")).result.waits] == ["c"]


# Moving and erasing


@pytest.fixture
def move(tmp_path):
    """Gives a session in one store, and a function that moves it into another under a new name."""
    with open_store(tmp_path / "a.db") as source, open_store(tmp_path / "b.db") as target:

        def begin(workflow):
            def moved():
                elsai_here("export", "it", "--store", tmp_path / "a.db", "-o", tmp_path / "it.jsonl")
                elsai_here(
                    "import", tmp_path / "it.jsonl", "--store", tmp_path / "b.db", "--session", "moved"
                )
                return Agent(workflow=workflow, name="job", store=target, session_id="moved")

            return Agent(workflow=workflow, name="job", store=source, session_id="it"), moved

        yield begin


async def waits_a_day(flow, text):
    try:
        return await flow.wait("paid", timeout=DAY)
    except ExpiredError:
        return "expired"


@pytest.mark.parametrize(("after", "outcome"), [(HOUR, "forty"), (2 * DAY, "expired")])
def test_an_import_sleeps_until_it_is_resumed_and_a_signal_keeps_its_time(clock, move, after, outcome):
    agent, moved = move(waits_a_day)
    agent("go")
    clock.shift(after)
    agent.signal("paid", "forty")
    clock.shift(9 * DAY)
    copy = moved()
    work(copy)
    assert status(copy) == "sleeping"
    assert str(copy.resume()) == outcome


def test_an_imported_answer_that_was_in_time_still_is(clock, move):
    async def asks(flow, text):
        return await flow.ask("sure", "Sure?", timeout=DAY)

    agent, moved = move(asks)
    [asked] = agent("go").interrupts
    agent.submit(answers={asked.id: True})
    clock.shift(9 * DAY)
    assert moved().resume().output is True


def test_an_imported_signal_goes_to_the_prompt_that_it_was_for(clock, move):
    agent, moved = move(waits_a_day)
    agent.submit("dropped", idempotency_key="dropped")
    agent.signal("paid", "for nobody")
    agent.withdraw("dropped")
    agent.submit("later", due=3 * DAY, idempotency_key="later")
    agent.signal("paid", "for the later one")
    agent.submit("sooner")
    copy = moved()
    copy.submit("last", due=9 * DAY)
    for _ in range(3):
        work(copy)
        clock.shift(2 * DAY)
    assert [each.text for each in of_type(copy, h.WorkflowEndedEvent)] == ["expired", "for the later one"]


def test_a_signal_that_was_taken_before_a_move_counts_once_after_it(move):
    async def counts(flow, text):
        return [await flow.wait(f"paid-{number}", "paid") for number in range(2)]

    agent, moved = move(counts)
    agent("go")
    agent.signal("paid", 1, idempotency_key="first")
    agent.resume()
    copy = moved()
    copy.signal("paid", 1, idempotency_key="first")
    copy.signal("paid", 2, idempotency_key="second")
    assert copy.resume().output == [1, 2]


def test_erasing_takes_the_timer_and_the_signals_that_wait(clock, local_store):
    def session():
        return Agent(workflow=waits_a_day, name="job", store=local_store, session_id="it")

    session()("go")
    session().signal("paid", "forty")
    local_store.erase("it")
    clock.shift(9 * DAY)
    assert list(local_store.due_logs(["job"], 9)) == []
    with pytest.raises(ConfigError, match="There is no log"):
        session().signal("paid", "fifty")
    session()("again")
    work(session())
    assert stored_result(session()).stop_reason == "sleeping"
