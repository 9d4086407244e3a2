"""Every route of the OpenAPI document, as somebody who is to see no sign of acme's logs.

Two servers have the same store, but for those logs. Each gets the same requests, which name them, and must
give the same replies. A new route is walked as it is, unless it takes something that `values_for` lacks.
If it serves a new kind of data, add some in `give_acme_logs_of_every_kind`, or the last test fails.
"""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import pytest

from elsai import Agent
from elsai.errors import LogFormatError
from elsai.server._protocols.console.changes import TOPICS
from elsai.stores import SQLiteStore
from tests.server import direct
from tests.server.protocols.mcp_support import mcp_event_ids, mcp_messages
from tests.server.serving import ag_ui, ai_sdk, ai_sdk_answer
from tests.server.tenants import as_, make_app, run, served, wait_for_a_failed_delivery
from tests.support import wait_until

NEEDED = ("id", "question", "wait", "A2A-Version")  # in the query or the headers
EMPTY_BAR = re.compile(r',?\{"since":"…","before":"…","figures":\{"runs":0,[^}]*\}\},?')  # each hour adds one
MADE_UP = re.compile(
    r"\d{4}-\d\d-\d\dT[\d:.]+(Z|\+00:00)|(console|fork)-[0-9a-f]{16}"
    r'|chatcmpl-[0-9a-f]+|"created":\d+'
)

ABOUT_NO_LOG = {
    "GET /",
    "GET /health",
    "GET /openapi.json",
    "GET /console/operator",
    "GET /console/static/{file}",
    "GET /console/chat-terms/{agent}",
    "GET /agents/{agent}/a2a/.well-known/agent-card.json",
    "GET /v1/models",
    "GET /v1/models/{agent}",
}
SAYS_NOTHING = {
    "POST /console/retry",  # test_operators.py has what it does
    "POST /console/changes",  # until something changes, as in test_changes.py
}
ABOUT_OTHER_THINGS = {  # which test_automation.py gives to each tenant
    *(f"GET /console/{name}" for name in ("schedules", "stuck", "budgets", "notes")),
    "POST /console/forget",
}
ABOUT_NOTES = {"GET /agents/{agent}/notes", "DELETE /agents/{agent}/notes/{note}"}  # see tests/notes


class Target(NamedTuple):
    log: str
    question: str


class Stores(NamedTuple):
    folder: Path
    targets: list[Target]


def values_for(name, target):
    """Give the values to try for a parameter, or for a body of this schema. The first is the usual one."""
    log, question = target
    return {
        "agent": ["desk"],
        "session": [log, log.rpartition("/")[2]],
        "X-Session-Id": [log, log.rpartition("/")[2]],
        "id": [log],
        "question": [question],
        "signal": ["up"],
        "note": ["0123456789ab"],
        "wait": ["true"],
        "after": [1, 10**6],
        "Last-Event-ID": [1, *mcp_event_ids(log)],
        "receipt": ["unknown"],
        "seq": [1],
        "event": [1, 10**6],
        "Idempotency-Key": ["a-key"],
        "limit": [1, 2],
        "cursor": ["WyIyOTk5LTAxLTAxVDAwOjAwOjAwWiIsICJ6Il0="],
        "label": ["tenant=acme", "tenant=globex", "caller=ada"],
        "status": ["paused"],
        "tool": ["refund"],
        "text": ["call"],
        "errors": ["on"],
        "since": ["2020-01-01T00:00Z"],
        "before": ["2100-01-01T00:00Z", 2],
        "depth": [1],
        "max_score": [1],
        "forks": ["on"],
        "origin": ["fork", "trial"],
        "zone": ["Asia/Tokyo"],
        "by": ["agent", "label:tenant"],
        "sort": ["cost"],
        "order": ["ascending"],
        "page": [2],
        "_NoteName": [{"log": log, "id": "0123456789ab"}],
        "RunBody": [
            {"prompt": "Hi."},
            {"answers": {question: True}},
            {"results": {"call-1": {"result": 1}}},
            {"retry": True},
        ],
        "MessageBody": [{"prompt": "Also."}],
        "SignalBody": [{"value": 1}],
        "RewindBody": [{}],
        "FeedbackBody": [{"score": 0}],
        "AgUiBody": [ag_ui("Hi.", log)],
        "AiSdkBody": [ai_sdk("Hi.", log), ai_sdk_answer(question, log)],
        "OpenAiBody": [
            {"model": "desk", "messages": [{"role": "user", "content": text}]} for text in ("yes", "Hi.")
        ],
        "A2A-Version": ["1.0"],
        "A2aCall": [
            call for session in (log, log.rpartition("/")[2]) for call in a2a_calls(session, question)
        ],
        "McpMessage": mcp_messages(log, question),
        "_Fork": [{"log": log, "at": 1}, {"log": log, "at": 10**6}, {"log": log, "at": 1, "prompt": "Hi."}],
        "file": ["any/shared/dom.js"],
        "_Subject": [{"logs": [log], "topics": list(TOPICS), "seconds": 0}],
        "_LogAsSeen": [{"log": log, "run": 1}, {"log": log, "run": 9}],
        "_Rewind": [{"log": log, "run": 1, "before": 1}],
        "_Signal": [{"log": log, "run": 1, "wait": "wait-1"}],
        "_DeliveryName": [{"log": log, "subscriber": "crm", "agent": "desk"}],
        "_ChatPrompt": [{"agent": "desk", "log": log, "text": "Hi."}],
        "_ChatEdit": [{"agent": "desk", "log": log, "run": 1, "seen": 10**6}],
        "_QueuedPrompt": [{"agent": "desk", "log": log, "order": "none"}],
        "past": ['["2999-01-01T00:00:00Z", "z", 1]'],
        "index": [0],
    }[name]


