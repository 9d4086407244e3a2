"""What is particular to A2A, mostly through the official client."""

import json
from base64 import urlsafe_b64encode
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
import time_machine
from a2a import types
from a2a.utils import errors
from google.protobuf.json_format import ParseDict

from elsai import Agent, Flow, Worker
from elsai.errors import ExpiredError
from elsai.hooks import BeforeToolCallEvent
from elsai.tools import Tool
from tests.server import tenants, waiter
from tests.server.desk import OPERATOR, STORY, Obedient, agents, ledger, mounted
from tests.server.protocols.a2a_adapter import (
    Peer,
    notice_of,
    parts_of,
    questions_in,
    state_of,
    task_after,
    text_of,
)
from tests.server.protocols.office import make_app
from tests.server.serving import client_of, in_a_thread, said
from tests.support import wait_until

AT_ONCE = {"returnImmediately": True}
CARD = "/agents/desk/a2a/.well-known/agent-card.json"
VERSION = {"A2A-Version": "1.0"}


async def twice(flow: Flow, text: str) -> dict:
    try:
        first = await flow.ask("first", "Pay?", timeout=timedelta(days=3))
    except ExpiredError:
        first = "expired"
    return {"first": first, "second": await flow.ask("second", "Really?")}


async def nap(flow: Flow, text: str) -> str:
    await flow.sleep("nap", float(text))
    return "Awake."


def office():
    patient = Agent(Obedient(), tools=[waiter.track], name="patient")
    return make_app(
        "log.db",
        [Agent(workflow=twice, name="twice"), Agent(workflow=nap, name="nap"), patient],
        show_tools=["search"],
    )


@pytest.fixture
def url(folder):
    with in_a_thread(office()) as url:
        yield url
        Path("go").touch()


def peer(url, user="ada", agent="desk", **options):
    return Peer(url, {"x-user": user}, agent, **options)


def http(url, method, path, user="ada", **options):
    with client_of(url, user) as client:
        return client.request(method, path, **options)


def conversation(url, context, user="ada"):
    return said(http(url, "GET", f"/agents/desk/sessions/{context}", user).json()["messages"])


def once_it_is(state, client, task):
    wait_until(lambda: state_of(client.get(task["id"])) == state)
    return client.get(task["id"])


def states_in(events):
    return [
        state_of(each.get("task") or each["statusUpdate"]) for each in events if "artifactUpdate" not in each
    ]


# The card


def test_the_card_is_valid_and_is_only_for_those_who_are_logged_in(url):
    card = ParseDict(http(url, "GET", CARD).json(), types.AgentCard())
    assert (card.name, card.description) == ("desk", "Answers about orders.")
    assert card.capabilities.streaming and not card.capabilities.push_notifications
    assert card.default_output_modes == ["text/plain"]
    assert http(url, "GET", CARD, user=None).status_code == 401
    assert http(url, "GET", CARD.replace("desk", "nobody")).status_code == 404


def test_the_card_leads_to_the_agent_under_a_mount_and_behind_a_proxy(folder):
    odd = Agent(Obedient(), name="büro 2?")
    with in_a_thread(mounted(make_app("log.db", [odd], allowed_hosts=["127.0.0.1", "ai.test"]))) as url:
        assert text_of(peer(f"{url}/api", agent="büro 2%3F").send("Hi.")) == "Hi."
        proxies = {
            "https://ai.test:8443": {"host": "ai.test:8443", "x-forwarded-proto": "https, http"},
            "http://outer.test": {"x-forwarded-host": "outer.test, inner.test"},
        }
        for origin, headers in proxies.items():
            [interface] = http(url, "GET", f"/api{CARD}", headers=headers).json()["supportedInterfaces"]
            assert interface["url"] == f"{origin}/api/agents/desk/a2a"


def test_a2a_is_off_until_it_is_asked_for(folder):
    with in_a_thread(make_app("log.db", protocols=[])) as url:
        assert http(url, "GET", CARD).status_code == 404


# Tasks


