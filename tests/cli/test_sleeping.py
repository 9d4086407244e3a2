"""Runs that wait for a time, a signal or an expiry, at the command line."""

import json
import signal
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from elsai import Agent, Worker, tool
from elsai.agent import AgentConfig, ModelRetryStrategy
from elsai.errors import ExpiredError, ModelThrottledError
from elsai.stores._open import open_store
from elsai.testing import ScriptedModel
from elsai.tools import ToolRetryStrategy
from tests.cli.test_live import on_a_terminal
from tests.support import elsai_here, wait_until
from tests.waiting.conftest import clock  # noqa: F401

pytestmark = pytest.mark.usefixtures("folder")

STORE = ".elsai/log.db"
AGENT = "tests.cli.test_sleeping:agent"
DAY = timedelta(days=1)
TIMEOUTS = {"ask": DAY, "hurry": 0.3, "dither": 2}


@tool(retry_strategy=ToolRetryStrategy(initial_delay=3600, max_delay=3600))
def book() -> str:
    raise ConnectionError("The bank is down.")


async def follow_orders(flow, text):
    """Each word of the prompt is a step."""
    results = []
    for word in text.split():
        if word == "nap":
            await flow.sleep(word, DAY)
        elif word == "blink":
            await flow.sleep(word, 0.3)
        elif word == "book":
            await flow.step(word, book)
        elif word == "delegate":
            await flow.step(word, Agent(workflow=follow_orders, name="helper"), "nap")
        elif word in TIMEOUTS:
            try:
                results.append(await flow.ask(word, "Pay?", timeout=TIMEOUTS[word]))
            except ExpiredError:
                results.append("expired")
        else:
            results.append(await flow.wait(word, output_type=int if word == "count" else None))
    return f"Got {results!r}."


agent = Agent(workflow=follow_orders, name="clerk")
nameless = Agent(workflow=follow_orders)


def run(prompt, *options, log="s", code=3):
    return elsai_here("run", AGENT, prompt, "--session", log, *options, code=code)


def work():
    elsai_here("worker", AGENT, "--once")


def shown(log="s"):
    return elsai_here("show", log).stdout


def status():
    with open_store(STORE) as store:
        return store.head("s").listed_status


@pytest.mark.usefixtures("clock")
def test_a_run_that_sleeps_says_until_when_and_what_wakes_it():
    done = run("nap", "--store", "other.db")
    assert done.stdout == ""
    assert "Sleeping: step nap sleeps until 2031-03-04 09:00:00 UTC" in done.stderr
    assert f"elsai worker {AGENT} --store other.db" in done.stderr

    other = "tests.cli.test_sleeping:nameless"
    said = elsai_here("run", other, "nap", "--session", "n", code=3).stderr
    assert "No worker will wake it, since its agent has no name." in said
    assert f"elsai resume {other} n --wait" in said
    assert "No worker will wake it" in shown("n")
    assert "(needs a resume)" in elsai_here("ls").stdout


def test_resume_and_chat_leave_it_asleep_until_it_is_due(clock):  # noqa: F811
    assert "Sleeping: step nap" in elsai_here("chat", AGENT, "--session", "s", input="nap\n", code=3).stderr
    result = json.loads(elsai_here("resume", AGENT, "s", "--json", code=3).stdout)
    assert (result["stop_reason"], result["wake_at"]) == ("sleeping", "2031-03-04T09:00:00Z")
    assert [wait["until"] for wait in result["waits"]] == ["2031-03-04T09:00:00+00:00"]
    assert json.loads(elsai_here("replay", "s", "--json").stdout)["result"]["waits"] == result["waits"]
    clock.shift(DAY)
    assert elsai_here("resume", AGENT, "s").stdout == "Got [].\n"


