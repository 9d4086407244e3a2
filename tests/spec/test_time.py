"""Sleeps, signals, deadlines, retries and `on_error` in agent files."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import jsonschema
import pytest
import time_machine

from elsai import hooks as h
from elsai import load_agent
from elsai.errors import ConfigError, ExpiredError, StepError
from elsai.testing import ScriptedModel, tool_call
from tests.mcp_http_server import McpOverHttp, Raw
from tests.support import ROOT, elsai_here, of_type, results
from tests.waiting.support import DAY, HOUR, assert_sound, status, stored_result, work

START = datetime(2031, 3, 3, 9, tzinfo=UTC)
GOES_ON = {"on_error": "continue"}
CODE = """
from pathlib import Path
from elsai import Agent, ToolContext, tool
from elsai.tools import ToolRetryStrategy

class Busy(Exception):
    pass

def echo(value=None):
    return value

def flaky(context: ToolContext, failures: int = 1, name: str = "tries"):
    with open(name, "a") as tries:
        print(context.idempotency_key, file=tries)
    if len(Path(name).read_text().split()) <= failures:
        raise Busy("Later.")
    return "Done."

patient = tool(flaky, retry_strategy=ToolRetryStrategy(initial_delay=0))
helper = Agent(name="helper")
"""


@pytest.fixture(autouse=True)
def clock(folder):
    Path("own.py").write_text(CODE)
    Path("plain.yaml").write_text("description: Plain.")
    with time_machine.travel(START, tick=False) as traveller:
        yield traveller


def loaded(*steps, model=None, **keys):
    document = {"name": "a", "store": "logs.db", "session_id": "s", **keys}
    if steps:
        document["steps"] = steps
    Path("a.yaml").write_text(json.dumps(document))
    return load_agent("a.yaml", model=model)


def echo(name, value, **more):
    return {"id": name, "use": "./own.py:echo", "with": {"value": value}, **more}


def flaky(name, failures=1, **more):
    return {"id": name, "use": "./own.py:flaky", "with": {"failures": failures, "name": name}, **more}


def tries(name):
    return Path(name).read_text().split()


def step_names(agent):
    return [step.name for event in of_type(agent, h.StepsRequestedEvent) for step in event.steps]


# Sleeping and waiting


@pytest.mark.parametrize(
    ("written", "prompt", "hours"),
    [
        ("3d", "Go.", 72),
        ("1.5h", "Go.", 1.5),
        (7200, "Go.", 2),
        ("${NO_SUCH_VARIABLE:-1w}", "Go.", 168),
        ("2031-03-03T12:00+01:00", "Go.", 2),
        ("{{ input }}d", "2", 48),
        ("{{ input }}", "3600", 1),
        ("{{ input }}", "2031-03-04T09:00Z", 24),
    ],
)
def test_a_step_sleeps_for_a_duration_or_until_a_moment(clock, written, prompt, hours):
    agent = loaded({"id": "nap", "sleep": written}, echo("after", "Awake."))
    assert agent(prompt).wake_at == START + hours * HOUR
    clock.shift(hours * HOUR)
    work(agent)
    assert str(stored_result(agent)) == "Awake."
    assert_sound(agent)


def test_a_template_that_gives_no_time_fails_the_run_whatever_on_error_says():
    agent = loaded({"id": "nap", "sleep": "{{ input }}", **GOES_ON})
    with pytest.raises(ConfigError, match=r"steps\[0\]\.sleep cannot be worked out: .* not 'soon'"):
        agent("soon")


def test_a_wait_in_a_loop_takes_one_signal_each_round():
    wait = {"id": "bid", "wait": "bid-{{ input }}", "output_schema": {"type": "integer"}}
    agent = loaded({"repeat": [wait], "until": "bid > 10", "max": 5})
    assert agent("7").stop_reason == "sleeping"
    with pytest.raises(ConfigError, match="integer"):
        agent.signal("bid-7", "plenty")
    for bid in (3, 20):
        agent.signal("bid-7", bid)
    work(agent)
    assert (stored_result(agent).output, step_names(agent)) == (20, ["bid[1]", "bid[2]"])
    assert_sound(agent)


def test_a_wait_for_each_item_gives_the_values_in_the_order_of_the_items():
    agent = loaded({"id": "votes", "wait": "vote-{{ item }}", "for_each": ["ada", "bo"]})
    agent("Go.")
    for voter, vote in (("bo", "no"), ("ada", "yes")):
        agent.signal(f"vote-{voter}", vote)
        work(agent)
    assert stored_result(agent).output == ["yes", "no"]
    assert_sound(agent)


def test_a_retry_waits_again_only_for_the_items_that_expired(clock):
    agent = loaded({"id": "votes", "wait": "{{ item }}", "timeout": "{{ item }}d", "for_each": [1, 2, 3]})
    agent("Go.")
    agent.signal("2", "early")
    clock.shift(3 * DAY)
    with pytest.raises(ExpiredError, match=r"votes\[0\]"):
        agent.resume()
    assert agent.resume(retry=True).stop_reason == "sleeping"
    for name in ("1", "3"):
        agent.signal(name, "late")
    assert agent.resume().output == ["late", "early", "late"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"sleep": "2d"}, {"sleep": "1h"}),
        ({"sleep": "2d"}, {"sleep": "2032-01-01T00:00Z"}),
        ({"wait": "paid", "timeout": "2d"}, {"wait": "paid", "timeout": "1h"}),
        ({"wait": "paid", "timeout": "2d"}, {"wait": "paid"}),
        ({"ask": "Ok?", "timeout": "2d"}, {"ask": "Ok?", "timeout": "9d"}),
        (
            echo("slow", 1, approval=True, approval_timeout="2d"),
            echo("slow", 1, approval=True, approval_timeout="1h"),
        ),
    ],
)
def test_the_logged_time_holds_when_the_file_is_edited(clock, before, after):
    loaded({"id": "slow", **before, **GOES_ON}, echo("last", "Over."))("Go.")
    edited = loaded({"id": "slow", **after, **GOES_ON}, echo("last", "Over."))
    clock.shift(DAY)
    assert edited.resume().stop_reason in ("sleeping", "interrupt")
    clock.shift(DAY)
    work(edited)
    assert str(stored_result(edited)) == "Over."


# on_error


@pytest.mark.parametrize("schema", [None, {"type": "object"}])
@pytest.mark.parametrize("ending", ["expired", "denied"])
def test_a_question_that_gets_no_yes_keeps_its_gate_shut(clock, schema, ending):
    gate = {"id": "ok", "ask": "Pay?", "timeout": "1d", "output_schema": schema, **GOES_ON}
    agent = loaded(gate, echo("pay", 1, **{"if": "ok"}), output="{{ errors.ok }}")
    [asked] = agent("Go.").interrupts
    assert asked.expires == START + DAY
    if ending == "expired":
        clock.shift(DAY)
        assert str(agent.resume()).startswith("Step 'ok' has expired")
    else:
        is_a_plain_no = schema is None
        assert (str(agent.resume({asked.id: False})) == "") == is_a_plain_no
    assert step_names(agent) == ["ok"]
    assert_sound(agent)


def test_errors_has_only_the_latest_failure_of_each_step():
    look = echo("look", ["{{ update }}", "{{ errors.update }}", "{{ errors | list }}"])
    agent = loaded({"repeat": [flaky("update", **GOES_ON), look], "until": "not errors", "max": 3})
    assert agent("Go.").output == ["Done.", "", []]
    first_look = of_type(agent, h.StepsRequestedEvent)[1].steps[0].input["value"]
    assert first_look == ["", "Step 'update[1]' failed: Busy: Later.", ["update"]]


def test_a_step_that_is_skipped_has_neither_the_value_nor_the_error_of_an_earlier_round():
    once = flaky("once", **GOES_ON, **{"if": "not errors.once"})
    assert loaded({"repeat": [once], "max": 2}, output=["{{ errors }}"])("Go.").output == [{}]


def test_a_failed_step_is_empty_in_place_of_its_earlier_value_and_keeps_its_place_in_a_parallel():
    fails_later = flaky("b", "{{ 9 if b else 0 }}", **GOES_ON)
    agent = loaded(
        {"repeat": [fails_later], "max": 2}, {"parallel": [flaky("c", **GOES_ON), echo("d", "{{ b }}")]}
    )
    assert agent("Go.").output == ["", ""]


def test_a_retry_leaves_a_failure_that_a_later_step_has_dealt_with():
    agent = loaded(flaky("card", **GOES_ON), flaky("cash", **{"if": "errors.card"}))
    with pytest.raises(StepError, match="cash"):
        agent("Go.")
    assert str(agent.resume(retry=True)) == "Done."
    assert (len(tries("card")), len(tries("cash"))) == (1, 2)


def test_a_cancel_is_no_error_to_go_on_from_and_a_retry_asks_again():
    agent = loaded({"id": "ok", "ask": "Pay?", **GOES_ON}, echo("other", 1, **{"if": "errors.ok"}))
    agent("Go.")
    agent.cancel()
    assert (status(agent), step_names(agent)) == ("cancelled", ["ok"])
    assert [asked.reason for asked in agent.resume(retry=True).interrupts] == ["Pay?"]


def test_a_step_may_be_named_errors_in_a_file_that_has_no_use_for_them():
    assert loaded(echo("errors", {"count": 2}), output="{{ errors.count }}")("Go.").output == 2


# Retries and approvals


@pytest.mark.parametrize(
    ("on", "count"), [(None, 3), ("./own.py:Busy", 3), (["KeyError", "./own.py:Busy"], 3), ("OSError", 1)]
)
def test_a_step_is_retried_under_one_key_after_the_named_exceptions(on, count):
    agent = loaded(flaky("pay", 9, retry={"max_attempts": 3, "initial_delay": "0s", "on": on}))
    with pytest.raises(StepError, match="Later"):
        agent("Go.")
    assert (len(tries("pay")), len(set(tries("pay")))) == (count, 1)


@pytest.mark.parametrize(
    ("entry", "outcome"),
    [
        ({"use": "./own.py:flaky", "retry": {"initial_delay": 0}}, "success"),
        ({"use": "./own.py:flaky", "retry": {"initial_delay": 0}, "schema": {"type": "object"}}, "success"),
        ({"use": "./own.py:patient", "timeout": "1m"}, "success"),
        ({"use": "./own.py:patient", "retry": False}, "error"),
    ],
)
def test_retry_on_a_tool_takes_the_place_of_its_own(entry, outcome):
    agent = loaded(model=ScriptedModel([tool_call("flaky"), "."]), tools=[entry])
    agent("Go.")
    assert [each for each, _ in results(agent)] == [outcome]


@pytest.mark.parametrize("entry", [{"use": "./own.py:echo"}, {"agent": "./plain.yaml"}])
def test_a_tools_approval_expires(entry):
    entry = entry | {"name": "act", "approval": True, "approval_timeout": "15m"}
    call = tool_call("act", prompt="Go.") if "agent" in entry else tool_call("act")
    [asked] = loaded(model=ScriptedModel([call]), tools=[entry])("Go.").interrupts
    assert asked.expires == START + timedelta(minutes=15)


@pytest.mark.parametrize("is_listed", [False, True])
def test_an_mcp_server_takes_both_options(is_listed):
    options = {"approval": True, "approval_timeout": "1d", "retry": {"initial_delay": 0}}
    with McpOverHttp() as server:
        Path("mcp.json").write_text(json.dumps({"mcpServers": {"bank": {"type": "http", "url": server.url}}}))
        entry = (
            {"mcp_config": "mcp.json", **options} if is_listed else {"mcp": {"url": server.url, **options}}
        )
        server.next["tools/call"].append(Raw(429))
        with loaded(model=ScriptedModel([tool_call("pay"), "."]), tools=[entry]) as agent:
            [asked] = agent("Go.").interrupts
            agent.resume({asked.id: True})
            assert (asked.expires, results(agent)) == (START + DAY, [("success", "Paid.")])


def test_the_other_durations_of_a_file_take_units_too():
    keys = {"limits": {"seconds": "2m"}, "retry_strategy": {"initial_delay": "1s", "max_delay": "1h"}}
    agent = loaded(model=ScriptedModel(["."]), **keys)
    agent("Go.")
    assert agent.log[0].limits["seconds"] == 120
    schema = jsonschema.Draft202012Validator(json.loads((ROOT / "specs" / "agent.schema.json").read_bytes()))
    assert schema.is_valid(keys) and not schema.is_valid({"limits": {"seconds": "2 minutes"}})


# Mistakes

MISTAKES = [
    ("sleep: 3 days", "sleep", "such as 90s, 15m or 3d, or a moment"),
    ("sleep: -1", "sleep", "zero or a positive number"),
    ("sleep: .nan", "sleep", "zero or a positive number"),
    ("sleep: true", "sleep", "not True"),
    ("sleep: 99999999999999d", "sleep", "at most 36,500 days"),
    ("sleep: 2031-03-04T09:00", "sleep", "has no time zone"),
    ("sleep: '{{ frist }}'", "sleep", "Unknown id 'frist'"),
    ("sleep: ${NO_SUCH_VARIABLE:-soon}", "sleep", "The variable in"),
    ("wait: ''", "wait", "A signal's name is printable text"),
    ('wait: "a\\tb"', "wait", "A signal's name is printable text"),
    ("wait: '{{ item }}'", "wait", "Unknown id 'item'"),
    ("wait: paid\ntimeout: 2031-03-04T09:00Z", "timeout", "such as 90s"),
    ("wait: paid\noutput_schema: {type: text}", "output_schema", "not a JSON Schema"),
    ("ask: Ok?\ntimeout: 1y", "timeout", "such as 90s"),
    ("ask: Ok?\non_error: contniue", "on_error", "Did you mean 'continue'"),
    ("ask: '{{ errors.first }}'", "ask", "no step has on_error: continue"),
    ("on_error: continue\nask: '{{ errors.first }}'", "ask", "errors.first names no step with on_error"),
    ("on_error: continue\nask: Ok?\nif: errors['c']", "if", "errors.c names no step with on_error"),
    ("agent: ./plain.yaml\nretry: true", "retry", "An agent takes no retry"),
    ("use: ./own.py:helper\nretry: {}", "retry", "An agent takes no retry"),
    ("use: ./own.py:echo\ntimeout: soon", "timeout", "such as 90s"),
    ("use: ./own.py:echo\nretry: {max_delay: 1x}", "retry.max_delay", "such as 90s"),
    ("use: ./own.py:echo\nretry: {max_attempts: 0}", "retry", "max_attempts must be"),
    ("use: ./own.py:echo\nretry: {attempts: 2}", "retry", "Did you mean 'max_attempts'"),
    ("use: ./own.py:echo\nretry: {on: Busy}", "retry.on", "'Busy' is no type of exception"),
    ("use: ./own.py:echo\nretry: {on: [print]}", "retry.on", "'print' is no type of exception"),
    ("approval_timeout: 1d\nuse: ./own.py:echo", "use", "needs no approval"),
]


@pytest.mark.parametrize(("keys", "key", "complaint"), MISTAKES)
def test_a_mistake_in_a_steps_last_key_is_found_with_its_line(keys, key, complaint):
    text = "steps:\n  - {id: first, ask: Ok}\n  - id: b\n    " + keys.replace("\n", "\n    ")
    Path("a.yaml").write_text(text)
    said = elsai_here("validate", "a.yaml", code=2).stderr
    assert f"steps[1].{key} (line {len(text.splitlines())}): " in said and complaint in said


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("steps:\n  - {id: errors, ask: Ok, on_error: continue}", r"id \(line 2\): .*Choose another id"),
        ("steps:\n  - {id: a, sleep: 1d, timeout: 1d}", r"\(line 2\): Unknown key 'timeout'"),
        ("tools:\n  - agent: ./plain.yaml\n    retry: true", r"retry \(line 3\): An agent takes no retry"),
        ("tools:\n  - mcp:\n      timeout: 1 h", r"mcp.timeout \(line 3\): Expected seconds"),
        ("name: a\nlimits: {seconds: 2 min}", r"limits.seconds \(line 2\): Expected seconds"),
    ],
)
def test_other_mistakes_have_their_lines(text, complaint):
    Path("a.yaml").write_text(text)
    with pytest.raises(ConfigError, match=complaint):
        load_agent("a.yaml")


# The example


def invoice():
    """Give it as a new process would."""
    return load_agent(ROOT / "specs" / "agents" / "invoice.yaml", store="logs.db", session_id="inv-7")


def pass_days(clock, days):
    for _ in range(days):
        clock.shift(DAY)
        work(invoice())


def transfers():
    with closing(sqlite3.connect("bank.db")) as bank:
        return bank.execute("SELECT invoice FROM transfers").fetchall()


def test_an_invoice_is_escalated_cools_off_is_paid_after_an_outage_and_is_confirmed(clock):
    invoice()("7")
    pass_days(clock, 7)
    [asked] = stored_result(invoice()).interrupts
    assert asked.reason == "Nobody has answered. Pay invoice 7?"
    assert invoice().resume({asked.id: True}).wake_at == START + 8 * DAY

    Path("outage").touch()
    pass_days(clock, 2)
    Path("outage").unlink()
    pass_days(clock, 5)
    assert (status(invoice()), transfers()) == ("sleeping", [("7",)])
    assert [wait.attempt for wait in of_type(invoice(), h.WaitStartedEvent) if wait.error] == [1, 2]

    invoice().signal("paid", {"euros": 40})
    work(invoice())
    assert str(stored_result(invoice())) == "Paid 40 euros."
    assert_sound(invoice())


@pytest.mark.parametrize(
    ("answer", "text"), [(True, "The bank has not confirmed transfer 7."), (False, "Refused.")]
)
def test_an_invoice_that_is_answered_in_time_is_not_escalated(clock, answer, text):
    [asked] = invoice()("7").interrupts
    invoice().resume({asked.id: answer})
    pass_days(clock, 8)
    assert (str(stored_result(invoice())), Path("bank.db").exists()) == (text, answer)