def test_a_message_with_no_context_counts_once_and_its_id_cannot_be_used_for_another(url):
    ada = peer(url)
    task = ada.send("Hi.", messageId="m")
    assert ada.send("Hi.", messageId="m") == task == ada.get(task["id"])
    assert peer(url, streaming=True).send("Hi.", messageId="m", contextId=task["contextId"]) == task
    with pytest.raises(errors.InvalidParamsError, match="used for another request"):
        ada.send("Bye.", messageId="m")
    assert conversation(url, task["contextId"]) == ["Hi.", "Hi."]
    assert ada.send("Hi.")["contextId"] != task["contextId"]
    assert text_of(peer(url, "abe").send("Mine.", messageId="m")) == "Mine."


def test_an_earlier_task_can_be_got_until_it_is_rewound_or_erased(url):
    ada = peer(url)
    tasks = [
        ada.send(text, contextId="a:b/c", messageId=text) for text in ("One.", "fail", "Three.", "Four.")
    ]
    assert list(map(state_of, tasks)) == ["COMPLETED", "FAILED", "COMPLETED", "COMPLETED"]
    assert [ada.get(task["id"]) for task in tasks] == tasks

    http(url, "POST", "/agents/desk/sessions/a:b/c/rewind", json={"before": 3})
    later = ada.send("Five.", contextId="a:b/c")
    assert [ada.get(task["id"]) for task in (*tasks[:2], later)] == [*tasks[:2], later]
    for task_id in (tasks[2]["id"], tasks[3]["id"], "3:a:b/c", "6:a:b/c"):
        with pytest.raises(errors.TaskNotFoundError):
            ada.get(task_id)
    with pytest.raises(errors.TaskNotFoundError):
        ada.send("Three.", contextId="a:b/c", messageId="Three.")

    http(url, "DELETE", "/agents/desk/sessions/a:b/c")
    ada.send("Anew.", contextId="a:b/c")
    with pytest.raises(errors.TaskNotFoundError):
        ada.get(tasks[0]["id"])


def test_a_tasks_history_is_its_own_and_as_long_as_is_asked_for(url):
    mirror = peer(url, agent="mirror")
    mirror.send("Earlier.", contextId="s")
    photo = {"raw": "iVBORw0KGgo=", "mediaType": "image/png", "filename": "cat.png"}
    task = mirror.send([photo, {"text": "Whose?"}], contextId="s", messageId="m")
    prompt, reply = task["history"]
    assert (prompt["messageId"], prompt["parts"]) == ("m", [photo, {"text": "Whose?"}])
    assert mirror.get(task["id"], history_length=1)["history"] == [reply]
    assert "history" not in mirror.get(task["id"], history_length=0)


@pytest.mark.parametrize("prompt", ["Hi.", "flaky", "call search", "fail"])
def test_a_stream_adds_up_to_the_task_that_is_got_afterwards(url, prompt):
    events = peer(url, streaming=True).events(prompt)
    streamed = task_after(events)
    got = peer(url).get(streamed["id"])
    assert (text_of(streamed), streamed["status"]) == (text_of(got), got["status"])
    assert ("A false start" in json.dumps(events)) == (prompt == "flaky")
    assert ("Searching" in json.dumps(events)) == (prompt == "call search")
    assert "SECRET" not in json.dumps([events, got])


@pytest.mark.parametrize("prompt", ["draft-replace", "draft-retry", "draft-stop", "draft-hush"])
def test_what_a_guard_has_rejected_is_in_no_stream_and_no_history(url, prompt):
    guarded = peer(url, agent="guarded", streaming=True)
    events = guarded.events(prompt)
    assert "SECRET" not in json.dumps([events, guarded.get(events[0]["task"]["id"])])


def test_the_operator_gets_a_callers_task_with_the_cause_of_its_failure(url):
    task = peer(url).send("fail", contextId="s")
    name = task["id"].partition(":")[0]
    assert "SECRET failure" in notice_of(Peer(url, OPERATOR).get(f"{name}:desk/ada/s"))
    for task_id in (task["id"], f"{name}:desk/ada/s", "1:s"):
        for act in (
            peer(url, "abe").get,
            peer(url, "abe").cancel,
            peer(url, "abe", streaming=True).subscribe,
        ):
            with pytest.raises(errors.TaskNotFoundError):
                act(task_id)


