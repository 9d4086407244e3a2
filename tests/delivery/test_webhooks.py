"""Webhooks, as a receiver that follows the standard gets them."""

import logging
import socket
import threading
import traceback
from base64 import b64encode
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import httpx2
import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from elsai import Agent, tool
from elsai.errors import ConfigError
from elsai.hooks import AfterInvocationEvent, AfterToolCallEvent, Deny, Event, InterruptEvent
from elsai.subscribers import WebhookSubscriber
from elsai.testing import ScriptedModel, tool_call
from tests.delivery.support import OLD_SECRET, SECRET, TAKEN, adder, backlogs, webhook_receiver
from tests.loopback import Answer, failure
from tests.support import add, of_type
from tests.waiting.support import DAY, HOUR, work

TOKEN = "t0ken-of-the-url"


@pytest.fixture
def receiver():
    with webhook_receiver() as running:
        yield running


def poster(url, store=None, *, event_type=AfterInvocationEvent, secret=SECRET, labels=None, **options):
    webhook = WebhookSubscriber("crm", url, secret=secret, event_type=event_type, **options)
    return adder(None, store, subscribers=[webhook], labels=labels)


def verified(request, secret=SECRET):
    return Webhook(secret).verify(request.raw, request.headers)


def bodies(receiver):
    return [verified(request) for request in receiver.requests]


@contextmanager
def raw_receiver(respond):
    """Gives the URL of a server that has `respond` write to its first connection."""

    def serve():
        with suppress(OSError), listener.accept()[0] as connection:
            respond(connection, connection.recv(65536))
            while connection.recv(65536):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def test_every_event_arrives_signed_and_in_order_on_one_connection(receiver):
    with poster(receiver.url, event_type=None) as agent:
        agent("go")
        assert [(each["type"], each["data"]["seq"]) for each in bodies(receiver)] == [
            (type(event).__name__, event.seq) for event in agent.log
        ]
        assert len({request.headers["webhook-id"] for request in receiver.requests}) == len(agent.log)
        assert (backlogs(agent.store), len(receiver.sockets)) == ([], 1)
    assert receiver.hung_up.wait(30)


def test_the_body_has_ids_labels_and_a_tool_calls_name_and_outcome(receiver):
    agent = poster(receiver.url, event_type=AfterToolCallEvent, labels={"tenant": "acme"})
    agent("go")
    [event], [body] = of_type(agent, AfterToolCallEvent), bodies(receiver)
    assert (body["type"], datetime.fromisoformat(body["timestamp"])) == ("AfterToolCallEvent", event.time)
    assert body["data"] == {
        "session_id": agent.session_id,
        "invocation": 1,
        "seq": event.seq,
        "parent": None,
        "labels": {"tenant": "acme"},
        "call": 0,
        "child": None,
        "tool": "add",
        "outcome": "ran",
        "status": "success",
    }


def test_with_content_it_has_the_whole_event(receiver):
    agent = poster(receiver.url, event_type=None, content=True)
    agent("Grüße")
    assert [Event.from_dict(each["data"]["event"]) for each in bodies(receiver)] == agent.log


def test_without_content_nothing_that_a_person_a_model_or_a_tool_wrote_is_sent(receiver):
    @tool(approval=True)
    def look_up(text: str) -> str:
        raise ValueError("private")

    def broken(text):
        raise RuntimeError("private")

    calls = [tool_call("private"), tool_call("look_up", text="private"), tool_call("look_up", text="private")]
    helper = Agent(ScriptedModel([*calls, "private"]), name="helper", tools=[look_up])

    async def flow(flow, text):
        await flow.step("private-step", helper, text)
        await flow.ask("private-question", "private?")
        await flow.wait("private-wait", signal="private-signal")
        await flow.sleep("private-sleep", 0)
        await flow.step("private-failure", broken, text)

    agent = Agent(
        workflow=flow, name="boss", subscribers=[WebhookSubscriber("crm", receiver.url, secret=SECRET)]
    )
    agent("private", metadata={"private": "private"})
    for answer in (True, Deny("private"), True):
        agent.resume({agent.interrupts[0].id: answer}, metadata={"by": "private"})
    agent.signal("private-signal", "private", idempotency_key="private")
    work(agent)
    agent.state.set("private", "private")
    assert of_type(agent, AfterInvocationEvent)[0].stop_reason == "error"
    assert sum(each["data"]["parent"] is None for each in bodies(receiver)) == len(agent.log)
    assert [request.raw for request in receiver.requests if b"private" in request.raw] == []