@pytest.mark.parametrize(
    ("arguments", "value"),
    [(["40"], 40), (["40", "--text"], "40"), (['"a"'], "a"), ([], None), (["-"], [1])],
)
def test_a_signals_value_is_json_unless_it_is_said_to_be_text(arguments, value):
    assert "elsai signal s paid VALUE" in run("paid").stderr
    assert "serves clerk" in elsai_here("signal", "s", "paid", *arguments, input="[1]\n").stderr
    assert elsai_here("resume", AGENT, "s").stdout == f"Got {[value]!r}.\n"


def test_a_signal_counts_once_and_a_bad_one_is_refused():
    run("count")
    for value, why in (("forty", "--text"), ("[" * 100_000, "JSON"), ('"40"', "not valid")):
        assert why in elsai_here("signal", "s", "count", value, code=2).stderr
    elsai_here("signal", "s", "count", "1", "--idempotency-key", "k")
    work()
    elsai_here("signal", "s", "count", "1", "--idempotency-key", "k")
    assert "other content" in elsai_here("signal", "s", "count", "2", "--idempotency-key", "k", code=2).stderr
    assert "no invocation" in elsai_here("signal", "s", "count", "2", code=2).stderr
    assert shown().count("SignalReceived") == 1


@pytest.mark.usefixtures("clock")
def test_show_has_the_signals_that_wait_as_text():
    run("nap")
    elsai_here("signal", "s", "<b>", "\x1b[2J\x9b\nStuck: no", "--text")
    assert 'Waiting: signal: "<b>": "\\u001b[2J\\x9b\\nStuck: no"\n' in shown()
    work()
    assert shown().splitlines()[-3:] == [
        "Sleeping: step nap sleeps until 2031-03-04 09:00:00 UTC",
        'Held: signal "<b>": "\\u001b[2J\\x9b\\nStuck: no"',
        "A worker that serves clerk wakes it.",
    ]
    elsai_here("export", "s", "-o", "s.jsonl")
    assert "Sleeping: step nap" in shown("s.jsonl")
    assert "is cancelled" in elsai_here("cancel", "s").stdout
    assert 'cancelled; unused signals: "<b>"' in shown()


@pytest.mark.usefixtures("clock")
@pytest.mark.parametrize(
    ("prompt", "listed", "line"),
    [
        ("paid", 'signal "paid"', 'Sleeping: step paid waits for the signal "paid"'),
        ("ask", "an answer, until 2031-03-0", "expires at 2031-03-04 09:00:00 UTC"),
        ("book", "a retry, until 2031-03-0", "to try again, since try 1 failed: ConnectionError"),
        ("delegate", "a timer, until 2031-03-0", "sleeps until 2031-03-04 09:00:00 UTC (log "),
    ],
)
def test_ls_and_show_say_what_a_run_waits_for(prompt, listed, line):
    elsai_here("submit", "clerk", prompt, "--session", "s")
    work()
    assert listed in elsai_here("ls", "--agent", "clerk").stdout
    assert "needs a resume" not in elsai_here("ls").stdout
    *_, what, who = shown().splitlines()
    assert line in what
    assert who == "A worker that serves clerk wakes it."


def test_a_log_that_was_let_go_of_for_a_backoff_is_not_abandoned(clock):  # noqa: F811
    model = ScriptedModel([ModelThrottledError("Busy.")])
    strategy = ModelRetryStrategy(initial_delay=3600, max_delay=3600)
    busy = Agent(model, name="busy", store=STORE, config=AgentConfig(retry_strategy=strategy))
    busy.session("s").submit("Hi.")
    Worker([busy]).run(once=True)
    assert "a retry, until" in elsai_here("ls", "--status", "sleeping").stdout
    assert [info.status for info in busy.store.logs()] == ["sleeping"]
    assert "Sleeping: the model call waits until" in shown()


def test_an_imported_prompt_is_not_run_by_another_tenants_agent_of_the_same_name():
    Agent(ScriptedModel([]), name="desk", labels={"tenant": "a"}, store=STORE).session("s").submit("Hi.")
    elsai_here("export", "s", "-o", "s.jsonl")
    elsai_here("import", "s.jsonl", "--store", "other.db")
    other = Agent(ScriptedModel(["Hello."]), name="desk", labels={"tenant": "b"}, store="other.db")
    elsai_here("submit", "desk", "--retry", "--session", "s", "--store", "other.db")
    Worker([other]).run(once=True)
    assert other.store.head("s").seq == 0