def test_a_tenants_operator_begins_tasks_only_in_contexts_that_the_server_names(folder):
    with in_a_thread(tenants.make_app(tenants.make_desk("log.db"))) as url:
        sam, gus = Peer(url, tenants.as_("sam")), Peer(url, tenants.as_("gus"))
        task = sam.send("Hi.", messageId="m")
        assert text_of(sam.send("Again.", contextId=task["contextId"])) == "Again."
        assert text_of(gus.send("Mine.", messageId="m")) == "Mine."
        for context in (task["contextId"], "my-own"):
            with pytest.raises(errors.InvalidParamsError, match="no contextId"):
                gus.send("Hi.", contextId=context)


def test_a_subscriber_gets_the_task_and_all_of_the_reply_that_is_being_written(url):
    ada = peer(url, streaming=True)
    task = peer(url).send("story", AT_ONCE)
    wait_until(ledger)
    assert state_of(task) == state_of(ada.get(task["id"])) == "WORKING"
    events = ada.subscribe(task["id"], lambda event: "artifactUpdate" in event and Path("go").touch())
    assert (text_of(task_after(events)), states_in(events)) == (STORY, ["WORKING", "COMPLETED"])
    with pytest.raises(errors.UnsupportedOperationError):
        ada.subscribe(task["id"])


def test_a_cancel_touches_only_its_own_task(url):
    ada = peer(url)
    done = ada.send("Hi.", contextId="s")
    running, dropped, kept = [ada.send(text, AT_ONCE, contextId="s") for text in ("story", "No.", "Yes.")]
    wait_until(ledger)
    assert list(map(state_of, (running, dropped, kept))) == ["WORKING", "SUBMITTED", "SUBMITTED"]

    with pytest.raises(errors.TaskNotCancelableError):
        ada.cancel(done["id"])
    assert state_of(ada.cancel(dropped["id"])) == "CANCELED"
    assert [state_of(ada.get(each["id"])) for each in (running, kept)] == ["WORKING", "SUBMITTED"]
    assert state_of(ada.cancel(running["id"])) == state_of(ada.cancel(running["id"])) == "CANCELED"
    assert text_of(once_it_is("COMPLETED", ada, kept)) == "Yes."
    assert conversation(url, "s") == ["Hi.", "Hi.", "story", "Once upon", "Yes.", "Yes."]


def test_a_task_that_was_cancelled_in_line_stays_so_when_its_message_is_repeated(url):
    ada = peer(url)
    ada.send("story", AT_ONCE, contextId="s")
    ada.cancel(ada.send("No.", AT_ONCE, contextId="s", messageId="m")["id"])
    assert state_of(ada.send("No.", contextId="s", messageId="m")) == "CANCELED"


def test_a_task_waits_its_turn_and_is_told_only_its_own_reply(url):
    peer(url).send("call ship", AT_ONCE, contextId="s")
    events = peer(url, streaming=True).events("Next.", contextId="s", on_event=lambda _: Path("go").touch())
    assert states_in(events) == ["SUBMITTED", "WORKING", "COMPLETED"]
    assert "Done." not in json.dumps(events)
    assert text_of(task_after(events)) == "Next."


def test_only_so_many_tasks_wait_in_a_context(url):
    with client_of(url) as client:
        replies = [
            client.post(
                "/agents/desk/a2a", json=sending("story", AT_ONCE, messageId=str(number)), headers=VERSION
            )
            for number in (*range(22), 20)
        ]
    assert [reply.status_code for reply in replies] == [200] * 21 + [429, 200]


# Questions and waits


def test_a_yes_counts_once_though_another_question_has_come_since(url):
    boss = peer(url, "boss", "twice")
    task = boss.send("Go.", messageId="prompt")
    assert state_of(task) == "INPUT_REQUIRED"
    assert notice_of(task).startswith("Pay? The question expires at")
    assert boss.get(task["id"]) == boss.send("Go.", messageId="prompt") == task

    for _ in range(2):
        assert notice_of(boss.send("Yes", taskId=task["id"], messageId="a")).startswith("Really?")
    for message_id in ("a", "prompt"):
        with pytest.raises(errors.InvalidParamsError, match="used for another request"):
            boss.send("no", taskId=task["id"], messageId=message_id)
    for _ in range(2):
        ended = boss.send("no", taskId=task["id"], messageId="b")
        assert parts_of(ended, "output") == [{"data": {"first": True, "second": False}}]
    with pytest.raises(errors.UnsupportedOperationError, match="has ended"):
        boss.send("yes", taskId=task["id"])


