"""Replies, against the schemas that the server gives for them."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from jsonschema import Draft202012Validator
from starlette.testclient import TestClient

from elsai import Agent, Wait
from elsai.server import create_app
from elsai.tools import Tool
from tests.server.desk import OPERATOR, TOKEN, Obedient, authenticate, refund, search
from tests.server.serving import events_in

SESSION = "/agents/{agent}/sessions/{session}"


def nap(order: int) -> Wait:
    """Wait for a day."""
    return Wait(until=datetime.now(UTC) + timedelta(days=1), signal="up")


@pytest.fixture
def client(folder):
    locate = Tool.from_schema("locate", "Say where.", {"type": "object"}, client=True)
    desk = Agent(Obedient(), tools=[search, refund, nap, locate], name="desk")
    app = create_app(
        [desk],
        token=TOKEN,
        authenticate=authenticate,
        may_answer=lambda labels, info, interrupt: labels["caller"] == "boss",
        show_tools=["search", "nap"],
    )
    with TestClient(app, "http://127.0.0.1") as client:
        yield client


def test_every_reply_has_a_schema_and_every_schema_a_name(client):
    described = client.get("/openapi.json").json()
    operations = [operation for path in described["paths"].values() for operation in path.values()]
    assert len({operation["operationId"] for operation in operations}) == len(operations)
    for operation in operations:
        for status, response in operation["responses"].items():
            assert status == "204" or [bool(each["schema"]) for each in response["content"].values()] == [
                True
            ]
    for name, schema in described["components"]["schemas"].items():
        Draft202012Validator.check_schema(schema)
        assert re.fullmatch(r"_?[A-Z][A-Za-z]+", name)
    assert described["components"]["schemas"]["Question"]["properties"]["input"]["additionalProperties"]
    assert described["components"]["schemas"]["_UiMessage"]["properties"]["parts"]["type"] == "array"


@pytest.mark.parametrize("who", [{"x-user": "ada"}, {"x-user": "boss"}, OPERATOR])
def test_replies_fit_their_schemas_and_have_no_other_field(client, who):
    described = client.get("/openapi.json").json()
    for schema in described["components"]["schemas"].values():
        schema["additionalProperties"] = False
    seen = set()

    def call(method, path, body=None, query="", headers=who):
        url = path.format(agent="desk", session="s", signal="up") + query
        response = client.request(method, url, json=body, headers=headers)
        status = str(response.status_code) if response.is_success else "4XX"
        (content,) = described["paths"][path][method]["responses"][status]["content"].values()
        seen.add((method, path, status))
        if "x-data-schema" not in content:
            Draft202012Validator(content["schema"] | described).validate(response.json())
        elif who != OPERATOR:  # whose stream has the log's events
            for _, item in events_in(response):
                Draft202012Validator(content["x-data-schema"] | described).validate(item)

    for prompt in ("call search", "fail", "call refund nap locate", "call nap locate"):
        call("post", f"{SESSION}/runs", {"prompt": prompt}, "?wait=true")
        call("post", f"{SESSION}/messages", {"prompt": "Also."})
        call("get", SESSION)
        call("get", "/agents/{agent}/ai-sdk/{session}/messages")
        call("get", f"{SESSION}/stream")
        call("post", f"{SESSION}/feedback", {"score": 1})
        call("post", SESSION + "/signals/{signal}", {})
        call("post", f"{SESSION}/cancel")
    call("post", f"{SESSION}/rewind", {})
    call("get", f"{SESSION}/stream")
    call("post", f"{SESSION}/runs", {"prompt": "Hi."})
    call("get", "/agents/{agent}/sessions")
    call("delete", SESSION)

    successes = {
        (method, path, status)
        for path, operations in described["paths"].items()
        for method, operation in operations.items()
        for status in operation["responses"]
        if "/sessions" in path and status != "4XX" and (who == OPERATOR or "signals" not in path)
    }
    assert successes <= seen
