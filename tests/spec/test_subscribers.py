"""Durable subscribers and webhooks in agent files."""

import json
import traceback
from pathlib import Path

import jsonschema
import pytest
from standardwebhooks import Webhook

from elsai import load_agent
from elsai.errors import ConfigError
from elsai.testing import ScriptedModel, tool_call
from tests.delivery.conftest import clock  # noqa: F401
from tests.delivery.support import OLD_SECRET, SECRET, backlogs, webhook_receiver
from tests.loopback import failure
from tests.support import ROOT, elsai_here
from tests.waiting.support import HOUR, work

TOKEN = "t0ken-of-the-url"
WEBHOOK = {"type": "webhook", "name": "crm", "url": "${HOOK_URL}", "secret": "${HOOK_SECRET}"}
OWN = {"type": "durable", "name": "crm", "use": "./code.py:note"}
CODE = """
from elsai.hooks import AfterToolCallEvent
from elsai.subscribers import DurableSubscriber

def refund(amount: int) -> str:
    return "Refunded."

def note(event: AfterToolCallEvent, context):
    Notebook("notes.txt")(event)

class Notebook:
    def __init__(self, path):
        self.path = path

    def __call__(self, event):
        with open(self.path, "a") as notes:
            print(event.tool_use["input"]["amount"], file=notes)

built = DurableSubscriber("crm", note)
"""


@pytest.fixture(autouse=True)
def receiver(folder, monkeypatch):
    Path("code.py").write_text(CODE)
    with webhook_receiver() as running:
        monkeypatch.setenv("HOOK_URL", f"{running.url}/{TOKEN}")
        monkeypatch.setenv("HOOK_SECRET", SECRET)
        yield running


def write(subscriber, path="a.json", **keys):
    document = {"name": "desk", "tools": ["./code.py:refund"], "subscribers": [subscriber]} | keys
    Path(path).write_text(json.dumps(document, indent=1))
    return document


def refunder(subscriber, **keys):
    schema = json.loads((ROOT / "specs" / "agent.schema.json").read_text("utf-8"))
    jsonschema.validate(write(subscriber, **keys), schema)
    model = ScriptedModel([tool_call("refund", amount=5), tool_call("refund", amount=500), "Done."])
    return load_agent("a.json", model=model)


def test_what_a_file_with_no_name_leaves_goes_only_to_a_worker_of_that_file(clock, receiver):  # noqa: F811
    with webhook_receiver(is_listening=False) as down:
        write(WEBHOOK | {"url": down.url}, "orders.json", name=None)
        agent = load_agent("orders.json", model=ScriptedModel(["Done."]), store="logs.db")
        agent("go")
    write(WEBHOOK, "hiring.json", name=None)
    clock.shift(HOUR)
    work(load_agent("hiring.json", name="hiring", store="logs.db"))
    assert receiver.requests == []
    assert [each.agent for each in agent.store.deliveries()] == ["orders"]


def test_a_webhook_takes_its_address_and_secrets_from_variables(receiver):
    options = {
        "secret": ["${HOOK_SECRET}", OLD_SECRET],
        "event_type": ["AfterToolCallEvent", "ToolStartedEvent"],
        "when": "tool_use.input.amount > 100",
        "content": True,
        "timeout": "1m",
    }
    refunder(WEBHOOK | options)("go")
    for secret in (SECRET, OLD_SECRET):
        bodies = [Webhook(secret).verify(each.raw, each.headers) for each in receiver.requests]
        assert [each["type"] for each in bodies] == ["ToolStartedEvent", "AfterToolCallEvent"]
        assert {each["data"]["event"]["tool_use"]["input"]["amount"] for each in bodies} == {500}
    assert {each.path for each in receiver.requests} == {f"/{TOKEN}"}


def test_a_condition_on_all_events_tests_their_type_first(receiver):
    refunder(WEBHOOK | {"when": "type == 'AfterInvocationEvent' and stop_reason == 'end_turn'"})("go")
    assert [each.json["type"] for each in receiver.requests] == ["AfterInvocationEvent"]