def test_a_bare_yes_is_not_taken_for_a_question_that_has_replaced_an_expired_one(folder):
    with in_a_thread(office()) as url:
        task = peer(url, "boss", "twice").send("Go.")
    with time_machine.travel(timedelta(days=4)), in_a_thread(office()) as url:
        boss = peer(url, "boss", "twice")
        wait_until(lambda: "Really?" in json.dumps(boss.get(task["id"])))
        with pytest.raises(errors.UnsupportedOperationError, match="by its id"):
            boss.send("yes", taskId=task["id"])
        [question] = questions_in(boss.get(task["id"]))
        ended = boss.send([{"data": {"answers": {question["id"]: True}}}], taskId=task["id"])
    assert parts_of(ended, "output") == [{"data": {"first": "expired", "second": True}}]


def test_an_answer_touches_only_its_own_task(url):
    boss = peer(url, "boss")
    earlier = boss.send("Hi.", contextId="s")
    task = boss.send("call refund", contextId="s")
    by_its_id = [{"data": {"answers": {questions_in(task)[0]["id"]: True}}}]
    for answer in ("yes", by_its_id):
        with pytest.raises(errors.UnsupportedOperationError):
            boss.send(answer, taskId=earlier["id"])
    with pytest.raises(errors.UnsupportedOperationError, match=task["id"]):
        boss.send("yes", contextId="s")
    with pytest.raises(errors.InvalidParamsError, match="only an answer"):
        boss.send("yes, but only half", taskId=task["id"])
    with pytest.raises(errors.InvalidRequestError, match="only with true or false"):
        boss.send([{"data": {"answers": {questions_in(task)[0]["id"]: {"replace": {}}}}}], taskId=task["id"])
    assert boss.get(task["id"]) == task
    assert state_of(boss.cancel(task["id"])) == "CANCELED"
    assert ledger() == []


def test_a_subscriber_stays_until_somebody_else_has_answered(url):
    task = peer(url).send("call refund", contextId="s")
    assert (state_of(task), notice_of(task)) == (
        "INPUT_REQUIRED",
        "The run waits for somebody else's answer.",
    )
    [question] = questions_in(task)
    for answer in ("yes", [{"data": {"answers": {question["id"]: True}}}]):
        with pytest.raises(errors.InvalidRequestError):
            peer(url).send(answer, taskId=task["id"])

    def approve(event):
        if "task" in event:
            path = "/agents/desk/sessions/desk/ada/s/runs"
            http(url, "POST", path, json={"answers": {question["id"]: True}}, headers=OPERATOR)

    events = peer(url, streaming=True).subscribe(task["id"], approve)
    assert states_in(events) == ["INPUT_REQUIRED", "WORKING", "COMPLETED"]
    assert text_of(task_after(events)) == "Done."


def test_a_run_that_was_begun_in_another_way_goes_by_its_number(url):
    http(url, "POST", "/agents/desk/sessions/s/runs?wait=true", "boss", json={"prompt": "call refund"})
    with pytest.raises(errors.UnsupportedOperationError, match="The task 1:s waits"):
        peer(url, "boss").send("Hi.", contextId="s")
    assert text_of(peer(url, "boss").send("yes", taskId="1:s")) == "Done."


def test_a_task_that_waits_for_a_browsers_tool_says_so_and_takes_no_yes_for_its_result(folder):
    locate = Tool.from_schema("locate", "Ask the browser.", {}, client=True)
    with in_a_thread(make_app("log.db", [Agent(Obedient(), name="map", tools=[locate])])) as url:
        boss = peer(url, "boss", "map")
        task = boss.send("call locate")
        assert (state_of(task), "another client" in notice_of(task)) == ("INPUT_REQUIRED", True)
        with pytest.raises(errors.UnsupportedOperationError, match="no open question"):
            boss.send("yes", taskId=task["id"])


def test_a_request_waits_through_a_sleep(url):
    assert text_of(peer(url, agent="nap").send("0.2")) == "Awake."
    events = peer(url, agent="nap", streaming=True).events("1")
    assert states_in(events) == ["WORKING"] * 3 + ["COMPLETED"]
    assert events[1]["statusUpdate"]["metadata"] == {"stopReason": "sleeping"}