def a2a_calls(context, question):
    """The cancel comes early, since whoever sees a task that sleeps would wait for it."""
    task = f"1:{context}"
    answer = {"messageId": "a", "taskId": task, "parts": [{"data": {"answers": {question: True}}}]}
    prompt = {"messageId": "p", "contextId": context, "parts": [{"text": "Hi."}]}
    calls = [
        *((method, {"id": task}) for method in ("GetTask", "CancelTask", "SubscribeToTask")),
        *(("SendMessage", {"message": {"role": "ROLE_USER", **each}}) for each in (answer, prompt)),
    ]
    return [{"jsonrpc": "2.0", "id": 1, "method": method, "params": params} for method, params in calls]


def requests_for(path, operation, target):
    """Yield the usual request, and then that with each other value in turn."""
    parameters = {each["name"]: each["in"] for each in operation.get("parameters", ())}
    if "requestBody" in operation:
        schema = operation["requestBody"]["content"]["application/json"]["schema"]["$ref"]
        parameters[schema.rpartition("/")[2]] = "body"
    values = {name: values_for(name, target) for name in parameters}
    needed = [name for name, place in parameters.items() if place in ("path", "body") or name in NEEDED]
    usual = {name: values[name][0] for name in needed}
    others = [usual | {name: value} for name in parameters for value in values[name]]
    if "X-Session-Id" in parameters:  # without which no body names a log
        others += [each | {"X-Session-Id": target.log} for each in others]
    for given in [usual, *(each for each in others if each != usual)]:
        places = {"path": {}, "query": {}, "header": {}, "body": {}}
        for name, value in given.items():
            places[parameters[name]][name] = value
        yield {
            "url": path.format_map({name: quote(value, safe="") for name, value in places["path"].items()}),
            "params": places["query"],
            "headers": {name: str(value) for name, value in places["header"].items()},
            "json": next(iter(places["body"].values()), None),
        }


def routes_in(document):
    return {
        f"{method.upper()} {path}": operation
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
    }


async def replies_to(app, who, routes, targets):
    """Give every reply, by its route and its request. Reading comes first, and deleting last."""
    replies = {}
    for route in sorted(routes, key=lambda route: ["GET", "POST", "PUT", "DELETE"].index(route.split()[0])):
        method, path = route.split()
        for request in (each for target in targets for each in requests_for(path, routes[route], target)):
            if (key := (route, json.dumps(request))) not in replies:
                request["headers"] |= as_(who)
                reply = await direct.request(app, method, **request)
                reply.headers.pop("content-length", None)
                replies[key] = reply._replace(text=EMPTY_BAR.sub("", MADE_UP.sub("…", reply.text)))
    return replies


