"""A server for two tenants, and logs of every kind for either."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from starlette.testclient import TestClient

from elsai import Agent, Wait
from elsai.hooks import InterruptEvent
from elsai.server import Operator, create_app
from elsai.server._protocols.optional import MODULES
from elsai.subscribers import DurableSubscriber
from tests.server.desk import TOKEN, Obedient, refund, search
from tests.support import wait_until

LOGINS = {
    "sam": Operator("sam", labels={"tenant": "acme"}),
    "sue": Operator("sue", labels={"tenant": "acme"}, may_answer=lambda *about: is_a_refund(*about)),
    "gus": Operator("gus", labels={"tenant": "globex"}),
    "ada": {"caller": "ada", "tenant": "acme"},
    "abe": {"caller": "abe", "tenant": "acme"},
    "bob": {"caller": "bob", "tenant": "globex"},
}


def is_a_refund(labels, info, interrupt):
    return interrupt.tool_use["name"] == "refund" and info.labels["caller"] == "ada"


def authenticate(request):
    """A key is its owner's name, in a header or a cookie."""
    key = request.headers.get("authorization", "").removeprefix("Bearer ")
    return LOGINS.get(key or request.cookies.get("key"))


def as_(name):
    return {"authorization": f"Bearer {name}"}


def nap(order: int) -> Wait:
    """Wait for a day."""
    return Wait(until=datetime.now(UTC) + timedelta(days=1), signal="up")


def tell_the_crm(event, context):
    if event.session_id.endswith("undelivered"):
        raise ConnectionError("The CRM is down.")


def make_desk(store):
    clerk = Agent(Obedient(), tools=[refund], name="clerk")
    crm = DurableSubscriber("crm", tell_the_crm, event_type=InterruptEvent)
    tools = [search, refund, nap, clerk.as_tool()]
    return Agent(Obedient(), tools=tools, name="desk", store=store, subscribers=[crm])


def make_app(desk, **options):
    defaults = {"token": TOKEN, "authenticate": authenticate, "max_caller_requests": 10**6}
    return create_app([desk], protocols=list(MODULES), **defaults | options)


@contextmanager
def served(store, **options):
    """Give a client with no socket, and the agent that it reaches."""
    with make_desk(store) as desk, TestClient(make_app(desk, **options), "http://127.0.0.1") as client:
        yield client, desk


def run(client, caller, session, prompt):
    path = f"/agents/desk/sessions/{session}/runs?wait=true"
    response = client.post(path, json={"prompt": prompt}, headers=as_(caller))
    assert response.status_code == 200, response.text
    return response.json()


def wait_for_a_failed_delivery(store, log):
    wait_until(lambda: any(each.error for each in store.deliveries(log)))


def listed(client, who, query=""):
    return [row["session_id"] for row in client.get(f"/console/logs{query}", headers=as_(who)).json()["logs"]]