def test_a_task_sleeps_for_days_and_through_restarts(folder):
    with in_a_thread(office()) as url:
        task = peer(url, agent="nap").send(str(3 * 86400), AT_ONCE)
        wait_until(lambda: "metadata" in peer(url, agent="nap").get(task["id"]))
    with time_machine.travel(timedelta(days=2)), in_a_thread(office()) as url:
        asleep = peer(url, agent="nap").get(task["id"])
        assert (state_of(asleep), notice_of(asleep)) == (
            "WORKING",
            "The run is waiting, and will go on by itself.",
        )
    with time_machine.travel(timedelta(days=4)), in_a_thread(office()) as url:
        assert text_of(once_it_is("COMPLETED", peer(url, agent="nap"), task)) == "Awake."


def test_a_subscriber_to_a_sleeping_task_hears_of_its_cancel(url):
    patient = peer(url, agent="patient", streaming=True)
    task = task_after(patient.events("call track", on_event=lambda event: "statusUpdate" in event))
    assert "SECRET" not in json.dumps(task)

    def cancel(event):
        if "task" in event:
            http(url, "POST", f"/agents/patient/sessions/{task['contextId']}/cancel")

    assert states_in(patient.subscribe(task["id"], cancel))[-1] == "CANCELED"


def test_a_task_that_is_rewound_in_its_sleep_is_gone_for_a_request_that_waits(url):
    session = "/agents/patient/sessions/s"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(peer(url, agent="patient").send, "call track", contextId="s")
        wait_until(lambda: http(url, "GET", session).json().get("status") == "sleeping")
        http(url, "POST", f"{session}/rewind", json={})
        with pytest.raises(errors.TaskNotFoundError):
            waiting.result()


def test_a_stuck_task_says_so_and_can_be_cancelled(folder):
    with in_a_thread(
        make_app("log.db", [Agent(Obedient(), name="shop", hooks=[guard], tools=[waiter.track])])
    ) as url:
        task = task_after(peer(url, agent="shop", streaming=True).events("call track", on_event=is_a_status))
    unguarded = Agent(Obedient(), name="shop", tools=[waiter.track])
    with time_machine.travel(timedelta(days=2)), in_a_thread(make_app("log.db", [unguarded])) as url:
        shop = peer(url, agent="shop", streaming=True)
        stuck = task_after(shop.subscribe(task["id"]))
        assert (state_of(stuck), notice_of(stuck)) == ("WORKING", "The run stopped: suspended.")
        assert shop.get(task["id"])["status"] == stuck["status"]
        assert state_of(shop.cancel(task["id"])) == "CANCELED"


def guard(event: BeforeToolCallEvent):
    return None


def is_a_status(event):
    return "statusUpdate" in event


@pytest.mark.xdist_group("temporal")
def test_with_temporal_a_task_is_sent_answered_and_cancelled_though_no_order_is_taken_at_once(
    folder, temporal, database
):
    with in_a_thread(make_app(database, temporal=temporal.address)) as url, agents(database)[0] as desk:
        boss = peer(url, "boss")
        task = boss.send("call refund", AT_ONCE)
        assert state_of(boss.get(task["id"])) == "SUBMITTED"
        with Worker([desk], temporal=temporal.address):
            once_it_is("INPUT_REQUIRED", boss, task)
            assert state_of(boss.cancel(boss.send("call refund")["id"])) == "CANCELED"
        for _ in range(2):
            assert state_of(boss.send("yes", AT_ONCE, taskId=task["id"], messageId="a")) == "WORKING"
        with Worker([desk], temporal=temporal.address):
            assert text_of(boss.send("yes", taskId=task["id"], messageId="a")) == "Done."
    assert len(ledger()) == 1


# Parts, and what cannot be honoured


def sending(parts="Hi.", configuration=None, **fields):
    parts = [{"text": parts}] if isinstance(parts, str) else parts
    message = {"messageId": "m", "contextId": "s", "role": "ROLE_USER", "parts": parts, **fields}
    return calling("SendMessage", message=message, configuration=configuration or {})


def calling(method, **params):
    return {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}