def test_a_sub_agents_question_is_told_from_its_copy(receiver):
    child = adder(None, name="child", tools=[tool(add, approval=True)])
    webhook = WebhookSubscriber("crm", receiver.url, secret=SECRET, event_type=InterruptEvent)
    agent = Agent(
        ScriptedModel([tool_call("child", prompt="go")]), tools=[child.as_tool()], subscribers=[webhook]
    )
    [asked] = agent("go").interrupts
    by_parent = {each["data"]["parent"]: each["data"] for each in bodies(receiver)}
    assert (by_parent[None]["id"], by_parent[None]["tool"]) == (asked.id, "add")
    assert by_parent[None]["child"] == by_parent[agent.session_id]["session_id"]


def test_either_secret_verifies_while_one_replaces_the_other(receiver):
    poster(receiver.url, secret=[SECRET.rstrip("=") + "\n", OLD_SECRET])("go")
    [request] = receiver.requests
    assert verified(request) == verified(request, OLD_SECRET)
    with pytest.raises(WebhookVerificationError):
        verified(request, "whsec_" + b64encode(bytes(32)).decode())


@pytest.mark.parametrize("status", [301, 302, 307, 308, 400, 404, 429, 500])
def test_any_other_status_is_tried_again_with_the_same_id_and_a_fresh_timestamp(clock, receiver, status):
    receiver.answers.appendleft(failure(status, "No.", location=f"{receiver.url}/elsewhere"))
    agent = poster(receiver.url)
    agent("go")
    assert f"HTTP {status}" in backlogs(agent.store)[0].error
    clock.shift(HOUR)
    work(agent)
    first, second = receiver.requests
    assert (first.headers["webhook-id"], first.raw) == (second.headers["webhook-id"], second.raw)
    assert (second.path, verified(second)["data"]["stop_reason"]) == ("/", "end_turn")
    assert backlogs(agent.store) == []


def test_a_410_sets_the_logs_deliveries_aside_at_once(clock, receiver):
    receiver.answers.appendleft(failure(410, "Gone."))
    agent = poster(receiver.url)
    agent("one")
    agent("two")
    clock.shift(DAY)
    work(agent)
    assert ([each.is_set_aside for each in backlogs(agent.store)], len(receiver.requests)) == ([True], 1)


@pytest.mark.parametrize(("status", "as_a_date"), [(429, False), (503, True)])
def test_retry_after_is_kept_to_even_by_a_new_run(clock, receiver, status, as_a_date):
    wait = format_datetime(datetime.now(UTC) + 5 * HOUR, usegmt=True) if as_a_date else str(5 * 3600)
    receiver.answers.appendleft(failure(status, "Later.", retry_after=wait))
    agent = poster(receiver.url)
    agent("one")
    clock.shift(4 * HOUR)
    agent("two")
    work(agent)
    assert len(receiver.requests) == 1
    clock.shift(HOUR)
    work(agent)
    assert (len(receiver.requests), backlogs(agent.store)) == (3, [])


@pytest.mark.parametrize(
    ("wait", "longest"), [("soon", HOUR), ("nan", HOUR), ("-5", HOUR), ("9" * 30, 3 * DAY)]
)
def test_a_senseless_retry_after_does_not_stop_deliveries(clock, receiver, wait, longest):
    receiver.answers.appendleft(failure(429, "Later.", retry_after=wait))
    agent = poster(receiver.url)
    agent("go")
    clock.shift(longest)
    work(agent)
    assert (len(receiver.requests), backlogs(agent.store)) == (2, [])


def test_what_an_outage_has_left_arrives_in_order(clock, local_store):
    receiver = webhook_receiver(is_listening=False)
    agent = poster(receiver.url, local_store)
    agent("one")
    agent("two")
    clock.shift(DAY)
    work(agent)
    assert "cannot be reached" in backlogs(local_store)[0].error
    receiver.server_activate()
    with receiver:
        clock.shift(HOUR)
        work(agent)
    assert [each["data"]["invocation"] for each in bodies(receiver)] == [1, 2]


def hangs(connection, request):
    pass


def drips(connection, request):
    connection.sendall(b"HTTP/1.1 200 OK\r\nx-drip: ")
    while True:
        connection.sendall(b".")
        threading.Event().wait(0.01)


@pytest.mark.parametrize("respond", [hangs, drips])
def test_a_try_ends_at_its_deadline(respond):
    with raw_receiver(respond) as url:
        agent = poster(url, timeout=timedelta(seconds=0.2))
        agent("go")
    assert backlogs(agent.store)[0].error == "The receiver has not answered within 0.2 seconds."