@pytest.mark.parametrize(
    ("subscriber", "noted"),
    [
        (OWN, "5 500"),
        (OWN | {"when": "tool_use.input.amount > 100 and outcome == 'ran'"}, "500"),
        (
            OWN
            | {
                "use": "./code.py:Notebook",
                "options": {"path": "notes.txt"},
                "event_type": "ToolStartedEvent",
            },
            "5 500",
        ),
        ("./code.py:built", "5 500"),
    ],
)
def test_a_function_of_ones_own_may_be_durable(subscriber, noted):
    agent = refunder(subscriber)
    agent("go")
    assert Path("notes.txt").read_text().split() == noted.split()
    assert [each.name for each in agent.log[0].subscribers] == ["crm"]


def test_a_condition_that_fails_keeps_the_events_until_the_file_is_mended(clock):  # noqa: F811
    with refunder(OWN | {"when": "tool_use.input.euros > 100"}, store="logs.db") as agent:
        agent("go")
        assert "euros" in backlogs(agent.store, "desk")[0].error
    assert not Path("notes.txt").exists()
    clock.shift(HOUR)
    with refunder(OWN | {"when": "tool_use.input.amount > 100"}, store="logs.db") as agent:
        work(agent)
    assert Path("notes.txt").read_text() == "500\n"


def test_a_worker_may_have_a_file_both_as_an_agent_and_as_a_sub_agent(clock, receiver):  # noqa: F811
    receiver.answers.appendleft(failure(500, "No."))
    with refunder(WEBHOOK | {"event_type": "AfterInvocationEvent"}, store="logs.db") as desk:
        desk("go")
        write("console", "boss.json", name="boss", tools=[{"agent": "a.json"}])
        clock.shift(HOUR)
        work(desk, load_agent("boss.json", model=ScriptedModel([]), store=desk.store))
        assert (len(receiver.requests), backlogs(desk.store, "desk")) == (2, [])


def test_validate_shows_neither_the_address_nor_the_secret_and_has_no_warning():
    write(WEBHOOK, model={"use": "elsai.testing:ScriptedModel", "options": {"replies": []}})
    assert elsai_here("validate", "a.json").output == "a.json is valid. Tools: refund.\n"


def test_verify_needs_no_secret(monkeypatch, receiver):
    with refunder(WEBHOOK, store="logs.db", session_id="t-7") as agent:
        agent("go")
    receiver.requests.clear()
    monkeypatch.delenv("HOOK_SECRET")
    elsai_here("verify", "a.json", "t-7")
    assert receiver.requests == []


@pytest.mark.parametrize(
    ("subscriber", "cause"),
    [
        ("webhook", "Say where to post"),
        ("durable", "Say what to call"),
        ({"type": "webhook", "name": "crm", "url": "${HOOK_URL}"}, r"\.secret .*missing"),
        (WEBHOOK | {"secret": "${NO_SUCH}"}, r"\.secret \(line \d+\): The variable NO_SUCH is not set"),
        (WEBHOOK | {"secret": "${HOOK_URL}"}, r"\.secret \(line \d+\): A webhook's secret is whsec_"),
        (WEBHOOK | {"secret": TOKEN}, "secret is whsec_"),
        (WEBHOOK | {"url": "${HOOK_SECRET}"}, r"\.url \(line \d+\): A webhook's URL is an HTTPS or HTTP"),
        (WEBHOOK | {"url": "x${HOOK_URL}"}, "URL is an HTTPS or HTTP"),
        (WEBHOOK | {"event_type": "Interrupt"}, r"\.event_type .*Did you mean 'InterruptEvent'"),
        (WEBHOOK | {"event_type": []}, "at least one"),
        (WEBHOOK | {"when": "outcome == 'ran'"}, r"\.when .*has no field 'outcome'"),
        (OWN | {"when": "outcom == 'ran'"}, "Did you mean 'outcome'"),
        (OWN | {"when": "outcome =="}, "is not an expression"),
        (OWN | {"use": "./code.py:nte"}, r"\.use .*Did you mean 'note'"),
        (OWN | {"name": ""}, "name is printable"),
    ],
)
def test_a_mistake_names_its_key_and_no_secret(subscriber, cause):
    write(subscriber)
    with pytest.raises(ConfigError, match=rf"subscribers\[0\].*{cause}") as raised:
        load_agent("a.json", model=ScriptedModel([]))
    shown = "".join(traceback.format_exception(raised.value))
    assert TOKEN not in shown and SECRET not in shown