def give_acme_logs_of_every_kind(client, desk):
    store = desk.store
    prompts = {
        "done": "call search",
        "failed": "fail",
        "asleep": "call nap",
        "undelivered": "call refund",
        "delegated": "call clerk",
        "damaged": "Hi.",
    }
    results = {f"desk/ada/{name}": run(client, "ada", name, prompt) for name, prompt in prompts.items()}
    wait_for_a_failed_delivery(store, "desk/ada/undelivered")

    variation = {"log": "desk/ada/asleep", "at": store.head("desk/ada/asleep").seq}
    fork = client.post("/console/fork", json=variation, headers=as_("sam"))
    assert fork.status_code == 202, fork.text

    chat = client.post("/console/chat", json={"agent": "desk", "text": "call refund"}, headers=as_("sam"))
    chat_log = chat.json()["log"]
    wait_until(lambda: store.head(chat_log).listed_status == "paused")
    desk.session(chat_log).resume({each.id: False for each in desk.session(chat_log).resume().interrupts})

    desk.session("queued", labels={"tenant": "acme"}).submit("Later.", due=3600)
    # These two get the other tenant's label, but as one that may change: after a run, and before any.
    late, early = desk.session("labelled-late"), desk.session()
    late("Hi.")
    for session in (late, early):
        session.label(tenant="globex")
        session("call clerk")

    asked = {log: result["interrupts"][0]["id"] for log, result in results.items() if result["interrupts"]}
    logs = [info.session_id for info in store.find(children=True) if "/bob/" not in info.session_id]
    wait_until(lambda: {each.session_id for each in store.deliveries()} == {"desk/ada/undelivered"})
    return [Target(log, asked.get(log, "q")) for log in sorted(logs)]


def damage(path, log):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE elsai_logs SET checksum = x'00' WHERE name = ?", [log.encode()])
    with SQLiteStore(path) as store, pytest.raises(LogFormatError):
        list(store.read(log))


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tenants")
    with SQLiteStore(folder / "without.db") as store, served(store) as (client, _):
        run(client, "bob", "done", "Hello.")
        run(client, "bob", "failed", "fail")
    shutil.copy(folder / "without.db", folder / "with.db")
    with SQLiteStore(folder / "with.db") as store, served(store) as (client, desk):
        targets = give_acme_logs_of_every_kind(client, desk)
    damage(folder / "with.db", "desk/ada/damaged")
    return Stores(folder, targets)


_copies = count()


def walk(stores, name, who, targets):
    """Give the replies of a server on a copy of a store, and what they have changed about those logs."""
    path = shutil.copy(stores.folder / name, f"{next(_copies)}.db")
    with SQLiteStore(path) as store, served(store) as (client, _):
        before = store.heads([each.log for each in targets])
        routes = routes_in(client.get("/openapi.json").json())
        replies = client.portal.call(replies_to, client.app, who, routes, targets)
        after = store.heads(before)
    return replies, [log for log in before if before[log] != after[log]]


def test_the_document_lists_every_route_that_the_app_has():
    with served(None) as (client, _):
        described = routes_in(client.get("/openapi.json").json())
    routes = make_app(Agent(name="desk"))._routes.routes
    assert set(described) == {
        f"{method} {route.path_format}" for route in routes for method in route.methods - {"HEAD"}
    }


@pytest.mark.parametrize("who", ["gus", "abe", "nobody"])
def test_no_route_tells_anothers_log_from_one_that_does_not_exist(folder, stores, who):
    """Gus is another tenant's operator, and Abe is another caller of the same tenant."""
    replies, changed = walk(stores, "with.db", who, stores.targets)
    expected, created = walk(stores, "without.db", who, stores.targets)
    assert {key: (reply, expected[key]) for key, reply in replies.items() if reply != expected[key]} == {}
    assert changed == created == []


def test_the_walk_reaches_those_logs_on_every_route_for_whoever_may_see_them(folder, stores):
    """Else a request that is refused for its form would pass for one that gives nothing away."""
    targets = [each for each in stores.targets if re.search("undelivered$|asleep$|^fork-", each.log)]
    telling = set()
    for who in ("sam", "ada"):
        replies, changed = walk(stores, "with.db", who, targets)
        expected, _ = walk(stores, "without.db", who, targets)
        telling |= {route for (route, request), reply in replies.items() if reply != expected[route, request]}
        assert changed
    assert {
        route for route, _ in replies
    } - telling == ABOUT_NO_LOG | SAYS_NOTHING | ABOUT_OTHER_THINGS | ABOUT_NOTES