def test_a_sleeping_log_is_unfinished_and_its_sleep_is_no_latency(clock):  # noqa: F811
    run("nap")
    [listed] = json.loads(elsai_here("ls", "--status", "sleeping", "--json").stdout)
    assert listed["wake_at"] == "2031-03-04T09:00:00+00:00"
    assert "is sleeping" in elsai_here("rm", "--agent", "clerk", "--yes", code=1).stderr
    clock.shift(DAY)
    work()
    total = json.loads(elsai_here("stats", "--json").stdout)["total"]
    assert (total["runs"], total["failures"], total["latency_ms"]["p50"]) == (1, 0, 0)


def test_a_late_answer_is_refused(clock):  # noqa: F811
    paused = run("ask", "--json")
    assert "It expires at 2031-03-04 09:00:00 UTC." in paused.stderr
    [asked] = json.loads(paused.stdout)["interrupts"]
    clock.shift(DAY)
    assert "came too late" in elsai_here("resume", AGENT, "s", "--approve", asked["id"], code=2).stderr


def test_with_wait_it_stays_for_a_time_and_an_expiry():
    assert run("blink hurry", "--wait", code=0).stdout == "Got ['expired'].\n"


@pytest.fixture
def staying(monkeypatch):
    """Starts a command, and gives its process once it says that it stays."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    processes = []

    def start(*arguments):
        command = [sys.executable, "-m", "elsai", *arguments, "--session", "s", "--wait"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        processes.append(process := subprocess.Popen(command, text=True, **pipes))
        assert any(line.startswith("Staying") for line in process.stderr)
        return process

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def test_it_goes_on_at_a_signal_also_if_a_worker_gets_there_first(staying):
    process = staying("run", AGENT, "first second")
    elsai_here("signal", "s", "first", "1")
    assert any(line.startswith("Staying") for line in process.stderr)
    process.send_signal(signal.SIGSTOP)
    elsai_here("signal", "s", "second", "2")
    elsai_here("submit", "clerk", "nap", "--session", "s")
    work()
    process.send_signal(signal.SIGCONT)
    answer, steps = process.communicate(timeout=60)
    assert (process.returncode, answer) == (0, "Got [1, 2].\n")
    assert "the signal came, with 2" in steps


def test_ctrl_c_while_it_stays_leaves_the_run_asleep(staying):
    process = staying("run", AGENT, "nap")
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 3
    assert status() == "sleeping"


def test_a_cancel_from_elsewhere_ends_the_stay(staying):
    process = staying("run", AGENT, "nap")
    elsai_here("cancel", "s")
    assert process.wait(60) == 130


def test_submit_with_wait_stays_through_a_sleep():
    with Worker([Agent(workflow=follow_orders, name="clerk", store=STORE)]):
        assert elsai_here("submit", "clerk", "blink", "--wait").stdout == "Got [].\n"
        assert "It expires at" in elsai_here("submit", "clerk", "ask", "--wait", code=3).stderr


def test_a_late_answer_at_the_terminal_is_refused_and_the_run_goes_on(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    with on_a_terminal("run", AGENT, "dither", "--session", "s") as terminal:
        terminal.expect("It expires at")
        with Worker([Agent(workflow=follow_orders, name="clerk", store=STORE)]):
            wait_until(lambda: status() == "end_turn")
        terminal.type("y\n")
        terminal.expect("came too late")
        terminal.expect("Got ['expired'].")


def test_a_misspelt_signal_is_not_said_to_wake_the_run():
    run("paid")
    said = elsai_here("signal", "s", "payed").stderr
    assert 'The run waits for "paid"' in said and "wakes" not in said
