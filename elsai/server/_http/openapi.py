"""A public route, and the description of them all."""

import inspect
import re
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from importlib.metadata import version
from typing import Any, NamedTuple, TypeAlias

import msgspec
from starlette.responses import Response

from elsai.server._http.exchange import Exchange

Handler: TypeAlias = Callable[[Exchange], Awaitable[Response]]

JSON = "application/json"
EVENTS = "text/event-stream"


class Endpoint(NamedTuple):
    """One route. `gives` has the media type of each status that is no refusal."""

    method: str
    path: str
    handler: Handler
    gives: dict[int, str]
    body: type | None = None
    options: tuple[tuple[str, str, str], ...] = ()  # each one's place, name and type
    for_operator: bool = False


def openapi(endpoints: tuple[Endpoint, ...]) -> dict[str, Any]:
    """Describe the routes. It names no agent, and so needs no login."""
    bodies = [endpoint.body for endpoint in endpoints if endpoint.body is not None]
    references, schemas = msgspec.json.schema_components(bodies, ref_template="#/components/schemas/{name}")
    reference_to = dict(zip(bodies, references, strict=True))
    paths = {}
    for endpoint in endpoints:
        operation = _operation_of(endpoint)
        if endpoint.body is not None:
            operation["requestBody"] = {
                "required": True,
                "content": {JSON: {"schema": reference_to[endpoint.body]}},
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
    responses["4XX"] = {"description": "A refusal, with its cause.", "content": {JSON: {"schema": refusal}}}
    return {
        "operationId": endpoint.handler.__name__,
        "description": inspect.getdoc(endpoint.handler),
        "parameters": [
            {"in": place, "name": name, "required": place == "path", "schema": {"type": kind}}
            for place, name, kind in (*in_the_path, *endpoint.options)
        ],
        "responses": responses,
    }