@pytest.mark.parametrize("then", ["ping", "stall", "drop"])
@pytest.mark.parametrize("size", [1, 2**20])
def test_a_2xx_counts_though_its_body_never_ends(receiver, then, size):
    receiver.answers.appendleft(Answer(b"x" * size, headers={"content-encoding": "gzip"}, then=then))
    agent = poster(receiver.url, timeout=3600)
    agent("one")
    agent("two")
    assert (len(receiver.requests), backlogs(agent.store)) == (2, [])


@pytest.mark.parametrize(
    "response",
    [
        b"HTTP/1.1 200 ECHO\r\ncontent-length: 0\r\n\r\n",
        b"HTTP/1.1 500 ECHO\r\nx-path: ECHO\r\nconnection: close\r\n\r\nECHO",
        b"HTTP/1.1 308 Moved\r\nlocation: /moved/ECHO\r\ncontent-length: 0\r\n\r\n",
        b"HTTP/1.1 308 Moved\r\nlocation: http://127.0.0.1:ECHO\r\ncontent-length: 0\r\n\r\n",
        b"ECHO\r\n\r\n",
    ],
)
def test_neither_the_url_nor_the_secret_is_logged_or_stored_though_the_receiver_echoes(response, caplog):
    caplog.set_level(logging.DEBUG)
    heard = []

    def echo(connection, request):
        heard.append(request)
        connection.sendall(response.replace(b"ECHO", request.split()[1]))

    with raw_receiver(echo) as origin:
        url = origin.replace("//", f"//{TOKEN}:{TOKEN}@") + f"/{TOKEN}?key={TOKEN}"
        webhook = WebhookSubscriber("crm", url, secret=SECRET, event_type=AfterInvocationEvent)
        agent = adder(None, subscribers=[webhook])
        agent("go")
    assert b64encode(f"{TOKEN}:{TOKEN}".encode()) in heard[0]
    assert bool(backlogs(agent.store)) == (b" 200 " not in response)
    shown = f"{caplog.text} {backlogs(agent.store)} {agent.log} {webhook!r} {agent!r}"
    assert TOKEN not in shown and SECRET[6:] not in shown


def test_the_applications_own_requests_are_still_logged(receiver, caplog):
    caplog.set_level(logging.INFO)
    poster(receiver.url)("go")
    assert httpx2.post(f"{receiver.url}/mine", content=b"{}", trust_env=False).status_code == TAKEN.status
    assert "/mine" in caplog.text


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"url": f"ftp://127.0.0.1/{TOKEN}"}, "URL is"),
        ({"url": f"127.0.0.1/{TOKEN}"}, "URL is"),
        ({"url": f"http:///{TOKEN}"}, "URL is"),
        ({"url": f"http://127.0.0.1:{TOKEN}/"}, "URL is"),
        ({"url": f"http://127.0.0.1:99999/{TOKEN}"}, "URL is"),
        ({"url": f"http://127.0.0.1/ {TOKEN}"}, "URL is"),
        ({"url": None}, "URL is"),
        ({"name": f"http://127.0.0.1/{TOKEN}", "url": "crm"}, "name comes first"),
        ({"secret": TOKEN}, "whsec_ and then"),
        ({"secret": [SECRET, f"whsec_{TOKEN}"]}, "whsec_ and then"),
        ({"secret": "whsec_" + "A" * 41}, "whsec_ and then"),
        ({"secret": None}, "whsec_ and then"),
        ({"secret": "whsec_" + b64encode(bytes(23)).decode()}, "too short"),
        ({"secret": []}, "needs a secret"),
        ({"content": "no"}, "True or False"),
        ({"timeout": 0}, "timeout"),
        ({"event_type": "InterruptEvent"}, "not an event type"),
    ],
)
def test_a_mistake_is_refused_at_once_and_not_quoted(given, cause):
    with pytest.raises(ConfigError, match=cause) as raised:
        WebhookSubscriber(**{"name": "crm", "url": "http://127.0.0.1/", "secret": SECRET} | given)
    assert TOKEN not in "".join(traceback.format_exception(raised.value))


def test_a_worker_that_is_also_given_a_workflows_own_agent_posts_for_it(clock, receiver, tmp_path):
    receiver.answers.appendleft(failure(500, "No."))
    helper = poster(receiver.url, tmp_path / "logs.db")

    async def flow(flow, text):
        return await flow.step("add", helper, text)

    with Agent(workflow=flow, name="boss", store=helper.store) as boss:
        boss("go")
        clock.shift(HOUR)
        work(boss, helper)
        assert (len(receiver.requests), backlogs(boss.store)) == (2, [])
