"""The public routes, and their description."""

import inspect
import re
from collections.abc import Awaitable, Callable
from functools import cache
from http import HTTPStatus
from importlib.metadata import version
from typing import Any, NamedTuple, TypeAlias

import msgspec
from starlette.responses import Response

from elsai.server._ag_ui import AgUiBody, run_ag_ui
from elsai.server._ai_sdk import AiSdkBody, resume_ai_sdk, run_ai_sdk
from elsai.server._exchange import Exchange
from elsai.server._sessions import (
    MessageBody,
    RunBody,
    cancel_run,
    get_session,
    send_message,
    start_run,
    stream_session,
)

Handler: TypeAlias = Callable[[Exchange], Awaitable[Response]]

_JSON = "application/json"
_EVENTS = "text/event-stream"
_SESSION = "/agents/{agent}/sessions/{session}"


class Endpoint(NamedTuple):
    """One route. `gives` has the media type of each status that is no refusal."""

    method: str
    path: str
    handler: Handler
    gives: dict[int, str]
    body: type | None = None
    options: tuple[tuple[str, str, str], ...] = ()  # each one's place, name and type


ENDPOINTS = (
    Endpoint(
        "POST",
        f"{_SESSION}/runs",
        start_run,
        {202: _JSON, 200: _JSON},
        RunBody,
        (("query", "wait", "boolean"), ("header", "Idempotency-Key", "string")),
    ),
    Endpoint(
        "GET",
        f"{_SESSION}/stream",
        stream_session,
        {200: _EVENTS},
        None,
        (("query", "after", "integer"), ("header", "Last-Event-ID", "integer")),
    ),
    Endpoint("POST", f"{_SESSION}/messages", send_message, {202: _JSON}, MessageBody),
    Endpoint("POST", f"{_SESSION}/cancel", cancel_run, {202: _JSON}),
    Endpoint("GET", _SESSION, get_session, {200: _JSON}),
    Endpoint("POST", "/agents/{agent}/ag-ui", run_ag_ui, {200: _EVENTS}, AgUiBody),
    Endpoint("POST", "/agents/{agent}/ai-sdk", run_ai_sdk, {200: _EVENTS}, AiSdkBody),
    Endpoint("GET", "/agents/{agent}/ai-sdk/{session}/stream", resume_ai_sdk, {200: _EVENTS, 204: ""}),
)


@cache
def openapi() -> dict[str, Any]:
    """Describe the routes. It names no agent, and so needs no login."""
    bodies = [endpoint.body for endpoint in ENDPOINTS if endpoint.body is not None]
    references, schemas = msgspec.json.schema_components(bodies, ref_template="#/components/schemas/{name}")
    reference_to = dict(zip(bodies, references, strict=True))
    paths = {}
    for endpoint in ENDPOINTS:
        operation = _operation_of(endpoint)
        if endpoint.body is not None:
            operation["requestBody"] = {
                "required": True,
                "content": {_JSON: {"schema": reference_to[endpoint.body]}},
            }
        paths[endpoint.path] = {endpoint.method.lower(): operation}
    return {
        "openapi": "3.1.0",
        "info": {"title": "elsai", "version": version("elsai")},
        "paths": paths,
        "security": [{"bearer": []}],
        "components": {
            "schemas": schemas,
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation_of(endpoint: Endpoint) -> dict[str, Any]:
    in_the_path = [("path", name, "string") for name in re.findall(r"{(\w+)}", endpoint.path)]
    refusal = {"type": "object", "properties": {"error": {"type": "string"}}}
    responses: dict[str, Any] = {
        str(status): {"description": HTTPStatus(status).phrase, "content": {kind: {}} if kind else {}}
        for status, kind in endpoint.gives.items()
    }
    responses["4XX"] = {"description": "A refusal, with its cause.", "content": {_JSON: {"schema": refusal}}}
    return {
        "operationId": endpoint.handler.__name__,
        "description": inspect.getdoc(endpoint.handler),
        "parameters": [
            {"in": place, "name": name, "required": place == "path", "schema": {"type": kind}}
            for place, name, kind in (*in_the_path, *endpoint.options)
        ],
        "responses": responses,
    }
