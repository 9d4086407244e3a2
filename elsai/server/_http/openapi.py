"""A route, and the description of them all."""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from http import HTTPStatus
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from elsai.server._conversations.refusals import Refusal
from elsai.server._http.exchange import Exchange
from elsai.server._http.responses import refusal_response

Handler: TypeAlias = Callable[[Exchange], Awaitable[Response]]

_JSON = "application/json"


class Events(NamedTuple):
    """Server-sent events, whose `data` have this shape, unless it is another protocol's to say."""

    data: type | None = None


EVENTS = Events()

Gives: TypeAlias = Mapping[int, type | Events | Literal[""]]
"""What comes with each status that is no refusal: JSON of some shape, events, or nothing."""


class Refused(TypedDict):
    """Why a request was turned down."""

    error: str


class Errors(NamedTuple):
    """How a protocol gives a refusal, the gate's too: its JSON's `shape`, and what makes the response."""

    shape: type
    respond: Callable[[Refusal], Response]


class Endpoint(NamedTuple):
    """One route that needs a login. One that `is_internal` is for the console's page, and may change."""

    method: str
    path: str
    handler: Handler
    gives: Gives
    body: type | None = None
    options: tuple[tuple[str, str, str], ...] = ()  # each one's place, name and type
    for_operator: bool = False
    is_internal: bool = False
    errors: Errors = Errors(Refused, refusal_response)


class OpenRoute(NamedTuple):
    """A route that anybody may GET, since it has nothing of any log."""

    path: str
    handler: Callable[[Request], Awaitable[Response]]
    media_type: str


def openapi(endpoints: Sequence[Endpoint], open_routes: Sequence[OpenRoute]) -> dict[str, Any]:
    """Describe the routes. It names no agent, and so needs no login."""
    from importlib.metadata import version  # large, and seldom needed

    shapes = [shape for endpoint in endpoints for shape in _shapes_in(endpoint)]
    references, schemas = msgspec.json.schema_components(shapes, ref_template="#/components/schemas/{name}")
    reference_to = dict(zip(shapes, references, strict=True))
    paths: dict[str, Any] = {}
    for endpoint in endpoints:
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = _operation_of(endpoint, reference_to)
    for route in open_routes:
        paths[route.path] = {"get": _open_operation_of(route)}
    return {
        "openapi": "3.1.0",
        "info": {"title": "elsai", "version": version("elsai")},
        "paths": paths,
        "security": [{"bearer": []}],
        "components": {
            "schemas": _with_open_objects(schemas),
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def _with_open_objects(schema: Any) -> Any:
    """Say outright that an object may have any keys. Generators of clients take it for empty otherwise."""
    if isinstance(schema, list):
        return list(map(_with_open_objects, schema))
    if not isinstance(schema, dict):
        return schema
    is_open = schema.get("type") == "object" and "properties" not in schema
    defaults = {"additionalProperties": True} if is_open else {}
    return defaults | {key: _with_open_objects(value) for key, value in schema.items()}


def _shapes_in(endpoint: Endpoint) -> list[type]:
    given = [each.data if isinstance(each, Events) else each for each in endpoint.gives.values()]
    return [shape for shape in (endpoint.errors.shape, endpoint.body, *given) if shape]


def _operation_of(endpoint: Endpoint, reference_to: Mapping[type, object]) -> dict[str, Any]:
    responses: dict[str, Any] = {
        str(status): {"description": HTTPStatus(status).phrase, "content": _content_of(given, reference_to)}
        for status, given in endpoint.gives.items()
    }
    refused = _content_of(endpoint.errors.shape, reference_to)
    responses["4XX"] = {"description": "A refusal.", "content": refused}
    operation: dict[str, Any] = {
        "operationId": endpoint.handler.__name__,
        "description": inspect.getdoc(endpoint.handler),
        "parameters": _parameters_of(endpoint.path, endpoint.options),
        "responses": responses,
    }
    if endpoint.body is not None:
        operation["requestBody"] = {"required": True, "content": _content_of(endpoint.body, reference_to)}
    if endpoint.is_internal:
        operation |= {"operationId": f"console_{endpoint.handler.__name__}", "x-internal": True}
    return operation


def _open_operation_of(route: OpenRoute) -> dict[str, Any]:
    content = {route.media_type: {"schema": {"type": "object" if route.media_type == _JSON else "string"}}}
    return {
        "operationId": route.handler.__name__.lstrip("_"),
        "description": inspect.getdoc(route.handler),
        "parameters": _parameters_of(route.path),
        "security": [],
        "responses": {"200": {"description": "OK", "content": content}},
    }


def _parameters_of(path: str, options: Sequence[tuple[str, str, str]] = ()) -> list[dict[str, Any]]:
    in_the_path = [("path", name, "string") for name in re.findall(r"{(\w+)}", path)]
    return [
        {"in": place, "name": name, "required": place == "path", "schema": {"type": kind}}
        for place, name, kind in (*in_the_path, *options)
    ]


def _content_of(given: type | Events | Literal[""], reference_to: Mapping[type, object]) -> dict[str, Any]:
    """OpenAPI 3.1 has no word for the schema of one event, so that is in an extension."""
    if isinstance(given, Events):
        each = {} if given.data is None else {"x-data-schema": reference_to[given.data]}
        return {"text/event-stream": {"schema": {"type": "string"}, **each}}
    return {_JSON: {"schema": reference_to[given]}} if given else {}