def test_data_and_files_reach_the_model(url):
    image = b"\x89PNG\r\n\x1a\n\xfb\xff"
    parts = [
        {"data": {"order": 7}},
        {"raw": urlsafe_b64encode(image).decode().rstrip("="), "mediaType": "image/png"},
        {"raw": "YSxi", "mediaType": "text/csv; charset=utf-8", "filename": "orders.csv"},
    ]
    reply = http(url, "POST", "/agents/mirror/a2a", json=sending(parts), headers=VERSION).json()
    assert text_of(reply["result"]["task"]) == f'{{"order":7}} | {image.hex()} | orders.csv'


def test_typed_output_is_text_for_a_client_that_takes_no_data(url):
    task = peer(url, agent="typed").send('{"order": 7, "city": "Oslo"}', {"acceptedOutputModes": ["text/*"]})
    [part] = parts_of(task, "output")
    assert json.loads(part["text"])["order"] == 7


REFUSED = [
    (-32003, sending(configuration={"taskPushNotificationConfig": {"url": "http://127.0.0.1:1"}})),
    (-32003, calling("CreateTaskPushNotificationConfig", taskId="1:s")),
    (-32003, calling("ListTaskPushNotificationConfigs", taskId="1:s")),
    (-32004, sending([{"url": "http://127.0.0.1:1/cat.png", "mediaType": "image/png"}])),
    (-32004, sending(referenceTaskIds=["1:another"])),
    (-32004, calling("ListTasks")),
    (-32004, calling("GetExtendedAgentCard")),
    (-32005, sending([{"raw": "YSxi", "mediaType": "audio/wav"}])),
    (-32005, sending([{"raw": "YSxi"}])),
    (-32005, sending([{"text": "Hi.", "mediaType": "application/x-unknown"}])),
    (-32005, sending(configuration={"acceptedOutputModes": ["image/png", "application/json"]})),
    (-32001, sending("yes", taskId="1:s")),
    *((-32001, calling("GetTask", id=each)) for each in ("", "x", "1:", "0:s", "1:\n", "9" * 5000 + ":s")),
    (-32601, calling("message/send")),
    (-32602, sending(taskId="1:another")),
    (-32602, sending([])),
    (-32602, sending(" ")),
    (-32602, sending([{}])),
    (-32602, sending([{"text": "Hi.", "data": {}}])),
    (-32602, sending([{"raw": "not base64!", "mediaType": "image/png"}])),
    (-32602, sending([{"raw": "YSxi!!!!", "mediaType": "text/plain"}])),
    (-32602, sending([{"data": json.loads("[" * 200 + "]" * 200)}])),
    (-32602, sending(role="ROLE_AGENT")),
    (-32602, sending(messageId="")),
    (-32602, sending(contextId="s" * 201)),
    (-32602, sending(context_id="s")),
    (-32602, sending(configuration={"blocking": False})),
    (-32602, sending(configuration={"historyLength": -1})),
    (-32602, calling("GetTask", id="1:s", tenant="globex")),
    (-32602, calling("GetTask") | {"params": ["1:s"]}),
]


def test_what_cannot_be_honoured_gets_a2as_own_error_and_stores_nothing(url):
    with client_of(url) as client:
        for code, body in REFUSED:
            response = client.post("/agents/desk/a2a", json=body, headers=VERSION)
            reply = response.json()
            assert (response.status_code, reply["id"], reply.get("error", {}).get("code")) == (
                200,
                7,
                code,
            ), body
        assert client.get("/agents/desk/sessions").json()["sessions"] == []


def test_a_request_that_is_not_a2a_1_gets_an_error_in_json_rpcs_shape(url):
    def refused(content, path="desk", user="ada", **headers):
        headers = {"content-type": "application/json"} | VERSION | headers
        given = {name: value for name, value in headers.items() if value is not None}
        response = http(url, "POST", f"/agents/{path}/a2a", user, content=content, headers=given)
        return response.status_code, response.json()["error"]["code"]

    body = json.dumps(sending())
    for version in (None, "0.3", "1.1", "2.0"):
        assert refused(body, **{"A2A-Version": version}) == (200, -32009)
    assert refused(body[:-1]) == refused(body.replace("[", "[" * 10**5)) == (200, -32700)
    assert refused(f"[{body}]") == refused(body.replace("2.0", "1.0")) == (200, -32600)
    assert refused(body, **{"content-type": "text/plain"}) == (415, -32005)
    assert refused(body, user=None) == (401, -32000)
    assert refused(body, "nobody") == (404, -32000)
